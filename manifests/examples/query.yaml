# For the starter fleet: GET /v1/queries/totals?since=2026-03-01&kinds=login&kinds=logout
apiVersion: tenantry.dev/v1alpha1
kind: Query
metadata: {name: totals}
spec:
  parameters:
    - {name: since, type: timestamp, default: "2000-01-01"}
    - {name: kinds, type: text, list: true, optional: true}
  sql: |
    select kind, count(*) as events, sum(value) as total
    from events
    where tenant_id = :tenant_id and time >= :since and (:kinds is null or kind = any (:kinds))
    group by kind
    order by kind
