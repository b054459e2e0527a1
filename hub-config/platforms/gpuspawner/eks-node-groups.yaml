policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: t4, display_name: T4, gpu: {model: T4}}
  pools:
    # Up to four g4dn.xlarge nodes.
    - name: t4
      model: T4
      labels: {k8s.amazonaws.com/accelerator: nvidia-tesla-t4}
      max_gpus: 4
      gpus_per_node: 1
      cpu: 4
      memory: 16Gi
