"""Save a server's kernels before it stops, and restore them at its next start. Nothing is unpickled here."""
