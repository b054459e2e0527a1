"""Save a server's kernels before it stops, and move it to other GPUs. The hub never reads what is saved."""
