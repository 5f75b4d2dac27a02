# Erases a tenant's logins of one day, wherever they are kept.
apiVersion: tenantry.dev/v1alpha1
kind: Erasure
metadata: {name: acme-logins}
spec:
  tenantId: acme
  match: {kind: login}
  from: "2026-03-04T00:00:00Z"
  before: "2026-03-05T00:00:00Z"
