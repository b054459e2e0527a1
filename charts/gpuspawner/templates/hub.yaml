{{- if .Values.hub.bind }}
{{- $hub := .Values.hub }}
{{- $secrets := include "gpuspawner.pullSecrets" $hub.image.pullSecrets }}
{{- include "gpuspawner.forHub" (dict "addOn" . "account" $hub.serviceAccount "image" $hub.image "pullSecrets" $secrets) }}
{{- end }}
