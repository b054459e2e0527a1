{{- if .Values.quota }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpuspawner.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
spec:
  hard:
    {{- range $resource, $count := .Values.quota }}
    requests.{{ $resource }}: {{ int64 $count | quote }}
    {{- end }}
{{- end }}
