{{- define "gpuspawner.name" -}}
{{- contains "gpuspawner" .Release.Name | ternary .Release.Name (printf "%s-gpuspawner" .Release.Name) }}
{{- end }}

{{- /* For objects outside any namespace. A namespace has no dots, so no two releases share this. */}}
{{- define "gpuspawner.clusterName" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.gpuspawner
{{- end }}

{{- define "gpuspawner.selector" -}}
app.kubernetes.io/name: gpuspawner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuspawner.labels" -}}
{{ include "gpuspawner.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuspawner.clusterRules" -}}
{{- $rights := .Files.Get "files/rights.yaml" | fromYaml }}
{{- concat $rights.cluster (.Values.rbac.readAllPods | ternary $rights.allPods list) | toYaml }}
{{- end }}

{{- define "gpuspawner.namespaceRules" -}}
{{- $rights := .Files.Get "files/rights.yaml" | fromYaml }}
{{- concat $rights.namespace (dig "jobs" "enabled" false (.Values.policy | default dict) | ternary $rights.jobs list) | toYaml }}
{{- end }}

{{- /* Meets the "restricted" Pod Security Standard. */}}
{{- define "gpuspawner.securityContext" -}}
runAsNonRoot: true
runAsUser: 1000
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpuspawner.pullSecrets" -}}
{{- $secrets := list }}
{{- range . }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- toJson $secrets }}
{{- end }}
