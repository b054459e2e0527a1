{{- /*
Everything that depends on the hub's account or image. A parent chart cannot compute this chart's
values, so it includes this itself, with: addOn (this chart's context), account, image, pullSecrets (JSON).
*/}}
{{- define "gpuspawner.forHub" -}}
{{- if .addOn.Values.rbac.create }}
{{ include "gpuspawner.bindings" . }}
{{- end }}
---
{{ include "gpuspawner.test" . }}
{{- end }}

{{- define "gpuspawner.bindings" -}}
{{- $names := dict "Role" (include "gpuspawner.name" .addOn) "ClusterRole" (include "gpuspawner.clusterName" .addOn) }}
{{- range $kind, $name := $names }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.addOn.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "gpuspawner.labels" $.addOn | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.account | quote }}
    namespace: {{ $.addOn.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{- define "gpuspawner.test" -}}
{{- $image := printf "%s:%s" .image.name (toString .image.tag) }}
{{- $expected := dict "account" .account "image" $image "namespace" .addOn.Release.Namespace }}
{{- $_ := set $expected "configMap" .addOn.Values.policyConfigMap }}
{{- $_ = set $expected "namespaceRules" (include "gpuspawner.namespaceRules" .addOn | fromYamlArray) }}
{{- $_ = set $expected "clusterRules" (include "gpuspawner.clusterRules" .addOn | fromYamlArray) -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "gpuspawner.name" .addOn }}-test
  namespace: {{ .addOn.Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" .addOn | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # It stays after the test, so that its log can be read.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ .account | quote }}
  imagePullSecrets: {{ .pullSecrets }}
  tolerations:
    {{- range list "hub.jupyter.org/dedicated" "hub.jupyter.org_dedicated" }}
    - {key: {{ . }}, operator: Exists, effect: NoSchedule}
    {{- end }}
    {{- (.addOn.Files.Get "files/gpus.json" | fromJson).tolerations | toYaml | nindent 4 }}
  containers:
    - name: check
      image: {{ $image | quote }}
      {{- with .image.pullPolicy }}
      imagePullPolicy: {{ . }}
      {{- end }}
      command: [python3, -c, {{ .addOn.Files.Get "files/check.py" | toJson }}]
      env:
        - name: EXPECTED
          value: {{ toJson $expected | quote }}
      resources:
        requests: {cpu: 10m, memory: 128Mi}
        limits: {cpu: "1", memory: 512Mi}
      securityContext: {{- include "gpuspawner.securityContext" . | nindent 8 }}
      volumeMounts:
        - {name: policy, mountPath: /etc/gpuspawner}
  volumes:
    - name: policy
      configMap:
        name: {{ .addOn.Values.policyConfigMap | quote }}
{{- end }}
