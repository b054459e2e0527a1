"""Imported modules: which to import again, the user's own files, and attributes that cells have set."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import sysconfig
import types
import zlib
from typing import Any, Callable, Iterator

from .cells import Facts


def _attributes(module: Any) -> dict[str, Any]:
    """Without waking a module that loads lazily."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), types.ModuleType) else {}


@functools.lru_cache(maxsize=None)
def standard_library() -> str:
    return sysconfig.get_path("stdlib")


def is_own(module: Any) -> bool:
    """Whether it is a .py file of the user's, and not part of something installed."""
    path, name = _attributes(module).get("__file__"), _attributes(module).get("__name__", "")
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and "-packages/" not in path
        and not path.startswith(standard_library() + os.sep)
        and not name.startswith(("__", "_gpuspawner_kernel", "sitecustomize", "usercustomize"))
        and _attributes(module).get("__spec__") is not None
    )


def own_modules() -> dict[str, Any]:
    return {name: module for name, module in list(sys.modules.items()) if is_own(module)}


def describe(shell: Any, facts: Facts, packages: set[str]) -> dict[str, Any]:
    named = [name for name in dict.fromkeys(facts.imports) if name in sys.modules]
    bound = {_attributes(value).get("__name__") for value in list(shell.user_ns.values())}
    # A submodule can be in use as an attribute, though only some other code has imported it.
    children = [name for name in list(sys.modules) if name.rpartition(".")[0] in bound and "._" not in name]
    reloader = _autoreloader(shell)
    own = {
        name: {"code": _fingerprint(module), "time": getattr(reloader, "modules_mtimes", {}).get(name)}
        for name, module in own_modules().items()
    }
    for name, entry in own.items():
        entry["time"] = entry["time"] or _modified(sys.modules[name])
    versions = {name: _version(name) for name in packages | {name.partition(".")[0] for name in named}}
    imports = list(dict.fromkeys([*named, *own, *children]))
    return {"imports": imports, "own": own, "roots": sorted(set(map(_root, own))), "versions": versions}


def _root(name: str) -> str:
    """The folder on sys.path in which an own module was found."""
    path = os.path.abspath(str(sys.modules[name].__file__))
    for _ in range(name.count(".") + 1 + path.endswith(os.sep + "__init__.py")):
        path = os.path.dirname(path)
    return path


@contextlib.contextmanager
def findable(saved: dict[str, Any]) -> Iterator[None]:
    """A cell may have left the folder, or changed sys.path, since it imported the user's own files."""
    added = [root for root in saved["roots"] if root not in sys.path]
    sys.path[:0] = added
    try:
        yield
    finally:
        for root in added:
            with contextlib.suppress(ValueError):
                sys.path.remove(root)


def import_again(saved: dict[str, Any]) -> None:
    importlib.invalidate_caches()
    for name in saved["imports"]:
        with contextlib.suppress(Exception, SystemExit):  # a variable that needs it will say so
            importlib.import_module(name)


def edited(saved: dict[str, Any]) -> list[str]:
    return [
        name
        for name, entry in saved["own"].items()
        if name in sys.modules
        and (_fingerprint(sys.modules[name]), _modified(sys.modules[name])) != (entry["code"], entry["time"])
    ]


def notes(saved: dict[str, Any], changed: list[str]) -> list[str]:
    found = [
        f"{name} was version {old} when this was saved, and is now {_version(name)}."
        for name, old in sorted(saved["versions"].items())
        if old and _version(name) not in (None, old)
    ]
    for name in changed:
        path = sys.modules[name].__file__
        found.append(f"{path} has been edited since it was imported, and its new code is now in use.")
    return found


def autoreloads(shell: Any) -> bool:
    return bool(getattr(_autoreloader(shell), "enabled", False))


def _autoreloader(shell: Any) -> Any:
    return getattr(shell.magics_manager.registry.get("AutoreloadMagics"), "_reloader", None)


def _version(name: str) -> str | None:
    version = _attributes(sys.modules.get(name)).get("__version__")
    is_standard = name in getattr(sys, "stdlib_module_names", ())
    return str(version) if isinstance(version, str) and not is_standard else None


def _modified(module: Any) -> float | None:
    try:
        return os.stat(module.__file__).st_mtime
    except (OSError, AttributeError):
        return None


