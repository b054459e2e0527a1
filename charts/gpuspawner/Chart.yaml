apiVersion: v2
name: gpuspawner
description: Adds gpuspawner's rights, policy and image pre-puller to an existing JupyterHub
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
icon: https://hub.jupyter.org/helm-chart/images/hublogo.svg
keywords: [jupyterhub, gpu]
