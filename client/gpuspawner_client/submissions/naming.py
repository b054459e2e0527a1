"""Find the files that a command names."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path

_MOST_FORMS = 10_000  # of one word, which is more than a sweep has runs


def forms_of(word: str, each: Mapping[str, Sequence[object]]) -> Iterator[str]:
    """What the word is in each of a sweep's runs."""
    keys = [f"{{{key}}}" for key in each if f"{{{key}}}" in word]
    if not keys:
        yield word
        return
    for values in islice(product(*(each[key[1:-1]] for key in keys)), _MOST_FORMS):
        by_key = dict(zip(keys, map(str, values), strict=True))
        yield "".join(
            by_key.get(part, part) for part in re.split(f"({'|'.join(map(re.escape, keys))})", word)
        )


def named_files(
    command: Sequence[str], each: Mapping[str, Sequence[object]], cwd: Path
) -> Iterator[tuple[str, Path]]:
    """Each existing file that the command names, with the option before it if it has one."""
    option = ""
    for word in _words(command):
        name, equals, value = word.partition("=")
        for before, text in [(option, word), *[(name, value)] * bool(equals)]:
            for form in forms_of(text, each):
                if os.path.isfile(path := cwd / os.path.expanduser(form.removeprefix("@"))):
                    yield before, path
        option = word if word.startswith("-") and not equals else ""


def _words(command: Sequence[str]) -> Iterator[str]:
    """The command's words, and those inside the text of `sh -c`, with its parameters filled in."""
    for index, word in enumerate(command):
        yield word
        if index and re.fullmatch(r"-[a-z]*c", command[index - 1]):
            for number, value in enumerate(command[index + 2 :], 1):
                word = word.replace(f"${{{number}}}", value)
            lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            try:
                yield from lexer
            except ValueError:  # it is no shell's text
                continue
