"""PyTorch's objects. Its own pickling copies each storage, splits views, and drops gradients and hooks."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from .problems import Unsaveable
from .references import set_attributes

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_NO_GRAPH = (
    "This tensor was computed before the notebook was paused, and its autograd graph was not kept. "
    "Run the forward pass again, and then call backward()."
)


def _reduce_tensor(pickler: Any, obj: Any) -> Any:
    torch, kind = sys.modules["torch"], type(obj)
    usual = kind.__reduce_ex__ in (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
    if not usual or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return NotImplemented
    if obj.layout != torch.strided or obj.is_quantized or obj.is_nested or obj.is_meta:
        build, args = obj.detach().__reduce_ex__(pickler.proto)[:2]
    else:
        storage = obj.untyped_storage()
        storage = pickler.storages.setdefault(storage._cdata, storage)  # older versions make a new wrapper
        geometry = obj.storage_offset(), tuple(obj.shape), obj.stride()
        build, args = _strided, (storage, obj.dtype, *geometry, obj.is_conj(), obj.is_neg())
    made_by = None if obj.grad_fn is None else type(obj.grad_fn).__name__
    if made_by and _can_run_backward(obj.grad_fn, pickler.live_nodes):
        # Predictions made without no_grad() are everywhere, and seldom used for a backward pass.
        if obj.numel() == 1:
            pickler.lose_part("grad_fn", "an autograd graph that backward() can still use")
        else:
            pickler.without_graph.append(pickler.name)
    state = {
        "attributes": dict(vars(obj)),
        "grad": obj.grad if obj.is_leaf or obj.retains_grad else None,
        "retains_grad": obj.retains_grad,
        "hooks": {name: getattr(obj, name) for name in _HOOKS if getattr(obj, name, None) is not None},
    }
    return _tensor, (kind, build, args, obj.requires_grad, made_by), state, None, None, _set_tensor_state


def _can_run_backward(last: Any, live: set[Any]) -> bool:
    """False once a backward pass has freed any part of the graph."""
    waiting, seen = [last], {last}
    while waiting:
        node = waiting.pop()
        if getattr(node, "was_paused", False):
            return False
        for name in _saved_names(node.__class__):
            try:
                saved = getattr(node, "_raw" + name)
                # Unpacking through a hook could run the user's code, as checkpointing does.
                if not any(getattr(one, "unpack_hook", None) for one in _each(saved)):
                    getattr(node, name if name != "_saved_tensors" else "saved_tensors")
            except RuntimeError:
                return False
        following = {after for after, _ in node.next_functions if after is not None} - seen - live
        seen |= following
        waiting += following
    live |= seen
    return True


def _each(saved: Any) -> Any:
    return saved if isinstance(saved, tuple) else (saved,)


@functools.lru_cache(maxsize=None)
def _saved_names(kind: type) -> list[str]:
    return [name[len("_raw") :] for name in dir(kind) if name.startswith("_raw_saved_")]


def _strided(storage: Any, dtype: Any, offset: int, shape: Any, stride: Any, conj: bool, neg: bool) -> Any:
    torch = sys.modules["torch"]
    result = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)
    result = result.conj() if conj else result
    return torch._neg_view(result) if neg else result


def _tensor(kind: Any, build: Any, args: Any, requires_grad: bool, made_by: str | None) -> Any:
    torch, result = sys.modules["torch"], build(*args)
    if made_by:
        with torch.enable_grad():
            result = _dead_end(made_by).apply(torch.empty(0, requires_grad=True), [result.detach()])
            return result if type(result) is kind else result.as_subclass(kind)
    if type(result) is kind:
        return result.requires_grad_() if requires_grad else result
    return torch.Tensor._make_subclass(kind, result, requires_grad)


@functools.lru_cache(maxsize=None)
def _dead_end(name: str) -> Any:
    """A step that prints as the original did. A detached tensor would let backward() miss its gradients."""

    def backward(context: Any, gradient: Any) -> None:
        raise RuntimeError(_NO_GRAPH)

    methods = {"forward": staticmethod(lambda context, _, held: held[0]), "backward": staticmethod(backward)}
    function: Any = type("Paused", (sys.modules["torch"].autograd.Function,), methods)
    function._backward_cls.__name__ = name
    function._backward_cls.was_paused = True
    return function


def _set_tensor_state(obj: Any, state: dict[str, Any]) -> None:
    vars(obj).update(state["attributes"])
    if state["retains_grad"]:
        obj.retain_grad()
    if state["grad"] is not None:
        obj.grad = state["grad"]
    for name, hooks in state["hooks"].items():
        setattr(obj, name, hooks)


def _reduce_storage(pickler: Any, obj: Any) -> Any:
    device = str(obj.device)
    if obj.device.type not in ("cpu", "cuda"):
        raise Unsaveable(f"a tensor on the device {device}")
    if obj.device.type == "cuda":
        if device not in pickler.devices:
            sys.modules["torch"].cuda.synchronize(obj.device)  # other streams may still be writing
        pickler.devices.add(device)
    region = pickler.memory.claim(obj, obj.data_ptr(), obj.nbytes(), device)
    return _storage, (pickler.memory, region, obj.nbytes(), device)


def _storage(memory: Any, region: int, size: int, device: str) -> Any:
    torch = importlib.import_module("torch")
    if shared := memory.shared(region):
        return torch.from_numpy(shared[0][shared[1] : shared[1] + size]).untyped_storage()
    storage = torch.empty(size, dtype=torch.uint8, device=memory.devices.place(device)).untyped_storage()
    memory.fill_storage(region, storage)
    return memory.devices.built(storage, device)


def _reduce_device(pickler: Any, obj: Any) -> Any:
    if obj.type == "cuda":
        pickler.devices.add(str(obj))
    return _device, (pickler.memory, str(obj))


def _device(memory: Any, name: str) -> Any:
    return memory.devices.built(importlib.import_module("torch").device(memory.devices.place(name)), name)


def _reduce_generator(pickler: Any, obj: Any) -> Any:
    return _generator, (obj.device, obj.device.type, obj.get_state())


def _generator(device: Any, kind: str, state: Any) -> Any:
    if device.type != kind:
        raise ValueError("a GPU's random generator cannot continue on the CPU")
    return sys.modules["torch"].Generator(device).set_state(state)


def _reduce_optimizer(pickler: Any, obj: Any) -> Any:
    """Its own state leaves out hooks, a subclass's attributes, and what a scheduler has added."""
    if type(obj).__getstate__ is not sys.modules["torch"].optim.Optimizer.__getstate__:
        return NotImplemented
    return _optimizer, (type(obj),), dict(vars(obj))


