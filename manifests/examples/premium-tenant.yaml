# A tenant that always has a shard of its own, with higher limits. Its id is not a Kubernetes name.
apiVersion: tenantry.dev/v1alpha1
kind: Tenant
metadata: {name: initech}
spec:
  id: "Initech (EU)"
  placement: Dedicated
  limits: {connections: 50, statementTimeout: 30m}
