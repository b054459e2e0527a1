{{- $hub := include "jupyterhub.hub.fullname" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $hub }}}
---
# What a hub has before the add-on.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $hub }}}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, secrets, services]
    verbs: [create, delete, get, list, watch]
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $hub }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $hub }}}
subjects: [{kind: ServiceAccount, name: {{ $hub }}, namespace: {{ .Release.Namespace }}}]
