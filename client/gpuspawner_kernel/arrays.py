"""NumPy arrays and pandas' blocks, without copies, and with views that are still views."""

from __future__ import annotations

import array
import importlib
import mmap
import os
import sys
from typing import Any

from .problems import Unsaveable
from .references import set_attributes


def _reduce_array(pickler: Any, obj: Any) -> Any:
    numpy, kind = sys.modules["numpy"], type(obj)
    if kind.__name__ == "MaskedConstant" or (kind is numpy.ndarray and not obj.size):
        return NotImplemented
    plain = _plain(obj)
    root, lender = _root(obj)
    layout = (kind, plain.shape, plain.dtype, plain.strides, obj.flags.writeable)
    state = dict(getattr(obj, "__dict__", {}))
    if isinstance(lender, mmap.mmap):
        state.pop("_mmap", None)
    if plain.dtype.hasobject:
        if root is obj:
            return NotImplemented
        if plain.dtype != root.dtype or plain.dtype.kind == "T" or not root.flags.forc:
            raise Unsaveable("a view of an array of objects that cannot be tied to it again")
        how: Any = _object_view, (root, _address(obj) - _address(root), *layout)
    elif root is not obj and not root.dtype.hasobject and _flat(root) is not None:
        how = _view, (root, _address(obj) - _address(root), *layout)
    elif isinstance(lender, mmap.mmap) and getattr(obj, "filename", None):
        return _reduce_memmap(pickler, obj)
    elif isinstance(lender, mmap.mmap) and obj.flags.writeable:
        raise Unsaveable("an array in mapped memory")
    elif isinstance(lender, (bytearray, array.array)):
        how = _view, (lender, _address(obj) - _address(numpy.frombuffer(lender, "u1")), *layout)
    else:
        steps = [(length - 1) * stride for length, stride in zip(plain.shape, plain.strides)]
        low = sum(step for step in steps if step < 0) if plain.size else 0
        size = sum(map(abs, steps)) + plain.itemsize if plain.size else 0
        region = pickler.memory.claim(obj, _address(obj) + low, size, text=plain.dtype.kind in "SUV")
        how = _array, (pickler.memory, region, size, -low, _flat(obj) is not None, *layout)
    return (*how, state, None, None, set_attributes) if state else how


def _reduce_memmap(pickler: Any, obj: Any) -> Any:
    path = os.fspath(obj.filename)
    if obj.mode == "c":
        raise Unsaveable("a copy-on-write map of a file")
    if not os.path.exists(path):
        raise Unsaveable("a map of a file that has been deleted")
    if pickler.writing and obj.mode != "r":
        obj.flush()
    pickler.paths.add(path)
    mode = "r" if obj.mode == "r" else "r+"  # "w+" would empty the file
    return _memmap, (path, os.path.getsize(path), obj.dtype, mode, obj.offset, obj.shape, obj.flags.fnc)


def _plain(obj: Any) -> Any:
    ndarray = sys.modules["numpy"].ndarray
    return obj if type(obj) is ndarray else ndarray.view(obj, ndarray)


def _address(obj: Any) -> int:
    return _plain(obj).__array_interface__["data"][0]


def _root(obj: Any) -> tuple[Any, Any]:
    """The last array in the chain of bases, and whatever else lends that its memory."""
    root, base = obj, obj.base
    while True:
        if isinstance(base, sys.modules["numpy"].ndarray):
            root, base = base, base.base
        elif isinstance(base, memoryview):
            base = base.obj
        elif type(base).__name__ == "DummyArray":  # from as_strided
            base = base.base
        else:
            return root, base


def _flat(obj: Any) -> Any:
    """A view in the order of memory, or None if that has gaps."""
    plain = _plain(obj)
    if not plain.flags.c_contiguous:
        plain = plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))
    return plain.reshape(-1) if plain.flags.c_contiguous else None


