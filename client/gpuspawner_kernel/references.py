"""Objects that point at others, and must still do so: views, weak references, and modules' own objects."""

from __future__ import annotations

import gc
import importlib
import operator
import sys
import types
import weakref
from typing import Any

from .modules import is_own
from .problems import Unsaveable

# There is one of each in a process. The state of those that have any is among the settings.
_SINGLETONS = {
    "os": ("environ", "environb"),
    "sys": ("__stdin__", "__stdout__", "__stderr__", "stdin", "stdout", "stderr"),
    "random": ("_inst",),
    "numpy.random.mtrand": ("_rand",),
    "torch": ("default_generator",),
    "matplotlib": ("rcParams", "colormaps"),
    "pandas": ("options",),
}


class Globals:
    """Finds the objects that importing a module makes, such as sentinels, which are compared by identity."""

    def __init__(self) -> None:
        self.singletons = {
            id(vars(sys.modules[module])[name]): (module, name)
            for module, names in _SINGLETONS.items()
            for name in names
            if name in getattr(sys.modules.get(module), "__dict__", ())
        }
        self._by_module: dict[str, dict[int, tuple[str, str]]] = {}

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind.__module__ not in self._by_module:
            self._by_module[kind.__module__] = _index(kind.__module__)
        place = self._by_module[kind.__module__].get(id(obj))
        if (
            not place
            or kind.__reduce_ex__ is not object.__reduce_ex__
            or kind.__reduce__ is not object.__reduce__
        ):
            return NotImplemented
        if is_own(sys.modules[place[0]]) and kind is not object:
            return (lookup, (*place, kind), vars(obj)) if hasattr(obj, "__dict__") else NotImplemented
        return lookup, (*place, kind)


def _index(name: str) -> dict[int, tuple[str, str]]:
    """An object is looked for in its class's module, but a plain object() could be in any."""
    anywhere = name == "builtins"
    return {
        id(value): (module, attribute)
        for module in (list(sys.modules)[::-1] if anywhere else [name])
        if module not in ("__main__", "__mp_main__", "builtins")
        and issubclass(type(sys.modules.get(module)), types.ModuleType)
        for attribute, value in list(object.__getattribute__(sys.modules[module], "__dict__").items())
        if not anywhere or type(value) is object
    }


def lookup(module: str, name: str, kind: type = object) -> Any:
    found = getattr(importlib.import_module(module), name)
    if not isinstance(found, kind):
        raise TypeError(f"{module}.{name} is no longer a {kind.__name__}")
    return found


def _reduce_dict_view(pickler: Any, obj: Any) -> Any:
    (mapping,) = gc.get_referents(obj)
    return operator.methodcaller(type(obj).__name__.rpartition("_")[2]), (mapping,)


def _reduce_mapping_proxy(pickler: Any, obj: Any) -> Any:
    return types.MappingProxyType, tuple(gc.get_referents(obj))


def _reduce_memoryview(pickler: Any, obj: Any) -> Any:
    whole = memoryview(obj.obj)
    if any(getattr(obj, name) != getattr(whole, name) for name in ("shape", "strides", "format", "readonly")):
        raise Unsaveable("a memoryview of part of an object")
    return memoryview, (obj.obj,)


def _reduce_weak(pickler: Any, obj: Any) -> Any:
    if type(obj) is not weakref.ref:
        return NotImplemented
    return _weak, (obj(), obj.__callback__)


def _weak(target: Any, callback: Any) -> Any:
    return weakref.ref(set()) if target is None else weakref.ref(target, callback)


def _reduce_proxy(pickler: Any, obj: Any) -> Any:
    try:
        return _proxy, (obj.__repr__.__self__,)
    except ReferenceError:
        return _proxy, (None,)


def _proxy(target: Any) -> Any:
    return weakref.proxy(set() if target is None else target)


def _reduce_weak_dict(pickler: Any, obj: Any) -> Any:
    if type(obj).__module__ != "weakref":
        return NotImplemented
    return type(obj), (), None, None, iter(list(obj.items()))


def _reduce_match(pickler: Any, obj: Any) -> Any:
    for method in ("search", "fullmatch"):
        for start in (obj.pos, obj.start()):
            find, args = getattr(obj.re, method), (obj.string, start, obj.endpos)
            if (found := find(*args)) and found.regs == obj.regs:
                return operator.methodcaller(method, *args), (obj.re,)
    return NotImplemented


REDUCERS = {
    **{f"builtins.dict_{part}": _reduce_dict_view for part in ("keys", "values", "items")},
    "builtins.mappingproxy": _reduce_mapping_proxy,
    "builtins.memoryview": _reduce_memoryview,
    # Their module is builtins before Python 3.10.
    **dict.fromkeys(("weakref.ReferenceType", "builtins.weakref"), _reduce_weak),
    **dict.fromkeys(("weakref.ProxyType", "builtins.weakproxy"), _reduce_proxy),
    **dict.fromkeys(("weakref.CallableProxyType", "builtins.weakcallableproxy"), _reduce_proxy),
    "weakref.WeakKeyDictionary": _reduce_weak_dict,
    "weakref.WeakValueDictionary": _reduce_weak_dict,
    "re.Match": _reduce_match,
}
