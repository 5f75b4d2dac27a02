# The smallest fleet: one pool, two tenants and a pipeline, with every default.
apiVersion: tenantry.dev/v1alpha1
kind: Fleet
metadata: {name: analytics}
---
apiVersion: tenantry.dev/v1alpha1
kind: Shard
metadata: {name: pool-1}
spec:
  managed:
    storage: {size: 10Gi}
---
apiVersion: tenantry.dev/v1alpha1
kind: Tenant
metadata: {name: acme}
---
apiVersion: tenantry.dev/v1alpha1
kind: Tenant
metadata: {name: globex}
---
apiVersion: tenantry.dev/v1alpha1
kind: IngestPipeline
metadata: {name: events}
spec:
  tenant: {from: tenant}
  time: {from: time}
  id: {from: id}
  columns:
    - {name: kind, type: text}
    - {name: value, type: double}