def _array(memory: Any, region: int, size: int, offset: int, dense: bool, *layout: Any) -> Any:
    numpy = importlib.import_module("numpy")
    kind, shape, dtype, strides, writeable = layout
    if shared := memory.shared(region):
        return _view(shared[0], shared[1] + offset, *layout)
    if not dense:
        base = numpy.empty(size, "u1")
        memory.fill(region, _address(base))
        return _view(base, offset, *layout)
    result = numpy.ndarray.__new__(kind, shape, dtype, strides=strides if size and shape else None)
    memory.fill(region, _address(result))
    result.flags.writeable = writeable
    return result


def _view(base: Any, offset: int, kind: Any, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    ndarray = importlib.import_module("numpy").ndarray
    is_array = isinstance(base, ndarray)
    locked = is_array and writeable and not base.flags.writeable  # after the view was taken
    if locked:
        base.flags.writeable = True
    if 0 in shape:
        result = ndarray.__new__(kind, shape, dtype)
    else:
        result = ndarray.__new__(
            kind, shape, dtype, _flat(base) if is_array else base, offset, strides or None
        )
    if locked:
        base.flags.writeable = False
    if not writeable:
        result.flags.writeable = False
    if hasattr(base, "_mmap") and hasattr(result, "_mmap"):
        result._mmap = base._mmap
    return result


def _object_view(
    base: Any, offset: int, kind: Any, shape: Any, dtype: Any, strides: Any, writeable: bool
) -> Any:
    if offset >= base.nbytes > 0 or not base.size:
        raise ValueError("an array of objects holds a view of itself")
    as_strided = importlib.import_module("numpy.lib.stride_tricks").as_strided
    result = as_strided(_flat(base)[offset // dtype.itemsize :], shape, strides, writeable=writeable)
    return result if type(result) is kind else result.view(kind)


def _memmap(path: str, size: int, dtype: Any, mode: str, offset: int, shape: Any, fortran: bool) -> Any:
    if os.path.getsize(path) != size:
        raise ValueError(f"{path} has changed its size")
    return importlib.import_module("numpy").memmap(path, dtype, mode, offset, shape, "F" if fortran else "C")


# Under copy-on-write, frames that share memory know of each other through one BlockValuesRefs, which pandas
# does not pickle. With the memory shared and without that, a write to one frame would change the others.
def _reduce_sharer(pickler: Any, obj: Any) -> Any:
    attribute = "refs" if hasattr(type(obj), "refs") else "_references"
    refs = obj.refs if attribute == "refs" else getattr(obj, "__dict__", {}).get(attribute)
    how = obj.__reduce_ex__(pickler.proto)
    if refs is None or any(how[2:]):
        return how
    return _sharer, (how[0], how[1], attribute, refs)


def _sharer(build: Any, args: Any, attribute: str, refs: Any) -> Any:
    obj = build(*args)
    setattr(obj, attribute, refs)
    (refs.add_reference if attribute == "refs" else refs.add_index_reference)(obj)
    return obj


def _reduce_frame(pickler: Any, obj: Any) -> Any:
    """Its own state leaves out attributes such as the one that `df.name = "train"` sets."""
    added = {
        name: value for name, value in vars(obj).items() if name[0] != "_" and not hasattr(type(obj), name)
    }
    how: Any = obj.__reduce_ex__(pickler.proto) if added else ()
    return (*how[:2], {**added, **how[2]}) if how[2:] and type(how[2]) is dict else NotImplemented


REDUCERS = {
    "pandas.NDFrame": _reduce_frame,
    "numpy.ndarray": _reduce_array,
    "pandas.Block": _reduce_sharer,
    "pandas.SingleBlockManager": lambda pickler, obj: (type(obj), (obj.blocks[0], obj.axes[0])),
    "pandas.Index": _reduce_sharer,
    "pandas.BlockValuesRefs": lambda pickler, obj: (type(obj), ()),
}
