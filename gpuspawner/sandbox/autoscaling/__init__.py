"""A simulated provisioner: nodes come for pods that the scheduler cannot place, and go when unneeded."""
