{{- $puller := .Values.prePuller }}
{{- $policy := .Values.policy | default dict }}
{{- $gpus := .Files.Get "files/gpus.json" | fromJson }}

{{- $images := $puller.extraImages }}
{{- $usesDefault := not $policy.profiles }}
{{- $tolerations := concat $gpus.tolerations $puller.extraTolerations }}
{{- $taints := concat (list "hub.jupyter.org/dedicated" "hub.jupyter.org_dedicated") ($policy.gpu_taints | default list) }}
{{- range $policy.profiles }}
  {{- /* Not `if .gpu`: {} means any GPU, and a template takes it for false. */}}
  {{- if hasKey . "gpu" }}
    {{- $override := .kubespawner_override | default dict }}
    {{- if .images }}
      {{- range .images }}{{ $images = append $images .name }}{{ end }}
    {{- else if $override.image }}
      {{- $images = append $images $override.image }}
    {{- else }}
      {{- $usesDefault = true }}
    {{- end }}
    {{- with .gpu.resource }}{{ $taints = append $taints . }}{{ end }}
    {{- /* KubeSpawner takes tolerations as a list or by name. */}}
    {{- range $override.tolerations }}{{ $tolerations = append $tolerations . }}{{ end }}
  {{- end }}
{{- end }}
{{- range $taints }}
  {{- $tolerations = append $tolerations (dict "key" (toString .) "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}

{{- /* The public image is for CUDA, so by itself it is of no use on another vendor's nodes. */}}
{{- $nodes := concat $gpus.nvidiaNodes (or $images $puller.defaultImage | empty | ternary list $gpus.otherGpuNodes) }}
{{- if $usesDefault }}{{ $images = append $images ($puller.defaultImage | default $gpus.defaultImage) }}{{ end }}

{{- if and $puller.enabled $images }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuspawner.name" . }}-puller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuspawner.selector" . | nindent 6 }}
      app.kubernetes.io/component: pre-puller
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        {{- include "gpuspawner.selector" . | nindent 8 }}
        app.kubernetes.io/component: pre-puller
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      {{- with $puller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ include "gpuspawner.pullSecrets" $puller.pullSecrets }}
      tolerations: {{- uniq $tolerations | toYaml | nindent 8 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $nodes }}
              - matchExpressions: [{{ toJson . }}]
              {{- end }}
              {{- range $puller.extraNodes }}
              - matchExpressions:
                  {{- range $key, $value := . }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- end }}
              {{- end }}
      # Side by side, not as init containers, so that an image that cannot be pulled holds up no other.
      containers:
        {{- range $index, $image := uniq $images }}
        - name: image-{{ $index }}
          image: {{ quote $image }}
          command: [/bin/sh, -c, "trap 'exit 0' TERM; sleep 2147483647 & wait"]
          env:
            # CUDA images set "all", which hands a container every GPU of its node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources: {{- toYaml $puller.resources | nindent 12 }}
          securityContext: {{- include "gpuspawner.securityContext" $ | nindent 12 }}
        {{- end }}
{{- end }}
