---
# Source: tercet/templates/miner.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tercet-miner
  labels:
    app.kubernetes.io/name: tercet-miner
    app.kubernetes.io/instance: "tercet"
    app.kubernetes.io/component: miner
    app.kubernetes.io/part-of: tercet
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "5Gi"}
---
# Source: tercet/templates/miner.yaml
# The miner has no port, and so no probes. The workers export its health.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tercet-miner
  labels:
    app.kubernetes.io/name: tercet-miner
    app.kubernetes.io/instance: "tercet"
    app.kubernetes.io/component: miner
    app.kubernetes.io/part-of: tercet
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: tercet-miner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tercet-miner
        app.kubernetes.io/instance: "tercet"
        app.kubernetes.io/component: miner
        app.kubernetes.io/part-of: tercet
    spec:
      terminationGracePeriodSeconds: 30 # a worker allows itself 20 s to commit
      automountServiceAccountToken: false
      enableServiceLinks: false # they are variables that begin with TERCET_ too
      securityContext:
        fsGroup: 10001
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: miner
          image: "tercet:0.2.0"
          args: ["mine","--every","1d","--publish","--ranks","2"]
          envFrom:
            - configMapRef:
                name: tercet-settings
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 8Gi
            requests:
              cpu: "2"
              memory: 2Gi
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/tercet/kafka, readOnly: true}
            - mountPath: /dev/shm
              name: shm
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: kafka, secret: {secretName: "tercet-kafka", optional: true, defaultMode: 288}} # 0440
        - name: data
          persistentVolumeClaim:
            claimName: tercet-miner
        - emptyDir:
            medium: Memory
            sizeLimit: 512Mi
          name: shm
