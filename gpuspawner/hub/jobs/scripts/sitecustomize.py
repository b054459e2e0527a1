"""Has a job's Python read the snapshot, while every path, __file__ too, stays that of the working folder.

Python imports this as it starts, from PYTHONPATH. It needs nothing but the standard library of 3.6.
"""

import _io
import builtins
import io
import os
import subprocess
import sys
from importlib import machinery, util
from typing import Any

import _gpuspawner_snapshot
from _gpuspawner_commands import Commands, with_hook
from _gpuspawner_snapshot import HERE, content, stat

snapshot = _gpuspawner_snapshot.Snapshot()
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_FOLDERS = set()  # that have files of the snapshot in or below them
for _path in snapshot.keys:
    while _path != "/" and os.path.dirname(_path) not in _FOLDERS:
        _path = os.path.dirname(_path)
        _FOLDERS.add(_path)


class Replacement:
    """Stands in for a built-in function. Like one, it is pickled by name and does not become a method."""

    def __init__(self, original: Any, call: Any) -> None:
        self.__wrapped__, self._call = original, call
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__, self.__doc__ = "os" if original.__module__ == "posix" else "io", original.__doc__

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(self.__wrapped__, *args, **options)

    def __reduce__(self) -> str:
        return self.__name__


def _open(original: Any, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
    if isinstance(mode, str) and mode.strip("rbtU"):
        snapshot.note_write(file)
    # Before Python 3.10, pathlib has an opener. Any other may lead to another file.
    elif len(args) < 6 and (
        not options.get("opener") or getattr(options["opener"], "__name__", "") == "_opener"
    ):
        copy = snapshot.copy_of(file)
        if copy:
            options["opener"] = lambda _, flags: os.open(copy, flags)
    return original(file, mode, *args, **options)


def _stat(original: Any, path: Any = None, **options: Any) -> Any:
    """So a deleted file still exists, and caches and tracebacks see the size and time of what was read."""
    copy = None if options.get("dir_fd") else snapshot.copy_of(path, if_changed=True)
    return original(copy or path, **options)


def _access(original: Any, path: Any, mode: int, **options: Any) -> Any:
    if original(path, mode, **options):
        return True
    return not mode & ~os.R_OK and not options.get("dir_fd") and bool(snapshot.copy_of(path))


def _change(original: Any, *paths: Any, **options: Any) -> Any:
    for path in paths:
        snapshot.note_write(path)
    return original(*paths, **options)


def replace_file_functions() -> None:
    opening = Replacement(io.open, _open)
    for module in (builtins, io, _io):
        setattr(module, "open", opening)  # noqa: B010
    if "tokenize" in sys.modules:  # which reads source for tracebacks and for inspect
        vars(sys.modules["tokenize"])["_builtin_open"] = opening
    changing = [(name, _change) for name in ("replace", "rename", "remove", "unlink")]
    for name, call in [*changing, ("stat", _stat), ("listxattr", _stat), ("access", _access)]:
        original = getattr(os, name)
        setattr(os, name, Replacement(original, call))
        for able in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if original in able:
                able.add(getattr(os, name))


class Finder(machinery.FileFinder):
    """Also finds the modules that have been deleted."""

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        live = super().find_spec(fullname, target)
        if live and isinstance(live.loader, machinery.ExtensionFileLoader):
            return live
        base = os.path.join(os.path.abspath(self.path), fullname.rpartition(".")[2])
        for path in (os.path.join(base, "__init__.py"), base + ".py"):
            if snapshot.copy_of(path):
                return live if live and live.origin == path else util.spec_from_file_location(fullname, path)
        if live is None and os.path.realpath(base) in _FOLDERS:
            live = machinery.ModuleSpec(fullname, None)
            live.submodule_search_locations = [base]
        return live


class Script:
    """Python offers its script's path to the path hooks, as it may be an archive, and runs what one finds."""

    def __init__(self, path: str, copy: str) -> None:
        self._path, self._copy = path, copy

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        return machinery.ModuleSpec(fullname, self) if fullname == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, fullname: str) -> Any:
        return compile("exec(__loader__.begin(globals()))", "<gpuspawner>", "exec")

    def exec_module(self, module: Any) -> None:
        """Never called, but a loader has to have it."""

    def begin(self, main: "dict[str, Any]") -> Any:
        """Make it look as a script does, which is what multiprocessing goes by."""
        sys.path_importer_cache.pop(self._path, None)
        sys.path[:1] = (
            [] if getattr(sys.flags, "safe_path", 0) else [os.path.dirname(os.path.realpath(self._path))]
        )
        loader = machinery.SourceFileLoader("__main__", self._path)
        main.update(__file__=self._path, __spec__=None, __package__=None, __loader__=loader)
        show = sys.excepthook

        def without_these_frames(kind: Any, error: Any, trace: Any) -> None:
            first = trace
            while first and first.tb_frame.f_code.co_filename != self._path:
                first = first.tb_next
            show(kind, error.with_traceback(first), first)

        sys.excepthook = without_these_frames
        return compile(content(self._copy), self._path, "exec", dont_inherit=True)


