# For NVIDIA's gpu-operator chart, which runs its driver, toolkit and plugin only where it finds a card.
cdi:
  # With CDI, nvidia is not the default runtime, so a pod that asks for no GPU sees none.
  enabled: true
daemonsets:
  tolerations: &gpu-taints
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    # AKS's GPU and spot taints.
    - {key: sku, operator: Equal, value: gpu, effect: NoSchedule}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations: *gpu-taints
