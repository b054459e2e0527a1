# Karpenter and EKS Auto Mode. The hub reads the NodePools, so none is declared here.
policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - {slug: t4, display_name: T4, gpu: {model: T4}, capacity: on-demand}
    - {slug: l4-spot, display_name: L4 (spot), gpu: {model: L4}, capacity: spot}
