{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "gpuspawner.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
rules: {{- include "gpuspawner.namespaceRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpuspawner.clusterName" . }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
rules: {{- include "gpuspawner.clusterRules" . | nindent 2 }}
{{- end }}
