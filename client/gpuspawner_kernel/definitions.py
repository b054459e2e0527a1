"""Functions and classes that cells define.

cloudpickle is made for sending these to another process, so it gives each function a copy of its globals and
of its closure. Here they stay tied to the namespace and to each other.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import linecache
import marshal
import sys
import types
import typing
from typing import Any, Iterator

from . import hub_token
from .library import cloudpickle
from .references import lookup

_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_FUNCTION_ATTRIBUTES = (
    *("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__"),
    "__annotate__" if sys.version_info >= (3, 14) else "__annotations__",
)


def _by_reference(pickler: Any, obj: Any) -> tuple[Any] | None:
    """How to import it, if that can be done. A copy of a library's class would fail isinstance()."""
    module = obj.__module__
    if module == "__main__" or not isinstance(module, str):
        return None
    if module not in sys.modules and module.rpartition(".")[0] in sys.modules:
        with contextlib.suppress(ImportError):  # a public home that loads lazily, such as numpy.rec
            importlib.import_module(module)
    if cloudpickle._should_pickle_by_reference(obj):
        return (NotImplemented,)
    place = pickler.known.find(obj, module)  # under a name other than its own
    return ((lookup, place),) if place else None


def _reduce_function(pickler: Any, obj: Any) -> Any:
    scope = obj.__globals__
    if scope is not pickler.namespace:
        module = sys.modules.get(scope.get("__name__"))
        if how := _by_reference(pickler, obj):
            return how[0]
        if getattr(module, "__dict__", None) is not scope:
            return NotImplemented
        scope = module
    state = {name: getattr(obj, name) for name in _FUNCTION_ATTRIBUTES}
    return _function, (obj.__code__, scope, obj.__name__, obj.__closure__), state, None, None, _set_attributes


def _function(code: Any, scope: Any, name: str, closure: Any) -> Any:
    return types.FunctionType(code, scope if isinstance(scope, dict) else vars(scope), name, None, closure)


