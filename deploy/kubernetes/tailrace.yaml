# A leader and a standby. Before applying this, set the image and make the secret:
#
#   kubectl create secret generic tailrace \
#     --from-literal=mongodb-uri='mongodb://tailrace:…@mongodb:27017/?replicaSet=rs0' \
#     --from-literal=nats-url='nats://tailrace:…@nats:4222' \
#     --from-literal=redaction-key="$(openssl rand -hex 32)" \
#     --from-literal=http-token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailrace
data:
  tailrace.toml: |
    [source]
    uri_file = "/run/secrets/tailrace/mongodb-uri"

    [[collection]]
    name = "shop.orders"
    snapshot = true

    [redaction]
    key_file = "/run/secrets/tailrace/redaction-key"

    [sink.nats]
    url_file = "/run/secrets/tailrace/nats-url"
    replicas = 3

    [http]
    token_file = "/run/secrets/tailrace/http-token"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: tailrace }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tailrace }
    spec:
      automountServiceAccountToken: false
      # Their variables would start with TAILRACE_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tailrace }
      containers:
        - name: tailrace
          image: tailrace:dev # built from the Dockerfile, and pushed where the cluster can pull it
          env:
            - { name: TAILRACE_CONFIG, value: /etc/tailrace/tailrace.toml }
          ports:
            - { name: http, containerPort: 9380 }
          # A restart cures no outage of a server, so liveness asks only for the process.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 384Mi }
            limits: { memory: 384Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/tailrace, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/tailrace, readOnly: true }
      volumes:
        - name: config
          configMap: { name: tailrace }
        - name: secrets
          secret: { secretName: tailrace, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: tailrace
  labels: { app.kubernetes.io/name: tailrace }
spec:
  selector: { app.kubernetes.io/name: tailrace }
  # The status page and the metrics matter most when no instance is ready.
  publishNotReadyAddresses: true
  ports:
    - { name: http, port: 9380, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailrace
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: tailrace }
