"""Read a saved cluster, and turn whatever is wrong with it into one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

from gpuspawner_client.tables import printable

from ..model.documents import DAMAGE, Unreadable

MAX_DUMP_BYTES = 2**30


@contextmanager
def content_of(file: BinaryIO) -> Iterator[bytes]:
    """The file's bytes. Use its objects inside the block, since damage shows only when a field is read."""
    try:
        yield _read(file)
    except Unreadable as error:
        raise click.ClickException(printable(f"{file.name}:{error.line}: {error}.")) from None
    except MemoryError:
        raise click.ClickException(f"{file.name} does not fit in memory; save fewer objects.") from None
    except DAMAGE as error:
        cause = printable(f"{type(error).__name__}: {error}"[:200])
        raise click.ClickException(f"{file.name} has a damaged object ({cause}); save it again.") from None


def _read(file: BinaryIO) -> bytes:
    too_large = Unreadable("the file is larger than 1 GiB; save fewer objects")
    chunks, size, expected = [], 0, 0
    try:
        if file.seekable():
            start = file.tell()
            if (expected := file.seek(0, os.SEEK_END) - start) > MAX_DUMP_BYTES:
                raise too_large
            file.seek(start)
        # Never the limit at once, since read(n) sets n bytes aside however small the file is.
        while chunk := file.read(max(expected - size, 2**20)):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_DUMP_BYTES:
                raise too_large
    except OSError as error:
        raise Unreadable(f"the file cannot be read ({error.strerror})") from None
    return b"".join(chunks)
