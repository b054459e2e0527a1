"""What libraries keep outside the namespace: options and random states."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import types
import warnings
from typing import Any, Callable, NamedTuple

from .modules import is_own


class Setting(NamedTuple):
    module: str  # it is saved only if this has been imported
    get: Callable[[Any, Any], Any]  # (module, shell)
    put: Callable[[Any, Any, Any], Any]  # (module, shell, value)


def _pair(module: str, getter: str, setter: str, keywords: bool = False) -> Setting:
    def put(library: Any, shell: Any, value: Any) -> Any:
        return getattr(library, setter)(**value) if keywords else getattr(library, setter)(value)

    return Setting(module, lambda library, shell: getattr(library, getter)(), put)


def _put_filters(module: Any, shell: Any, filters: list[Any]) -> None:
    module.resetwarnings()
    module.filters.extend(filters)


def _get_loggers(module: Any, shell: Any) -> Any:
    found = []
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if not isinstance(logger, logging.Logger) or logger.name.startswith(("IPKernelApp", "traitlets")):
            continue
        package = sys.modules.get(logger.name.partition(".")[0])
        if package is None or logger.name == "__main__" or is_own(package):
            handlers = logger.handlers[:]
        else:  # a library adds its own again when it is imported
            handlers = None
        if logger.level or handlers or logger.disabled or logger is logging.root:
            found.append((logger, logger.level, logger.propagate, logger.disabled, handlers, logger.filters))
    return logging.root.manager.disable, found


def _put_loggers(module: Any, shell: Any, value: Any) -> None:
    logging.disable(value[0])
    for logger, level, propagate, disabled, handlers, filters in value[1]:
        logger.setLevel(level)
        logger.propagate, logger.disabled, logger.filters = propagate, disabled, filters
        if handlers is not None:
            logger.handlers = handlers


def _get_hooks(module: Any, shell: Any) -> Any:
    def from_a_cell(function: Any) -> bool:
        function = getattr(function, "__func__", function)
        return type(function) is types.FunctionType and function.__globals__ is shell.user_ns

    magics = shell.magics_manager.magics
    return (
        [(one, kind, name) for kind in magics for name, one in magics[kind].items() if from_a_cell(one)],
        [(event, one) for event, many in shell.events.callbacks.items() for one in many if from_a_cell(one)],
    )


def _put_hooks(module: Any, shell: Any, value: Any) -> None:
    for magic in value[0]:
        shell.register_magic_function(*magic)
    for hook in value[1]:
        shell.events.register(*hook)


def _get_pandas(pandas: Any, shell: Any) -> dict[str, Any]:
    config = sys.modules["pandas._config.config"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecated options
        options = {
            name: (pandas.get_option(name), one.defval) for name, one in config._registered_options.items()
        }
    return {name: value for name, (value, default) in options.items() if value != default}


def _put_pandas(pandas: Any, shell: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        pandas.set_option(name, value)


def _get_rc(matplotlib: Any, shell: Any) -> dict[str, Any]:
    # Asking rcParams itself for the backend would choose one.
    return {name: value for name, value in dict.items(matplotlib.rcParams) if name != "backend"}


def _put_rc(matplotlib: Any, shell: Any, values: dict[str, Any]) -> None:
    dict.update(matplotlib.rcParams, {name: values[name] for name in values if name in matplotlib.rcParams})


def backend() -> tuple[str, bool] | None:
    """Matplotlib's, and whether pyplot has loaded it. Figures need it before they are loaded."""
    name = dict.get(getattr(sys.modules.get("matplotlib"), "rcParams", {}), "backend")
    loaded = getattr(sys.modules.get("matplotlib.pyplot"), "_backend_mod", None) is not None
    return (name, loaded) if isinstance(name, str) else None


def use_backend(name: str, loaded: bool) -> None:
    importlib.import_module("matplotlib").rcParams["backend"] = name
    if loaded:
        importlib.import_module("matplotlib.pyplot").switch_backend(name)


def _get_figures(helpers: Any, shell: Any) -> list[Any]:
    return [manager.canvas.figure for manager in helpers.Gcf.get_all_fig_managers()]


def _put_figures(helpers: Any, shell: Any, figures: list[Any]) -> None:
    for figure in figures:  # loading has opened them; the last is the current one
        helpers.Gcf.set_active(figure.canvas.manager)


