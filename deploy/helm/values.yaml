# No image is published. Build one from the Dockerfile, and name it here.
image:
  repository: chsink
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of sink.yaml: --set-file config=sink.yaml. Running pods reload it when it changes.
# The chart sets http.listen, http.peers and the two secrets below through the environment.
config: |
  sources:
    main: {type: kafka, brokers: [kafka:9092]}
  clickhouse:
    addresses: [clickhouse:9000]
  mappings:
    - {topic: orders, table: orders, delivery: exactly_once}

# Files that lie beside sink.yaml, by name, such as a schema_file. A change replaces the pods.
files: {}

# A Secret that you have made. Each of its keys is a file in /run/secrets/sink, for keys like password_file.
secret:
  name: ""
  # The keys that hold http.token and clickhouse.password. Set one to "" if the Secret lacks it.
  tokenKey: token
  clickhousePasswordKey: clickhouse-password

# Without effect under autoscaling.
replicas: 2

# The limit must be a little above memory_limit, which is 256MiB by default.
resources:
  requests: {cpu: 200m, memory: 320Mi}
  limits: {memory: 320Mi}

# Longer than shutdown_timeout, which is 25s by default.
terminationGracePeriodSeconds: 40

# These go into the pod as they are.
env: []
podAnnotations: {}
podLabels: {}
serviceAccountName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# For the Prometheus Operator. The labels are those by which your Prometheus selects such objects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

alerts:
  enabled: false
  labels: {}
  # The address that stands before "docs/troubleshooting.md" in each runbook_url.
  runbookBase: ""

# The label matchers by which the alerts and the autoscaling find this release's series, like job="sink".
# The default fits the ServiceMonitor. Set this if Prometheus scrapes the pods in another way.
metricSelector: ""

# A ConfigMap for Grafana's sidecar. One release is enough, as the dashboard shows all instances.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# A ScaledObject for KEDA, which reads the lag from Prometheus.
autoscaling:
  enabled: false
  prometheusAddress: ""
  # The name of a TriggerAuthentication, if Prometheus needs one, and KEDA's authModes for it, like bearer.
  authenticationRef: ""
  authModes: ""
  minReplicas: 1
  maxReplicas: 8
  # There is one instance for every so many messages of lag, in the mapping that needs the most.
  lagPerReplica: 500000
  # Each change of the number costs a rebalance, so neither follows a short swing.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
