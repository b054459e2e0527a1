# One machine with a few cards of one kind, shared by a handful of people.
profiles:
  - slug: cpu
    display_name: No GPU
    description: For writing code and reading results.
  - slug: gpu
    display_name: GPU
    gpu: {counts: [1, 2]}

limits:
  default: {gpus: 2}

# While someone waits, a server that has been idle for 10 minutes is paused, and keeps its variables.
idle:
  enforce: true

# On k3s, a pod sees its GPU only with this:
# runtime_class: nvidia
