"""What the tests share: clients for the sandbox's cluster and hubs, and ways to wait."""

from .waiting import wait_for

__all__ = ["wait_for"]
