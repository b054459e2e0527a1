policy:
  # Without it, a server holds a GPU and cannot see it.
  runtime_class: nvidia
  limits:
    default: {gpus: 1}
