{{- $settings := .Values.monitoring }}
{{- if and $settings.serviceMonitor.enabled .Values.hub.bind }}
{{- $monitor := $settings.serviceMonitor }}
{{ include "gpuspawner.serviceMonitor" (dict "addOn" . "hub" $monitor.hubName "baseUrl" $monitor.baseUrl) }}
{{- end }}

{{- if $settings.alerts.enabled }}
{{- $alerts := $settings.alerts }}
{{- $text := .Files.Get "files/alerts.yaml" | replace `namespace=~".*"` (printf "namespace=%q" .Release.Namespace) }}
{{- $rules := list }}
{{- range (first (fromYaml $text).groups).rules }}
  {{- if eq .alert "GpuQueueLong" }}
    {{- $_ := set . "expr" (regexReplaceAll "[0-9]+$" .expr (mul $alerts.longWaitMinutes 60 | toString)) }}
  {{- else if eq .alert "GpuNodeEmpty" }}
    {{- $_ := set . "for" (printf "%dm" (int $alerts.emptyNodeMinutes)) }}
  {{- end }}
  {{- if not (has .alert $alerts.disabled) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpuspawner.forPrometheus" . | nindent 2 }}
spec:
  groups:
    - name: gpuspawner
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if $settings.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuspawner.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  gpuspawner.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
