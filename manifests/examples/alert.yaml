# Five failed logins within ten minutes, for each tenant of the starter fleet.
apiVersion: tenantry.dev/v1alpha1
kind: AlertRule
metadata: {name: failed-logins}
spec:
  pipeline: events
  where: event.kind == 'login-failed'
  window: 10m
  threshold: {count: 5}
  labels: {severity: page}
  notify: [{webhook: {url: "http://receiver.ops.svc/hook"}}]
