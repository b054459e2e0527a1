"""Read the API server's JSON, whatever a tenant has written into it."""

import json
import re
from typing import Any

import msgspec

_DEEPEST = 100  # far more than any field that we read
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')


def decode(data: bytes | msgspec.Raw, shape: Any = Any) -> Any:
    """JSON from the API server, with a placeholder for whatever in a string is not valid Unicode.

    Some fields, such as a ResourceClaim's parameters, come back byte for byte as a tenant wrote them.
    msgspec refuses such text, or thousands of levels of it, and one object would stop a whole list or watch.
    """
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        text = json.dumps(json.loads(_shallow(bytes(data).decode(errors="replace"))), ensure_ascii=False)
        return msgspec.json.decode(text.encode(errors="replace"), type=shape)


def _shallow(text: str) -> str:
    """JSON with null for whatever is nested too deeply."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == _DEEPEST:
                kept += [text[start : token.start()], "null"]
        elif token[0] in "]}":
            start = token.end() if depth == _DEEPEST else start
            depth -= 1
    return "".join([*kept, text[start:]])
