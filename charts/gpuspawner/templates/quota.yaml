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
    {{- if eq $resource "nvidia.com/gpu" }}
    # The same cards from the DRA driver, which Kubernetes counts apart.
    gpu.nvidia.com.deviceclass.resource.k8s.io/devices: {{ int64 $count | quote }}
    {{- end }}
    {{- end }}
{{- end }}