def _get_torch(torch: Any, shell: Any) -> dict[str, Any]:
    # The usual number of threads depends on the pod, so only a chosen one is kept.
    chose_threads = any("set_num_threads" in cell for cell in shell.history_manager.input_hist_parsed)
    context = getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None)  # get_default_device() can initialise CUDA
    values = {
        "dtype": torch.get_default_dtype(),
        "device": getattr(getattr(context, "device_context", context), "device", None),
        "grad": torch.is_grad_enabled(),
        "anomaly": torch.is_anomaly_enabled(),
        "threads": torch.get_num_threads() if chose_threads else None,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
        "printing": dict(vars(torch._tensor_str.PRINT_OPTS)),
        "next_hook": torch.utils.hooks.RemovableHandle.next_id,  # or a new hook would replace an old one
        "precision": "highest",
    }
    with contextlib.suppress(RuntimeError):  # if it was set for each backend, by assignments that are saved
        values["precision"] = torch.get_float32_matmul_precision()
    return values


def _put_torch(torch: Any, shell: Any, values: dict[str, Any]) -> None:
    torch.set_default_dtype(values["dtype"])
    torch.set_grad_enabled(values["grad"])
    torch.set_anomaly_enabled(values["anomaly"])
    vars(torch._tensor_str.PRINT_OPTS).update(values["printing"])
    torch.utils.hooks.RemovableHandle.next_id = values["next_hook"]
    if values["device"] is not None:
        torch.set_default_device(values["device"])
    if values["threads"]:
        torch.set_num_threads(values["threads"])
    if values["deterministic"]:
        torch.use_deterministic_algorithms(True, warn_only=values["warn_only"])
    if values["precision"] != "highest":
        torch.set_float32_matmul_precision(values["precision"])


def _get_torch_random(torch: Any, shell: Any) -> Any:
    if not torch.cuda.is_initialized():
        return torch.get_rng_state(), [], 0
    return torch.get_rng_state(), torch.cuda.get_rng_state_all(), torch.cuda.current_device()


def _put_torch_random(torch: Any, shell: Any, value: Any) -> None:
    cpu, gpus, current = value
    torch.set_rng_state(cpu)
    # Until CUDA is initialised this only waits, as the GPU's half of torch.manual_seed() did.
    torch.cuda.manual_seed_all(torch.initial_seed())
    if gpus and (count := torch.cuda.device_count()):
        torch.cuda.init()  # or the seed, which is applied last, would replace the states
        torch.cuda.set_device(current % count)
        torch.cuda.set_rng_state_all(gpus[:count])


def _output_registry(module: Any) -> dict[str, Any]:
    """A model's constructor fills this in. Without it, output_hidden_states=True gives None."""
    return getattr(module, "_CAN_RECORD_REGISTRY", {})


# In the order in which they are put back. Random states are last, as anything else might draw from them.
SETTINGS = {
    "the recursion limit": _pair("sys", "getrecursionlimit", "setrecursionlimit"),
    "the decimal context": _pair("decimal", "getcontext", "setcontext"),
    "the loggers": Setting("logging", _get_loggers, _put_loggers),
    "the notebook's magics and hooks": Setting("IPython", _get_hooks, _put_hooks),
    "imports from __future__": Setting(
        "IPython",
        lambda module, shell: shell.compile.flags,
        lambda module, shell, flags: setattr(shell.compile, "flags", flags),
    ),
    "NumPy's print options": _pair("numpy", "get_printoptions", "set_printoptions", keywords=True),
    "NumPy's error handling": _pair("numpy", "geterr", "seterr", keywords=True),
    "pandas' options": Setting("pandas", _get_pandas, _put_pandas),
    "scikit-learn's configuration": _pair("sklearn", "get_config", "set_config", keywords=True),
    "Matplotlib's rcParams": Setting("matplotlib", _get_rc, _put_rc),
    "Matplotlib's open figures": Setting("matplotlib._pylab_helpers", _get_figures, _put_figures),
    "PyTorch's settings": Setting("torch", _get_torch, _put_torch),
    "what Transformers' models can record": Setting(
        "transformers.modeling_utils",
        lambda module, shell: dict(dict.items(_output_registry(module))),
        lambda module, shell, value: dict.update(_output_registry(module), value),
    ),
    "the warning filters": Setting("warnings", lambda module, shell: module.filters[:], _put_filters),
    "Python's random state": _pair("random", "getstate", "setstate"),
    "NumPy's random state": _pair("numpy.random", "get_state", "set_state"),
    "PyTorch's random state": Setting("torch", _get_torch_random, _put_torch_random),
}
