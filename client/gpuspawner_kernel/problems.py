"""What can go wrong with one object, or with a whole call."""

from __future__ import annotations

import re

from . import hub_token


class Unsaveable(Exception):
    """Costs the variables that reach one object. Its text says what that is, such as "a generator"."""


class Problem(BaseException):
    """Ends the call. It passes through the `except Exception` of any object that is being pickled."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


def loss(name: str, why: str, kind: str = "variable") -> dict[str, str]:
    return {"name": name, "kind": kind, "why": why}


def describe(error: BaseException) -> str:
    text = hub_token.hide(str(error)).strip().partition("\n")[0][:200]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def why_unsaveable(error: BaseException) -> str:
    if isinstance(error, Unsaveable):
        return str(error)
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "nested too deeply"
    if named := re.match(r"(?:cannot|can't) pickle '?([\w.]+)'? (?:object|instance)", str(error)):
        return f"an object of type {named[1]}"
    return f"an object that refuses to be saved ({describe(error)})"
