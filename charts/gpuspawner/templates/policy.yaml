apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.policyConfigMap | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
data:
  policy.yaml: |
    {{- .Values.policy | default dict | toYaml | nindent 4 }}
