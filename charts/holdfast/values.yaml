image:
  repository: holdfast
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
logLevel: info
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# Serve only these namespaces, with no rights in any other. Empty serves all.
watchNamespaces: []
# Prefixes that a lock's spec.key may begin with, by namespace or "*". Each ends in "/" or ":".
allowedKeys: {}
# Part of every default key. Empty means the UID of the namespace kube-system.
clusterId: ""
# The least wait after Redis may have lost its data, where other clients may have used the key.
recoveryWait: 30s
# Skips the wait on a Redis never seen before. For development only.
trustNewRedis: false

tls:
  # A Secret with tls.crt, tls.key and ca.crt for the Request API. Empty: the operator makes its own.
  existingSecret: ""

redis:
  # An external Redis. With no URL here or in existingSecret, the chart runs its own.
  url: ""
  user: ""
  sentinel:
    user: ""
    password: ""
  existingSecret:
    name: ""
    # Name the keys that it has.
    urlKey: ""
    passwordKey: ""
    sentinelPasswordKey: ""
  tls:
    # A Secret with ca.crt.
    caSecret: ""
    # A Secret with tls.crt and tls.key, for a client certificate.
    clientSecret: ""

  # The chart's own Redis.
  image: redis:8-alpine
  maxMemory: 256mb
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

crds:
  install: true
rbac:
  # Adds DistributedLocks to the view, edit and admin roles.
  aggregate: true
networkPolicy:
  enabled: true
  # Who may reach /metrics and /doctor, besides the chart's own pods.
  monitoringFrom:
    - namespaceSelector: {}

serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

fullnameOverride: ""
