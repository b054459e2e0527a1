"""Turn a file's bytes into data, however an editor or a shell saved it."""

import codecs
import json
from typing import Any

import yaml

MAX_DUMP_BYTES = 1024 * 2**20
MAX_DEPTH = 64

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Unreadable(ValueError):
    """Input that cannot be read. The message names the cause."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, or Windows-1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise Unreadable("this is not a text file; save it as UTF-8")


def check_yaml_size(text: str, max_values: int) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    open_sizes: list[tuple[str | None, int]] = []
    anchors: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, Loader=_LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_sizes.append((event.anchor, values))
            anchors[event.anchor] = max_values  # an alias inside its own anchor never ends
            if len(open_sizes) > MAX_DEPTH:
                raise Unreadable(f"values are nested more than {MAX_DEPTH} deep", line)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_sizes.pop()
            anchors[anchor] = values - start
        values += anchors.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > max_values:
            raise Unreadable(f"this expands to more than {max_values:,} values; use fewer aliases", line)


def yaml_error(error: yaml.YAMLError, text: str) -> Unreadable:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    tabbed = "\t" in "".join(text.split("\n")[line - 1 : line])
    fix = "indent with spaces, not tabs" if tabbed else "check indentation, brackets and quotes up to here"
    return Unreadable(f"this is not valid YAML ({problem}); {fix}", line)


def read_objects(data: bytes) -> list[dict[str, Any]]:
    """The objects in saved `kubectl get -o json` or `-o yaml` output, with lists flattened."""
    return read_dump(data)[0]


def read_dump(data: bytes) -> tuple[list[dict[str, Any]], bool]:
    """The objects, and whether the file is one object on its own rather than a listing."""
    if len(data) > MAX_DUMP_BYTES:
        raise Unreadable(f"the file is larger than {MAX_DUMP_BYTES // 2**20} MiB")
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
        check_yaml_size(text, max_values=max(100_000, len(text)))
        return [document for document in yaml.load_all(text, Loader=_LOADER) if document is not None]
    except json.JSONDecodeError as error:
        raise Unreadable(f"this is not valid JSON ({error.msg}); save it again", error.lineno) from None
    except yaml.YAMLError as error:
        raise yaml_error(error, text) from None
    except RecursionError:
        raise Unreadable("values are nested too deeply") from None
    except Unreadable:
        raise
    except ValueError as error:
        raise Unreadable(f"a value cannot be read ({error})") from None