def _optimizer(kind: Any) -> Any:
    obj = kind.__new__(kind)
    if hasattr(obj, "_patch_step_function"):
        obj._patch_step_function()  # before a scheduler's wrapper looks up step()
    return obj


def _reduce_loader(pickler: Any, obj: Any) -> Any:
    if getattr(obj, "_iterator", None) is None:
        return NotImplemented
    pickler.lose_part("workers", "persistent workers, which start again with other random numbers")
    return object.__new__, (type(obj),), {**vars(obj), "_iterator": None}


def _reduce_module(pickler: Any, obj: Any) -> Any:
    """A parametrized module refuses pickling, because its class is made on the fly. That is no bar here."""
    if "parametrizations" not in vars(obj).get("_modules", ()):
        return NotImplemented
    return object.__new__, (type(obj),), dict(vars(obj))


def _reduce_hook_handle(pickler: Any, obj: Any) -> Any:
    """Its own state does not load once its module is gone."""
    return object.__new__, (type(obj),), dict(vars(obj)), None, None, set_attributes


def _refuse_iterator(pickler: Any, obj: Any) -> Any:
    raise Unsaveable("a DataLoader's iterator")


REDUCERS = {
    "torch.Tensor": _reduce_tensor,
    "torch.UntypedStorage": _reduce_storage,
    "torch.device": _reduce_device,
    "torch.Generator": _reduce_generator,
    "torch.Module": _reduce_module,
    "torch.RemovableHandle": _reduce_hook_handle,
    "torch.Optimizer": _reduce_optimizer,
    "torch.DataLoader": _reduce_loader,
    "torch._BaseDataLoaderIter": _refuse_iterator,
}
