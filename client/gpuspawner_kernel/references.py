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

    def find(self, obj: Any, module: str) -> tuple[str, str] | None:
        if module not in self._by_module:
            self._by_module[module] = _index(module)
        return self._by_module[module].get(id(obj))

    def holds(self, obj: Any) -> bool:
        module = type(obj).__module__
        return id(obj) in self.singletons or (module != "builtins" and bool(self.find(obj, module)))

    def reduce(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__:
            return NotImplemented
        if not (place := self.find(obj, kind.__module__)):
            is_own_dict = issubclass(kind, dict) and getattr(obj, "__dict__", None) is obj
            return _reduce_forwarder(obj) if is_own_dict or hasattr(kind, "__getattr__") else NotImplemented
        if is_own(sys.modules[place[0]]) and kind is not object:
            return (lookup, (*place, kind), vars(obj)) if hasattr(obj, "__dict__") else NotImplemented
        return lookup, (*place, kind)


def _reduce_forwarder(obj: Any) -> Any:
    """Pickle asks a blank object for __setstate__, which most __getattr__ methods mishandle."""
    kind = type(obj)
    *own, last, _ = kind.__mro__
    base: Any = dict if last is dict else object
    hooks = ("__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__", "__slots__")
    classes = own if base is dict else [*own, last]
    if any(name in vars(cls) for cls in classes for name in hooks) or not all(map(_is_plain_class, classes)):
        return NotImplemented
    items = dict(dict.items(obj)) if base is dict else None
    return (
        base.__new__,
        (kind,),
        (object.__getattribute__(obj, "__dict__"), items),
        None,
        None,
        _fill_forwarder,
    )


def _is_plain_class(cls: type) -> bool:
    return not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType) and bool(cls.__dictoffset__)


def _fill_forwarder(obj: Any, state: Any) -> None:
    attributes, items = state
    if attributes is obj:  # self.__dict__ = self
        object.__setattr__(obj, "__dict__", obj)
    else:
        set_attributes(obj, attributes)
    if items:
        dict.update(obj, items)


def set_attributes(obj: Any, state: dict[str, Any]) -> None:
    object.__getattribute__(obj, "__dict__").update(state)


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
