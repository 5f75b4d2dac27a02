# The demo's fleet. It decides in seconds what the defaults decide in minutes and days. CPU limits
# keep the shards apart even when they share a small node.
apiVersion: tenantry.dev/v1alpha1
kind: Fleet
metadata: {name: demo}
spec:
  isolation:
    sampleInterval: 2s
    promote: {scanBytesPerSecond: 100Mi, busySessions: 1, for: 12s}
    demote: {for: 6s}
    cooldown: 10s
  dedicatedShard:
    managed:
      resources: {requests: {cpu: 100m, memory: 512Mi}, limits: {cpu: 600m}}
---
apiVersion: tenantry.dev/v1alpha1
kind: Shard
metadata: {name: pool-1}
spec:
  managed:
    resources: {requests: {cpu: 100m, memory: 512Mi}, limits: {cpu: 600m}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: narrator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: narrator}
rules:
  - {apiGroups: [tenantry.dev], resources: ["*"], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: narrator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: narrator}
subjects: [{kind: ServiceAccount, name: narrator}]
