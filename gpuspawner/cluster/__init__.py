"""Kubernetes I/O."""
