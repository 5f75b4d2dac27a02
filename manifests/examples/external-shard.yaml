# A PostgreSQL that you run. First:
#   kubectl create secret generic my-postgres --from-literal uri=postgresql://USER:PASSWORD@HOST/tenantry --from-file ca.crt
apiVersion: tenantry.dev/v1alpha1
kind: Shard
metadata: {name: my-pool}
spec:
  external:
    secretRef: {name: my-postgres}
