# A pool with two standbys, run by CloudNativePG. Any other field of its Cluster's spec may be set beside these.
apiVersion: tenantry.dev/v1alpha1
kind: Shard
metadata: {name: pool-ha}
spec:
  cloudNativePG:
    instances: 3
    storage: {size: 100Gi}
