{{- define "tenantry.monitoringMetadata" }}
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
    {{- range $name, $value := .Values.monitoring.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- include "tenantry.monitoringMetadata" . }}
spec:
  {{- if .Values.watchNamespace }}
  namespaceSelector: {matchNames: {{ list .Release.Namespace .Values.watchNamespace | uniq | toJson }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: tenantry}
  podMetricsEndpoints: [{port: telemetry}]
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{- include "tenantry.monitoringMetadata" . }}
spec: {{- .Files.Get "files/rules.yaml" | replace "docs/runbook.md" .Values.monitoring.runbookUrl | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{- include "tenantry.monitoringMetadata" . }}
    grafana_dashboard: "1"
data:
  tenantry.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
