"""The only code that imports JupyterHub or KubeSpawner."""
