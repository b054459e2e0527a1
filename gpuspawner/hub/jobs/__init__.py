"""Batch jobs. Each is a spawn on a spawner of its own, which ends in a Kubernetes Job."""
