"""Batch jobs: what may be ordered, the pod that runs it, and how it ended."""
