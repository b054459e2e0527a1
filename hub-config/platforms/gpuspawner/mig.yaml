policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: slice, display_name: GPU slice (10 GB), gpu: {mig_profile: 1g.10gb}}
  limits:
    default: {gpus: 1/7}
