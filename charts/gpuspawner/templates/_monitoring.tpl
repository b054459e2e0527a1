{{- /* kube-prometheus-stack ignores monitors and rules that lack its own release's name as a label. */}}
{{- define "gpuspawner.forPrometheus" -}}
{{- $settings := .Values.monitoring }}
{{- $labels := merge (dict) ($settings.extraLabels | default dict) (include "gpuspawner.labels" . | fromYaml) }}
{{- with $settings.prometheusRelease }}{{ $labels = merge $labels (dict "release" .) }}{{ end -}}
name: {{ include "gpuspawner.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end }}

{{- /* A parent chart includes this itself, with: addOn (this chart's context), hub (its Service and Secret), baseUrl. */}}
{{- define "gpuspawner.serviceMonitor" -}}
{{- $monitor := .addOn.Values.monitoring.serviceMonitor -}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "gpuspawner.forPrometheus" .addOn | nindent 2 }}
spec:
  selector:
    matchLabels:
      component: hub
  endpoints:
    - port: hub
      path: {{ printf "/%s/hub/metrics" .baseUrl | clean | quote }}
      interval: {{ $monitor.interval }}
      {{- with $monitor.tokenKey }}
      authorization:
        credentials:
          name: {{ $monitor.tokenSecret | default $.hub | quote }}
          key: {{ . | quote }}
      {{- end }}
      relabelings:
        # Another hub in this namespace has the same labels, and must not be sent this one's token.
        - action: keep
          sourceLabels: [__meta_kubernetes_service_name]
          regex: {{ regexQuoteMeta .hub | quote }}
{{- end }}