def _set_attributes(obj: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(obj, name, value)


def _reduce_cell(pickler: Any, obj: Any) -> Any:
    try:
        return _cell, (), {"cell_contents": obj.cell_contents}, None, None, _set_attributes
    except ValueError:
        return _cell, ()


def _cell() -> Any:
    return types.CellType()


def _reduce_code(pickler: Any, obj: Any) -> Any:
    """With the source of its cell, for tracebacks and inspect."""
    name = obj.co_filename
    if name not in pickler.sources:
        entry: Any = linecache.cache.get(name, ())
        in_memory_only = len(entry) == 4 and entry[1] is None
        number = getattr(pickler.shell.compile, "_filename_map", {}).get(name)
        pickler.sources[name] = (hub_token.hide("".join(entry[2])), number) if in_memory_only else None
    return _code, (marshal.dumps(obj), pickler.sources[name], pickler.shell)


def _code(compiled: bytes, source: tuple[str, int | None] | None, shell: Any) -> Any:
    code = marshal.loads(compiled)
    if source:
        text, number = source
        linecache.cache[code.co_filename] = (len(text), None, text.splitlines(True), code.co_filename)
        if number is not None:
            getattr(shell.compile, "_filename_map", {})[code.co_filename] = number
    return code


def _reduce_class(pickler: Any, obj: Any) -> Any:
    pickler.packages.add(str(obj.__module__).partition(".")[0])
    if obj.__module__ == "builtins" or not obj.__flags__ & _MADE_AT_RUN_TIME:
        return NotImplemented
    if how := _by_reference(pickler, obj):
        return how[0]
    tracker = cloudpickle._get_or_create_tracker_id(obj)
    attributes, _ = cloudpickle._class_getstate(obj)
    if issubclass(obj, enum.Enum):
        members = obj.__members__  # with aliases
        values = {name: member._value_ for name, member in members.items()}
        make: Any = cloudpickle._make_skeleton_enum
        args: Any = obj.__bases__, obj.__name__, obj.__qualname__, values, obj.__module__, tracker, None
        attributes = {
            name: value
            for name, value in attributes.items()
            if name not in members and not _is_enum_machinery(name)
        }
        extras = {
            name: {key: value for key, value in vars(member).items() if not _is_enum_machinery(key)}
            for name, member in members.items()
        }
    else:
        make, args, extras = cloudpickle._make_skeleton_class, cloudpickle._class_getnewargs(obj), {}
        if "_fields" in vars(obj):  # its base as written, NamedTuple, would make a class with no fields
            written = {"__orig_bases__": obj.__orig_bases__} if "__orig_bases__" in vars(obj) else {}
            args = (*args[:2], obj.__bases__, {**args[3], **written}, *args[4:])
        args[3].update({"__slots__": obj.__slots__} if "__slots__" in vars(obj) else {})
        # cloudpickle drops an attribute that equals the inherited one, which would then follow the parent's.
        attributes.update({name: value for name, value in vars(obj).items() if type(value) in _PLAIN})
    attributes["__qualname__"] = obj.__qualname__
    return _class, (make, args, tracker, type(obj), obj.__bases__), (attributes, extras), None, None, _fill


_PLAIN = (bool, int, float, str, type(None))


def _is_enum_machinery(name: str) -> bool:
    is_sunder = name.startswith("_") and name.endswith("_") and not name.startswith("__")
    return name == "__objclass__" or (is_sunder and name != "_missing_")


def _class(make: Any, args: Any, tracker: str, metaclass: Any, bases: Any) -> Any:
    if known := cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(tracker):
        return known
    ancestors = {ancestor for base in bases for ancestor in base.__mro__}
    with _without(ancestors, "__init_subclass__"), _without(metaclass.__mro__, "__new__", "__init__"):
        return make(*args)


@contextlib.contextmanager
def _without(classes: Any, *hooks: str) -> Iterator[None]:
    """The notebook's own hooks ran when the class was defined, and what they did has been saved."""
    own = [cls for cls in classes if cls.__module__ == "__main__"]
    removed = [(cls, name, vars(cls)[name]) for cls in own for name in hooks if name in vars(cls)]
    for cls, name, _ in removed:
        delattr(cls, name)
    try:
        yield
    finally:
        for cls, name, hook in removed:
            setattr(cls, name, hook)


def _fill(cls: Any, state: Any) -> None:
    attributes, members = state
    cloudpickle._class_setstate(cls, (attributes, {}))
    for name, extras in members.items():
        vars(cls[name]).update(extras)


def _reduce_cached(pickler: Any, obj: Any) -> Any:
    if cloudpickle._lookup_module_and_qualname(obj):
        return NotImplemented
    typed = obj.cache_parameters()["typed"] if hasattr(obj, "cache_parameters") else False
    return _cached, (obj.__wrapped__, obj.cache_info().maxsize, typed), vars(obj)


def _cached(function: Any, size: int | None, typed: bool) -> Any:
    return functools.lru_cache(size, typed)(function)


def _reduce_new_type(pickler: Any, obj: Any) -> Any:
    return (object.__new__, (typing.NewType,), vars(obj)) if obj.__module__ == "__main__" else NotImplemented


def _reduce_error(pickler: Any, obj: Any) -> Any:
    """Pickle calls an exception's class with its `args`, which few constructors of one's own accept."""
    kind = type(obj)
    if kind.__module__ != "__main__" or kind.__reduce__ is not BaseException.__reduce__:
        return NotImplemented
    return BaseException.__new__, (kind,), {**vars(obj), "args": obj.args}, None, None, _set_attributes


def _reduce_module(pickler: Any, obj: Any) -> Any:
    pickler.packages.add(obj.__name__.partition(".")[0])
    name = obj.__name__
    if sys.modules.get(name) is obj:
        return importlib.import_module, (name,)
    return NotImplemented


REDUCERS = {
    "builtins.function": _reduce_function,
    "builtins.cell": _reduce_cell,
    "builtins.code": _reduce_code,
    "builtins.type": _reduce_class,
    "builtins.module": _reduce_module,
    "builtins.BaseException": _reduce_error,
    "functools._lru_cache_wrapper": _reduce_cached,
    "typing.NewType": _reduce_new_type,
}
