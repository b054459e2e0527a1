"""One adapter for each source of GPUs besides a device plugin."""
