# The miner has no port, and so no probes. The workers export its health.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tercet-miner
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tercet-miner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tercet-miner}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they are variables that begin with TERCET_ too
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: miner
          image: tercet
          args: [mine, --every, 1d, --publish, --ranks, "2"]
          envFrom:
            - configMapRef: {name: tercet-settings}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 2Gi} # a core for each rank
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            - {name: kafka, mountPath: /etc/tercet/kafka, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: tercet-miner}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 512Mi}} # the ranks talk through it
        - {name: kafka, secret: {secretName: tercet-kafka, optional: true, defaultMode: 288}} # 0440
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tercet-miner
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
