"""The checks behind `gpuspawner doctor`. Each is a pure function of what was read from a cluster."""
