# Research groups on a mixed cluster. Groups are JupyterHub's own.
profiles:
  - slug: cpu
    display_name: No GPU
  - slug: small
    display_name: A slice of a GPU
    description: For debugging and small models.
    gpu: {mig_profile: 1g.10gb}
  - slug: a100
    display_name: A100
    description: For training.
    gpu: {model: A100, min_memory: 40Gi, counts: [1, 2, 4]}
    groups: [vision, language]

limits:
  default: {gpus: 1}
  groups:
    # Each member may hold `gpus`, and all members together `total_gpus`.
    vision: {gpus: 4, total_gpus: 6}
    language: {gpus: 2, total_gpus: 4}
  users:
    visitor: {gpus: 1/7}

# `gpuspawner usage` shows what these rules would have saved. To warn and stop, add `enforce: true`.
idle:
  window: 4h
  window_when_wanted: 30m

# Once a ReadWriteMany claim called lab-data exists, this gives each group a folder on it:
# mounts:
#   - {path: "/shared/{group}", claim: lab-data, sub_path: "{group}"}
