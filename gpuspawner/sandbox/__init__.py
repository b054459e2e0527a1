"""A real Kubernetes control plane with simulated nodes, behind `gpuspawner demo` and the tests."""


class SandboxError(Exception):
    """The sandbox cannot start or go on. The message says why and what to do."""
