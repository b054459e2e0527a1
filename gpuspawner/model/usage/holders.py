"""Whose the hours in the ledger are. They go by account, because a name can change or be given again."""

from dataclasses import dataclass


def holder_id(account: str | None, user: str) -> str:
    """A pod that KubeSpawner made has no account, so it goes by its name."""
    return account or f":{user}"


@dataclass(frozen=True, slots=True)
class Holder:
    """Someone who has held GPUs or waited for them, under the last name that the hub knew them by."""

    id: str
    name: str
    account: str | None
    since: float  # their earliest lease or wait
    deleted: bool = False
