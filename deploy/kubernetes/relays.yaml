---
# Source: tercet/templates/relays.yaml
apiVersion: v1
kind: Service
metadata:
  name: tercet-relay
  labels:
    app.kubernetes.io/name: tercet-relay
    app.kubernetes.io/instance: "tercet"
    app.kubernetes.io/component: relay
    app.kubernetes.io/part-of: tercet
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: "tercet"
    app.kubernetes.io/component: relay
    app.kubernetes.io/part-of: tercet
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
# Source: tercet/templates/relays.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tercet-relay-main
  labels:
    app.kubernetes.io/name: tercet-relay-main
    app.kubernetes.io/instance: "tercet"
    app.kubernetes.io/component: relay
    app.kubernetes.io/part-of: tercet
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: tercet-relay-main
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tercet-relay-main
        app.kubernetes.io/instance: "tercet"
        app.kubernetes.io/component: relay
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
        - name: relay
          image: "tercet:0.2.0"
          args: ["ingest","$(RELAY_TOPIC)","--metrics-host","0.0.0.0","--metrics-port","9464"]
          envFrom:
            - configMapRef:
                name: tercet-settings
            - configMapRef:
                name: tercet-relay-settings
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6 # longer than a stalled process takes to exit by itself, and say why
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 512Mi
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/tercet/kafka, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: kafka, secret: {secretName: "tercet-kafka", optional: true, defaultMode: 288}} # 0440
        - emptyDir: {}
          name: data
