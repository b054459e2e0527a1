"""Turn a file's bytes into data, however an editor or a shell saved it."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # as in UTF-16, and in what is not text
MAX_DEPTH = 64
MAX_ALIASED = 200_000  # the values that aliases may add to a file
_VALUE_LENGTH = 32  # a longer text counts as several values, since each copy of it may be written out
_LONGEST_NUMBER = 100
_PASTED_SPACE = re.compile(r"(^ *|[:-])\xa0")  # as text copied from a web page has

# What code raises on data of the wrong shape.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A safe YAML loader that keeps a malformed number or date as text, for validation to refuse."""

    def construct_or_keep(self, node: yaml.Node) -> Any:
        text = self.construct_scalar(node)
        # A number in base 60, such as 1:2:3, takes quadratic time.
        if len(text) <= _LONGEST_NUMBER:
            with suppress(*DAMAGE):
                return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return text


for _kind in ("bool", "int", "float", "timestamp"):
    Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", Loader.construct_or_keep)


class Unreadable(ValueError):
    """Input that cannot be read. The message names the cause."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def _encoding_of(data: bytes) -> str | None:
    with suppress(UnicodeError):
        if not _CONTROL.search(data.decode()):
            return "utf-8-sig"
    import chardet  # whose models take 27 MB, which a hub with a plain policy file need not hold

    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]


def decode(data: bytes) -> str:
    """A file's text, with Unix line endings. Raises Unreadable."""
    if encoding := _encoding_of(data):
        with suppress(UnicodeError):
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    raise Unreadable("this is not a text file; save it as UTF-8")


def check_yaml_size(text: str, max_values: float = math.inf) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    open_sizes: list[tuple[str | None, int]] = []
    anchors: dict[str | None, int] = {}
    values = aliased = 0
    for event in _events(text):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_sizes.append((event.anchor, values))
            anchors[event.anchor] = MAX_ALIASED + 1  # an alias inside its own anchor never ends
            if len(open_sizes) > MAX_DEPTH:
                raise Unreadable(f"values are nested more than {MAX_DEPTH} deep", line)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_sizes.pop()
            anchors[anchor] = values - start
        size = 1
        if isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = 1 + len(event.value) // _VALUE_LENGTH
        elif isinstance(event, yaml.AliasEvent):
            aliased += (size := anchors.get(event.anchor, 1))
        if aliased > MAX_ALIASED:
            raise Unreadable(f"this expands to more than {MAX_ALIASED:,} values; use fewer aliases", line)
        if (values := values + size) - aliased > max_values:
            raise Unreadable(f"this has more than {max_values:,} values; make it shorter", line)


def _events(text: str) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(text, Loader=Loader)
    except UnicodeError:  # from a tag with escapes, such as !%ed%a0%80
        raise Unreadable("this is not valid YAML (a tag is not text); remove what follows the !") from None


def yaml_error(error: yaml.YAMLError, text: str) -> Unreadable:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    *earlier, last = text.split("\n")[:line]
    fix = "check indentation, brackets and quotes up to here"
    if "\t" in last:
        fix = "indent with spaces, not tabs"
    elif last.lstrip().startswith("```"):
        fix = "remove the lines with ```, which are Markdown's"
    elif found := [n for n, each in enumerate([*earlier, last], 1) if _PASTED_SPACE.search(each)]:
        fix = f"line {found[-1]} has a no-break space, so type a plain one in its place"
    return Unreadable(f"this is not valid YAML ({problem}); {fix}", line)


def read_objects(data: bytes) -> list[dict[str, Any]]:
    """The objects in saved `kubectl get -o json` or `-o yaml` output, with lists flattened."""
    return read_dump(data)[0]


def read_dump(data: bytes) -> tuple[list[dict[str, Any]], bool]:
    """The objects, and whether the file is one object on its own rather than a listing."""
    objects = []
    documents = _documents(decode(data))
    for document in documents:
        listed = isinstance(document, dict) and "items" in document
        items = (document["items"] or []) if listed else document
        # The API's own lists name the kind once, not on each item.
        kind = str(document.get("kind", "")).removesuffix("List") if listed else ""
        for item in items if isinstance(items, list) else [items]:
            if not isinstance(item, dict) or not isinstance(item.get("metadata"), dict):
                raise Unreadable(
                    "this is not Kubernetes output; save `kubectl get nodes,pods -A -o json` and pass that"
                )
            objects.append({**item, "kind": _spelled(str(item.get("kind") or kind).strip())})
    return objects, len(objects) == 1 and "items" not in documents[0]


def _spelled(kind: str) -> str:
    return kind.capitalize() if kind.lower() in ("node", "pod") else kind


def _documents(text: str) -> list[Any]:
    try:
        if text.lstrip().startswith(("{", "[")):
            return [json.loads(text)]
        check_yaml_size(text)
        return [document for document in yaml.load_all(text, Loader=Loader) if document is not None]
    except json.JSONDecodeError as error:
        raise Unreadable(f"this is not valid JSON ({error.msg}); save it again", error.lineno) from None
    except yaml.YAMLError as error:
        raise yaml_error(error, text) from None
    except RecursionError:
        raise Unreadable("values are nested too deeply; leave out the object that has them") from None
    except Unreadable:
        raise
    except ValueError as error:
        raise Unreadable(f"a value cannot be read ({error})") from None
