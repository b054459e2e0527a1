"""Saves a kernel, or finds what saving it would give."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
import warnings
import zlib
from typing import Any, BinaryIO

from . import cells, hub_token, loading, manifest, modules, process, settings, survey
from .entries import QUIET, Entry, collect
from .pickling import Pickler
from .problems import Problem, Unsaveable, loss, why_unsaveable
from .references import Globals


class _Limits:
    def __init__(self, request: dict[str, Any]) -> None:
        self._seconds, self._bytes = request.get("seconds"), request.get("max_bytes")
        self._end = time.monotonic() + (math.inf if self._seconds is None else self._seconds)

    def check_time(self) -> None:
        if time.monotonic() > self._end:
            raise Problem("no_time", f"it needs more than {self._seconds:.0f} seconds")

    def check_size(self, size: int) -> None:
        if self._bytes is not None and size > self._bytes:
            raise Problem("too_large", "it is over the limit")


class _Sink:
    """Counts, sums and inspects the pickle on its way to the file, if there is one."""

    def __init__(self, file: BinaryIO | None, limits: _Limits) -> None:
        self._file, self._limits = file, limits
        self._scanner = hub_token.Scanner("utf-8")
        self.size = self.crc = 0

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data).cast("B")
        if self._scanner.finds(view):
            raise Unsaveable(hub_token.WHY)
        self.size += len(view)
        self._limits.check_time()
        if self._file:
            self._limits.check_size(self.size)
            for start in range(0, len(view), 1 << 22):
                self._limits.check_time()
                chunk = bytes(view[start : start + (1 << 22)])
                self.crc = zlib.crc32(chunk, self.crc)
                try:
                    self._file.write(chunk)
                except OSError as error:
                    raise _DiskError from error


class _DiskError(BaseException):
    """Not the fault of the variable that was being written."""


def save(shell: Any, request: dict[str, Any], folder: str | None, result: dict[str, Any]) -> None:
    """Fills in `result` as it goes, so that an answer with a problem still says what is known."""
    try:
        _save(shell, _Limits(request), folder, result)
    except BaseException as error:
        for name in (manifest.MANIFEST, manifest.OBJECTS, manifest.BLOCKS) if folder else ():
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder or "", name))
        if isinstance(error, _DiskError) and error.__cause__:
            raise error.__cause__ from None
        raise


def _save(shell: Any, limits: _Limits, folder: str | None, result: dict[str, Any]) -> None:
    losses, facts = result["losses"], cells.read(shell)
    entries = collect(shell, facts, losses)
    variables = {entry.name: entry.value for entry in entries if entry.kind == "variable"}
    losses += survey.threads() + survey.tasks(shell.user_ns)
    changes = process.changes(shell, losses)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        file = (
            stack.enter_context(manifest.create(os.path.join(folder, manifest.OBJECTS))) if folder else None
        )
        entries, pickler, sink = _pickle(shell, entries, file, limits, losses)
        if file:
            manifest.sync(file)
    losses += pickler.lost_parts
    names = [entry.name for entry in entries if entry.kind == "variable"]
    here = process.folder()
    paths = pickler.paths | (
        {here, *survey.paths(facts.strings, list(variables.values()))} if here else set()
    )
    memory = pickler.memory.plan()
    result.update(names=sorted(names), paths=sorted(paths), bytes=sink.size + memory["bytes"])
    limits.check_size(result["bytes"])
    if not folder:
        return

    if memory["bytes"] > shutil.disk_usage(folder).free:
        raise Problem("no_room", "the disk has too little room")
    with manifest.create(os.path.join(folder, manifest.BLOCKS)) as blocks:
        pickler.memory.write(memory, blocks, limits.check_time)
        manifest.sync(blocks)
    loaded = shell.extension_manager.loaded
    orders = {name: survey.set_order(variables[name]) for name in names}
    described = {
        "process": changes,
        "modules": modules.describe(shell, facts, pickler.packages),
        "magics": [
            (name, line) for name, line in facts.magics if "_ext" not in name or line.strip() in loaded
        ],
        "backend": settings.backend(),
        "entries": [(entry.kind, entry.name) for entry in entries],
        "left_out": sorted(set(variables) - set(names)),
        "execution_count": shell.execution_count,
        "devices": sorted(pickler.devices),
        "without_graph": list(dict.fromkeys(pickler.without_graph)),
        "set_orders": {name: order for name, order in orders.items() if order is not None},
    }
    encoded = manifest.encode({**described, "crc": sink.crc, "memory": memory})
    result["bytes"] += len(encoded)
    limits.check_size(result["bytes"])
    manifest.write(folder, encoded)


def _pickle(
    shell: Any, entries: list[Entry], file: BinaryIO | None, limits: _Limits, losses: list[dict[str, str]]
) -> tuple[list[Entry], Pickler, _Sink]:
    """Pickles all that can be. Arrays are not written here, so going round again costs little."""
    known, writing = Globals(), file is not None

    def begin(target: BinaryIO | None) -> tuple[Pickler, _Sink]:
        sink = _Sink(target, limits)
        sink.write(loading.prelude(len(loading.fixtures(shell, None))))
        return Pickler(sink, shell, known, limits.check_time, writing), sink

    while True:
        pickler, sink = begin(file)
        failed: dict[int, str] = {}
        for number, entry in enumerate(entries):
            pickler.name = entry.name
            try:
                pickler.dump(entry.value)
            except (Exception, SystemExit) as error:
                failed[number] = why_unsaveable(error)
                pickler, sink = begin(None)  # the old memo has objects that were never finished
        failed = failed or _keyed_by_id(entries, pickler)
        if not failed:
            return entries, pickler, sink
        losses += [loss(entries[n].name, why) for n, why in failed.items() if entries[n].kind not in QUIET]
        entries = [entry for number, entry in enumerate(entries) if number not in failed]
        if file:
            file.seek(0)
            file.truncate()


def _keyed_by_id(entries: list[Entry], pickler: Pickler) -> dict[int, str]:
    suspects = {
        number: keys
        for number, entry in enumerate(entries)
        if entry.kind == "variable" and (keys := set(survey.possible_ids(entry.value)))
    }
    saved = pickler.memo.copy() if suspects else {}
    why = "keyed by id(), which differs in a new kernel"
    return {number: why for number, keys in suspects.items() if any(key in saved for key in keys)}
