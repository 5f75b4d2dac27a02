apiVersion: v2
name: tenantry
description: Multi-tenant analytics on PostgreSQL. Moves heavy tenants to shards of their own, live.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
