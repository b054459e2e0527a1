# What gpuspawner needs beyond KubeSpawner's own rights. The roles and `helm test` both read this.
namespace:
  # To grow a home, and to record whose it is or whom it was given to.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  # To deliver the client to pods, and keep the records of homes and bookings. zero-to-jupyterhub's Role has these.
  - {apiGroups: [""], resources: [secrets], verbs: [list, create, delete]}
  # To ask for GPUs through Dynamic Resource Allocation, and to count the claims that a site's hooks add.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
cluster:
  # To find the GPUs, and the nodes that can reach each home.
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # To offer GPUs whose nodes do not exist yet. Without Karpenter, this grants nothing.
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list, watch]}
  # To find the GPUs of NVIDIA's DRA driver. Before Kubernetes 1.34, this grants nothing that the hub uses.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get]}
allPods:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # To tell a cloud's quota from a stock-out, which only the events of Karpenter's NodeClaims do.
  - {apiGroups: [""], resources: [events], verbs: [list]}
# In the namespace, and only with policy.jobs.enabled. A ConfigMap keeps each job, from its submission on.
jobs:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # For `gpuspawner jobs exec` and `shell`. A WebSocket takes get, and from Kubernetes 1.35 create too.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # For a job on several nodes, whose pods find one another by name and are closed to everyone else.
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, create]}