def find(path: str) -> Any:
    if os.path.realpath(path) in _FOLDERS:
        return Finder(path, *_LOADERS)
    copy = snapshot.copy_of(path)
    if sys._getframe().f_back is None:  # the interpreter itself asks
        if copy:
            return Script(path, copy)
        warn_if_changed(path)
    raise ImportError(path)


def warn_if_changed(path: str) -> None:
    if "-packages/" in path or path.startswith((HERE, sys.base_prefix + "/lib")) or not os.path.isfile(path):
        return
    key = snapshot.key_of(os.path.realpath(path))
    is_the_users = key.startswith("home/") and "/." not in key  # and not in a library's cache
    if is_the_users and not snapshot.find(path) and stat(path).st_mtime > snapshot.taken:
        print(
            f"gpuspawner: {path} is not in the snapshot, and was written after submission.", file=sys.stderr
        )


def replace_imports() -> None:
    get_code = machinery.SourceFileLoader.get_code

    def get_submitted_code(loader: Any, fullname: str) -> Any:
        """A cached .pyc is neither read nor written, since it stands for the live file."""
        path = loader.get_filename(fullname)
        copy = snapshot.copy_of(path)
        if copy:
            return loader.source_to_code(content(copy), path)
        warn_if_changed(path)
        return get_code(loader, fullname)

    machinery.SourceFileLoader.get_code = get_submitted_code  # type: ignore[assignment, method-assign]
    sys.path_hooks.insert(0, find)
    sys.path_importer_cache.clear()


def replace_subprocesses() -> None:
    start = subprocess.Popen.__init__

    def start_adapted(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if args and not more and not options.get("executable"):
            commands = Commands(snapshot, os.fsdecode(options.get("cwd") or "."))
            args = [args] if isinstance(args, (str, bytes, os.PathLike)) else args
            words = list(map(os.fsdecode, args))
            args = [commands.text(words[0]), *words[1:]] if options.get("shell") else commands.adapted(words)
        env = options.get("env")
        env = os.environ if env is None else env
        if env.get("PYTHONPATH") != with_hook(env.get("PYTHONPATH")):
            options["env"] = {**env, "PYTHONPATH": with_hook(env.get("PYTHONPATH"))}
        start(self, args, *more, **options)

    def put(original: Any, name: Any, value: Any) -> None:
        """For multiprocessing and os.system, which pass on the process's own variables."""
        original(name, with_hook(os.fsdecode(value)) if os.fsdecode(name) == "PYTHONPATH" else value)

    def system(original: Any, command: Any) -> Any:
        return original(Commands(snapshot, ".").text(os.fsdecode(command)))

    subprocess.Popen.__init__ = start_adapted  # type: ignore[method-assign]
    os.system = Replacement(os.system, system)
    os.putenv = Replacement(os.putenv, put)
    vars(os.environ)["putenv"] = os.putenv  # where it looked before Python 3.9


def run_the_hidden_one() -> None:
    """The sitecustomize that this one stands before."""
    spec = machinery.PathFinder.find_spec("sitecustomize", [x for x in sys.path if x != HERE])
    if spec and spec.loader:
        spec.loader.exec_module(util.module_from_spec(spec))


replace_file_functions()
replace_imports()
replace_subprocesses()
run_the_hidden_one()
