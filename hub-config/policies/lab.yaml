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
    # Others may borrow what is `guaranteed`, and give it back when a member asks for it.
    vision: {gpus: 4, total_gpus: 6, guaranteed: {A100: 2}}
    language: {gpus: 2, total_gpus: 4}
  users:
    visitor: {gpus: 1/7}

preemption:
  # How long a borrower has to save their work.
  grace: 10m
  # With these, work that has run for 4 hours makes way for a larger request that has waited for 1:
  # min_run_time: 4h
  # after_waiting: 1h

# While someone waits, an idle server is paused and keeps its variables. One that would lose something
# gets the longer windows, and a warning. Without `enforce`, `gpuspawner usage` shows what they would save.
idle:
  enforce: true
  pause_after: 10m
  window: 4h
  window_when_wanted: 30m

# Once a ReadWriteMany claim called lab-data exists, this gives each group a folder on it:
# mounts:
#   - {path: "/shared/{group}", claim: lab-data, sub_path: "{group}"}
