# kubeadm, Kubespray, MicroK8s and Charmed Kubernetes. With no profiles, each GPU type gets its own.
policy:
  limits:
    default: {gpus: 1}
