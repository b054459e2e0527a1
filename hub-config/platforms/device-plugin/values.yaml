# For NVIDIA's nvidia-device-plugin chart. Its default affinity keeps the plugin to the nodes on which
# Node Feature Discovery, which gfd.enabled installs, finds an NVIDIA card.
gfd:
  enabled: true
tolerations: &gpu-taints
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # AKS's GPU and spot taints.
  - {key: sku, operator: Equal, value: gpu, effect: NoSchedule}
  - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
nfd:
  worker:
    # The chart tolerates only nvidia.com/gpu=present here. With any other value, no plugin would start.
    tolerations: *gpu-taints
