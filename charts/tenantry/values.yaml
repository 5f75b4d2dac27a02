# The operator's image, which its workers run too.
image:
  repository: tenantry
  # Empty, it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Names of pull Secrets. Each must also be in every fleet's namespace.
imagePullSecrets: []

# The image of managed shards that name none. Changing it restarts them.
postgresImage: postgres:18

# The only namespace to watch. Empty, all are, and the operator gets a ClusterRole.
watchNamespace: ""

clusterDomain: cluster.local

# One leads, and the others stand by.
replicas: 1

logLevel: info

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  install: true

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