def _fingerprint(module: Any) -> int:
    """Of the code in memory, as the file may have been edited between its import and the save."""
    values = list(_attributes(module).values())
    for cls in [value for value in values if issubclass(type(value), type)]:
        values += vars(cls).values() if cls.__module__ == module.__name__ else ()
    codes = {value.__code__ for value in values if type(value) is types.FunctionType}
    return sum(_code_checksum(code) for code in codes if code.co_filename == module.__file__)


def _code_checksum(code: types.CodeType) -> int:
    inner = sum(_code_checksum(one) for one in code.co_consts if isinstance(one, types.CodeType))
    constants = [one for one in code.co_consts if not isinstance(one, (types.CodeType, frozenset))]
    return inner + zlib.crc32(code.co_code + ascii((constants, code.co_names)).encode())


def own_variables() -> Iterator[tuple[str, Any]]:
    """The data in the user's own modules and their classes, as `assignments` gives it. Code is imported."""
    code = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)
    data = (bool, int, float, str, type(None), list, dict, set)
    for module_name, module in own_modules().items():
        for name, value in list(vars(module).items()):
            if not name.startswith("__") and not issubclass(type(value), code):
                yield f"{module_name}.{name}", (module, [name], value)
            elif issubclass(type(value), type) and value.__module__ == module_name:
                for member, held in list(vars(value).items()):
                    if type(held) in data and not member.endswith("_"):
                        yield f"{module_name}.{name}.{member}", (module, [name, member], held)


def assignments(shell: Any, facts: Facts, is_imported: Callable[[Any], Any]) -> Iterator[tuple[str, Any]]:
    """What cells assign to in modules and in imported classes and objects, as (owner, path, value now)."""
    for dotted in dict.fromkeys(facts.assigned):
        first, *path = dotted.split(".")
        owner = shell.user_ns.get(first)
        imported_class = issubclass(type(owner), type) and owner.__module__ != "__main__"
        comes_back_new = _attributes(owner) or imported_class or is_imported(owner)
        if not comes_back_new or (owner is sys and path[0] in _OF_THE_PROCESS):
            continue
        with contextlib.suppress(Exception):  # the assignment may never have run
            parent = functools.reduce(getattr, path[:-1], owner)
            is_class = isinstance(parent, type)
            yield dotted, (owner, path, vars(parent)[path[-1]] if is_class else getattr(parent, path[-1]))


def patches(shell: Any) -> Iterator[tuple[str, Any]]:
    """Cells' functions and pandas accessors that a decorator or setattr() has put into a library."""
    for module_name, module in list(sys.modules.items()):
        attributes = _attributes(module)
        if attributes is shell.user_ns or module_name in ("sys", "builtins"):
            continue
        for name, value in list(attributes.items()):
            if type(value) is types.FunctionType and value.__globals__ is shell.user_ns:
                yield f"{module_name}.{name}", (module, [name], value)
    waiting: list[type] = [object]
    seen: set[int] = set()
    while waiting:
        cls = waiting.pop()
        found: dict[int, type] = {id(one): one for one in _subclasses(cls) if id(one) not in seen}
        seen.update(found)
        waiting += found.values()
        members = type.__getattribute__(cls, "__dict__")
        home = members.get("__module__")
        if type(home) is not str or home == "__main__":
            continue
        for name, value in list(members.items()):
            if type(value) is types.FunctionType:
                ours = value.__globals__ is shell.user_ns
            elif type(value) is property:
                ours = getattr(value.fget, "__globals__", None) is shell.user_ns
            else:
                is_accessor = type(value).__name__ in ("Accessor", "CachedAccessor")
                ours = (
                    is_accessor and getattr(getattr(value, "_accessor", None), "__module__", "") == "__main__"
                )
            if ours and _attributes(sys.modules.get(home)).get(cls.__name__) is cls:
                yield f"{cls.__name__}.{name}", (cls, [name], value)


_subclasses: Any = type.__subclasses__  # type itself would take the call for its own
_OF_THE_PROCESS = ("path", "modules", "stdin", "stdout", "stderr")


def assign(owner: Any, path: list[str], value: Any) -> None:
    setattr(functools.reduce(getattr, path[:-1], owner), path[-1], value)
