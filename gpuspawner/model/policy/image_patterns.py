"""Which typed images a profile allows."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

MAX_LENGTH = 500
# The grammar of github.com/distribution/reference, which has no `..`, no braces and no white space.
_PART = r"[a-z0-9]++(?:(?:__|[._]|-++)[a-z0-9]++)*+"
_HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*+(?::[0-9]{1,5})?"
_REFERENCE = re.compile(
    rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*+(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?", re.ASCII
)


def is_allowed(image: object, patterns: Iterable[str]) -> bool:
    is_reference = isinstance(image, str) and len(image) <= MAX_LENGTH and _REFERENCE.fullmatch(image)
    return bool(is_reference) and any(_matches(str(image).split("/"), one.split("/")) for one in patterns)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Match part by part, or `*.example.org/*` would allow `elsewhere.com/a.example.org/b`."""
    fits = len(parts) >= len(pattern) if pattern[-1] == "*" else len(parts) == len(pattern)
    return fits and all(map(fnmatchcase, parts, pattern))
