"""A loss is something that a pause cannot bring back, named for its owner."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

MOST = 200


def loss(kind: str, name: str, why: str, notebook: str | None = None) -> Json:
    return {"name": name, "kind": kind, "notebook": notebook, "why": why}


def listed(losses: Iterable[Json]) -> list[Json]:
    """Each loss once. Past `MOST` entries, the last says how many more there are."""
    unique = list({(each["kind"], each["name"], each["notebook"]): each for each in losses}.values())
    if len(unique) <= MOST:
        return unique
    shown, rest = unique[: MOST - 1], unique[MOST - 1 :]
    return [*shown, loss(rest[0]["kind"], f"{len(rest)} more", "too many to list")]


def size(count: float) -> str:
    """A number of bytes, such as "120 MiB" or "1.5 GiB"."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{round(count, 1 if count < 10 else None):g} {unit}"
