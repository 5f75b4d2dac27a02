# Vulnerability-scan findings, as the demo generates them.
apiVersion: tenantry.dev/v1alpha1
kind: IngestPipeline
metadata: {name: findings}
spec:
  id: {from: id}
  columns:
    - {name: host, type: inet, from: asset.ip}
    - {name: port, type: bigint, from: asset.port}
    - {name: check_id, type: text, from: check}
    - {name: score, type: double}
    - {name: fixed, type: boolean}
