policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: gpu, display_name: GPU, gpu: {}}
prePuller:
  # minikube's device plugin labels nothing.
  extraNodes: [{minikube.k8s.io/primary: "true"}]
