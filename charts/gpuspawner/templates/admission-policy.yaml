{{- if .Values.admissionPolicy.enabled }}
{{- $most := int .Values.admissionPolicy.maxGpusPerPod }}
{{- $facts := .Files.Get "files/gpus.json" | fromJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "gpuspawner.clusterName" . }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Not UPDATE, so that a lower cap leaves running servers alone.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))
    # Kubernetes takes a GPU request only together with an equal limit.
    - name: gpus
      expression: >-
        variables.containers.map(c, c.?resources.?limits.orValue({})).map(limits,
          limits.filter(name, name.matches(r'{{ $facts.resourcePattern }}')
              && !name.matches(r'{{ $facts.otherResourcePattern }}'))
            .map(name, quantity(string(limits[name])).asInteger()).sum()
        ).sum()
  validations:
    - expression: variables.gpus <= {{ $most }}
      message: a pod may have at most {{ $most }} GPU{{ if ne $most 1 }}s{{ end }}
      reason: Forbidden
    - expression: >-
        variables.containers.all(c, c.?env.orValue([]).all(variable,
          variable.name != 'NVIDIA_VISIBLE_DEVICES' || variable.?value.orValue('') == 'void'))
      message: a pod may set NVIDIA_VISIBLE_DEVICES only to void
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "gpuspawner.clusterName" . }}
  labels: {{- include "gpuspawner.labels" . | nindent 4 }}
spec:
  policyName: {{ include "gpuspawner.clusterName" . }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
{{- end }}
