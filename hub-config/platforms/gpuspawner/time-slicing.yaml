policy:
  profiles:
    - {slug: cpu, display_name: No GPU}
    - slug: shared
      display_name: Shared GPU
      description: Up to three other people use this card and its memory.
      gpu: {sharing: time-slicing}
  limits:
    default: {gpus: 1/4}
