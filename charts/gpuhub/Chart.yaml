apiVersion: v2
name: gpuhub
description: A JupyterHub that shares GPUs, made of zero-to-jupyterhub and gpuspawner
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
icon: https://hub.jupyter.org/helm-chart/images/hublogo.svg
keywords: [jupyterhub, gpu]
dependencies:
  # The version of the hub image's base, in images/hub/Dockerfile.
  - name: jupyterhub
    version: 4.4.0
    repository: https://hub.jupyter.org/helm-chart/
  - name: gpuspawner
    version: 0.1.0
    repository: file://../gpuspawner
