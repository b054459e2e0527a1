"""Lists, quotes and suggestions for use in sentences."""

import difflib
import reprlib
from collections.abc import Iterable

# Unlike repr, it stops early in a value that is huge or deeply nested.
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 3, 200, 200


def listing(items: Iterable[object], joiner: str = "and", most: int = 8) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return f" {joiner} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(value: object) -> str:
    """Someone's input, short and on one line."""
    text = _SHORT.repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower()[:100], by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    guess = closest(word, choices)
    return guess and f"did you mean {guess}?"


def your_server(name: str) -> str:
    """The start of a sentence about a server. The default server has no name."""
    return f"Your server {name}".strip()


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def ended(text: str) -> str:
    """With a full stop, unless it is a question."""
    return text if text.endswith((".", "?")) else f"{text}."
