# Adds a pool to the starter fleet, and moves a tenant there by hand.
apiVersion: tenantry.dev/v1alpha1
kind: Shard
metadata: {name: pool-2}
---
apiVersion: tenantry.dev/v1alpha1
kind: TenantMigration
metadata: {name: acme-to-pool-2}
spec: {tenant: acme, targetShard: pool-2}
