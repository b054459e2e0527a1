"""The list of a server's saved states, and its JSON form."""

import json
import re
import secrets
from dataclasses import asdict, dataclass, field, fields
from typing import Any, get_origin

from .losses import Json

VERSION = 1
ID = re.compile("[0-9a-f]{16}")


class Unreadable(Exception):
    """The manifest cannot be used."""


class Newer(Unreadable):
    """The manifest is in the format of a later release."""


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass
class State:
    """One kernel, as it was saved. Its data is in the folder named by `id`."""

    id: str
    kernel_id: str
    kernelspec: str
    sessions: list[Json]  # each has id, path, name and type; a console may share a notebook's kernel
    saved_at: float
    expires_at: float
    image: str = ""
    python: str = ""
    bytes: int = 0
    names: list[str] = field(default_factory=list)
    losses: list[Json] = field(default_factory=list)
    lost: str = ""  # why there is no data
    unfit_images: list[str] = field(default_factory=list)  # those in which it has failed to load

    @property
    def notebook(self) -> str | None:
        return self.sessions[0]["path"] if self.sessions else None


@dataclass
class Manifest:
    id: str
    user: str
    server: str
    saved_at: float
    cause: str = ""
    losses: list[Json] = field(default_factory=list)  # files and programs
    states: list[State] = field(default_factory=list)


def dumps(manifest: Manifest) -> bytes:
    return json.dumps({"version": VERSION, **asdict(manifest)}).encode()


def loads(data: bytes) -> Manifest:
    try:
        content = json.loads(data)
        if content["version"] > VERSION:
            raise Newer
        manifest: Manifest = _record(Manifest, content)
        manifest.states = [_record(State, state) for state in content["states"]]
        for state in manifest.states:
            _require(state.sessions, "id", "path", "name", "type")
            _require(state.losses, "name", "kind", "notebook", "why")
        _require(manifest.losses, "name", "kind", "notebook", "why")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Unreadable(repr(error)) from error
    return manifest


def _record(kind: Any, content: Json) -> Any:
    record = kind(**{each.name: content[each.name] for each in fields(kind)})
    for each in fields(kind):
        expected: Any = (int, float) if each.type is float else get_origin(each.type) or each.type
        if not isinstance(getattr(record, each.name), expected):
            raise TypeError(each.name)
    # An id becomes the name of a folder that is deleted one day, and a time is shown as a date.
    if not ID.fullmatch(record.id) or not 0 <= record.saved_at < 2**36:
        raise ValueError(record.id)
    return record


def _require(rows: list[Json], *keys: str) -> None:
    if not all(isinstance(row[key], str | None) for row in rows for key in keys):
        raise TypeError(keys)
