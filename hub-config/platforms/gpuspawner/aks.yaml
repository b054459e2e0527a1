policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: t4, display_name: T4, gpu: {model: T4}}
  pools:
    # Up to four Standard_NC4as_T4_v3 nodes.
    - name: t4
      model: T4
      labels: {gpu-pool: t4}
      max_gpus: 4
      gpus_per_node: 1
      cpu: 4
      memory: 28Gi
