"""Files, locks, threads and the like. One in use is refused; one that is spent comes back spent."""

from __future__ import annotations

import csv
import gc
import importlib
import io
import os
import sys
import threading
from typing import Any, Callable

from .problems import Unsaveable

_SYSTEM_FILES = (io.FileIO, io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)


def _refuse(why: str, when: Callable[[Any], Any] = lambda obj: True) -> Any:
    def reduce(pickler: Any, obj: Any) -> Any:
        if when(obj):
            raise Unsaveable(why)
        return NotImplemented

    return reduce


def _reduce_file(pickler: Any, obj: Any) -> Any:
    if obj.closed:
        name, mode = getattr(obj, "name", None), getattr(obj, "mode", None)
        return _closed_file, (name, mode if isinstance(mode, str) else "r")
    if isinstance(obj, _SYSTEM_FILES):
        if pickler.writing and obj.writable():
            obj.flush()  # the kernel may be killed with the file still open
        raise Unsaveable("an open file")
    return NotImplemented


def _closed_file(name: Any, mode: str) -> Any:
    """Never touches the file itself."""
    with open(os.devnull, mode.replace("x", "w")) as file:
        getattr(file, "buffer", file).raw.name = name  # type: ignore[union-attr]
    return file


def _reduce_csv(pickler: Any, obj: Any) -> Any:
    held = [getattr(one, "__self__", one) for one in gc.get_referents(obj)]
    if not any(isinstance(one, io.IOBase) and one.closed for one in held):
        raise Unsaveable("a CSV reader or writer that is still open")
    return _closed_csv, (hasattr(obj, "writerow"),)


def _closed_csv(writes: bool) -> Any:
    with open(os.devnull, "r+") as file:
        return csv.writer(file) if writes else csv.reader(file)


def _reduce_generator(pickler: Any, obj: Any) -> Any:
    if obj.gi_frame is not None:
        raise Unsaveable("a generator")
    return _finished_generator, ()


def _finished_generator() -> Any:
    generator = (None for _ in range(0))
    generator.close()
    return generator


def _reduce_lock(pickler: Any, obj: Any) -> Any:
    reentrant = type(obj).__name__ == "RLock"
    if repr(obj).startswith("<locked"):  # an RLock has no locked() before Python 3.14
        raise Unsaveable("a lock that is held")
    return _lock, (reentrant,)


def _lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


def _reduce_thread(pickler: Any, obj: Any) -> Any:
    if obj.is_alive():
        raise Unsaveable("a running thread")
    if obj.ident is None:
        raise Unsaveable("a thread that has not been started")
    usual = vars(threading.Thread())
    own = {name: value for name, value in vars(obj).items() if name not in usual}
    return _finished_thread, (type(obj), obj.name), own


def _finished_thread(kind: Any, name: str) -> Any:
    thread = threading.Thread(name=name)
    thread.start()
    thread.join()
    thread.__class__ = kind
    return thread


def _reduce_executor(pickler: Any, obj: Any) -> Any:
    if not (getattr(obj, "_shutdown", False) or getattr(obj, "_shutdown_thread", False)):
        raise Unsaveable("a pool of workers")
    return _closed_executor, (type(obj), obj._max_workers)


def _closed_executor(kind: Any, workers: int) -> Any:
    with kind(workers) as executor:
        return executor


def _reduce_pool(pickler: Any, obj: Any) -> Any:
    if obj._state == "RUN":
        raise Unsaveable("a pool of workers")
    return object.__new__, (type(obj),), {"_state": obj._state, "_pool": [], "_processes": obj._processes}


def _reduce_socket(pickler: Any, obj: Any) -> Any:
    if obj.fileno() != -1:
        raise Unsaveable("an open socket")
    return _closed_socket, ()


def _closed_socket() -> Any:
    with importlib.import_module("socket").socket() as closed:
        return closed


def _reduce_database(pickler: Any, obj: Any) -> Any:
    is_cursor = hasattr(obj, "fetchone")
    try:
        (obj.connection if is_cursor else obj).total_changes  # noqa: B018
    except sys.modules["sqlite3"].ProgrammingError as error:
        if "closed" in str(error):
            return _closed_database, (is_cursor,)
    raise Unsaveable("an open database connection")


def _closed_database(is_cursor: bool) -> Any:
    connection = importlib.import_module("sqlite3").connect(":memory:")
    result = connection.cursor() if is_cursor else connection
    connection.close()
    return result


def _reduce_log_file(pickler: Any, obj: Any) -> Any:
    """A handler with no stream opens its file at the next record."""
    pickler.paths.add(obj.baseFilename)
    return object.__new__, (type(obj),), {**vars(obj), "stream": None, "mode": "a"}


REDUCERS = {
    "_io._IOBase": _reduce_file,
    "_csv.reader": _reduce_csv,
    "_csv.writer": _reduce_csv,
    "builtins.generator": _reduce_generator,
    "builtins.coroutine": _refuse("a coroutine"),
    "_thread.lock": _reduce_lock,
    "_thread.RLock": _reduce_lock,
    "threading.Thread": _reduce_thread,
    "concurrent.ThreadPoolExecutor": _reduce_executor,
    "concurrent.ProcessPoolExecutor": _reduce_executor,
    "multiprocessing.Pool": _reduce_pool,
    "socket.socket": _reduce_socket,
    "sqlite3.Connection": _reduce_database,
    "sqlite3.Cursor": _reduce_database,
    "logging.FileHandler": _reduce_log_file,
    # These would pickle, and come back with a number or a name that means nothing in another process.
    "concurrent.Future": _refuse("work that has not finished", lambda obj: not obj.done()),
    "multiprocessing._ConnectionBase": _refuse("an open pipe", lambda obj: not obj.closed),
    "multiprocessing.BaseProcess": _refuse("a process"),
    "multiprocessing.BaseProxy": _refuse("an object in another process"),
    "multiprocessing.SharedMemory": _refuse("shared memory"),
    "subprocess.Popen": _refuse("a process", lambda obj: obj.returncode is None),
    "tempfile.TemporaryDirectory": _refuse("a temporary folder", lambda obj: obj._finalizer.alive),
    "weakref.finalize": _refuse("an object that is cleaned up when the kernel ends", lambda obj: obj.alive),
    "ipywidgets.Widget": _refuse("a widget"),
}
