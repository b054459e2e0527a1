"""The files of a state. The manifest is written last, and holds the checksums of the other two."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import zlib
from importlib.util import MAGIC_NUMBER
from typing import Any, BinaryIO

from . import hub_token
from .problems import Problem

FORMAT = 1
MANIFEST, OBJECTS, BLOCKS = "manifest", "objects.pickle", "blocks"


def create(path: str) -> BinaryIO:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def damaged(name: str) -> Problem:
    return Problem("damaged", f"the saved file {name} is missing or damaged")


def encode(content: dict[str, Any]) -> bytes:
    versions = {"format": FORMAT, "python": platform.python_version(), "bytecode": MAGIC_NUMBER.hex()}
    body = hub_token.hide(json.dumps({**versions, **content})).encode()
    return b"%08x\n" % zlib.crc32(body) + body


def write(folder: str, encoded: bytes) -> None:
    with create(os.path.join(folder, MANIFEST)) as file:
        file.write(encoded)
        sync(file)
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        os.fsync(descriptor)
    os.close(descriptor)


def read(folder: str) -> dict[str, Any]:
    """Also checks all that can be checked before loading. Each block is checked as it is read."""
    try:
        with open(os.path.join(folder, MANIFEST), "rb") as file:
            checksum, body = file.readline(9), file.read()
        if checksum != b"%08x\n" % zlib.crc32(body):
            raise damaged(MANIFEST)
        content = json.loads(body)
        if content["format"] != FORMAT:
            raise Problem("incompatible", "it was saved by another version of gpuspawner")
        if content["bytecode"] != MAGIC_NUMBER.hex():
            now = platform.python_version()
            raise Problem("incompatible", f"it was saved by Python {content['python']}, and this is {now}")
        if os.path.getsize(os.path.join(folder, BLOCKS)) != content["memory"]["bytes"]:
            raise damaged(BLOCKS)
        crc = 0
        with open(os.path.join(folder, OBJECTS), "rb") as file:
            while chunk := file.read(1 << 20):
                crc = zlib.crc32(chunk, crc)
        if crc != content["crc"]:
            raise damaged(OBJECTS)
    except FileNotFoundError as error:
        raise damaged(os.path.basename(error.filename)) from None
    return content
