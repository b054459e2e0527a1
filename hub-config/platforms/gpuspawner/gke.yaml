policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: l4, display_name: L4, gpu: {model: L4}}
  pools:
    # Up to eight g2-standard-8 nodes.
    - name: l4
      model: L4
      labels: {cloud.google.com/gke-accelerator: nvidia-l4}
      max_gpus: 8
      gpus_per_node: 1
      cpu: 8
      memory: 32Gi
