"""Restores a saved state into a new kernel."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import re
import warnings
from typing import Any

from . import blocks, loading, manifest, modules, process, settings, survey
from .devices import Devices
from .entries import QUIET, UNDERSCORES, Entry
from .problems import describe, loss

_BOUND = ("variable", "startup")


def restore(shell: Any, folder: str) -> dict[str, Any]:
    folder = os.path.abspath(folder)
    saved = manifest.read(folder)
    losses: list[dict[str, str]] = []
    with process.undone_on_failure(shell.user_ns), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        process.apply(saved["process"], losses)
        with modules.findable(saved["modules"]):
            _prepare(shell, saved, losses)
        edited = modules.edited(saved["modules"])
        devices = Devices(saved["devices"])
        entries, moved = _load(shell, folder, saved, devices, losses)
    for name in saved["left_out"]:
        shell.user_ns.pop(name, None)
    _put_back(shell, entries, edited if modules.autoreloads(shell) else [], losses)
    shell.execution_count = saved["execution_count"]
    variables = {entry.name: entry.value for entry in entries if entry.kind == "variable"}
    return {
        "names": sorted(variables),
        "losses": losses,
        "moved_to_cpu": sorted(moved),
        "notes": [
            *modules.notes(saved["modules"], edited),
            *devices.notes(),
            *_notes(saved, variables, devices),
        ],
        "keep": bool(losses),
    }


def _prepare(shell: Any, saved: dict[str, Any], losses: list[dict[str, str]]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        for name, line in saved["magics"]:
            try:
                shell.run_line_magic(name, line)
            except Exception as error:
                if "_ext" in name:  # the others may have failed the first time too
                    losses.append(_failed(f"%{name} {line}", describe(error)))
    modules.import_again(saved["modules"])
    if saved["backend"]:
        try:
            settings.use_backend(*saved["backend"])
        except Exception as error:
            losses.append(_failed("Matplotlib's backend", describe(error)))


def _failed(name: str, why: str) -> dict[str, str]:
    return loss(name, f"it did not load ({why})")


def _load(
    shell: Any, folder: str, saved: dict[str, Any], devices: Devices, losses: list[dict[str, str]]
) -> tuple[list[Entry], list[str]]:
    """Binds each variable as it is loaded, as the next one's code may use it."""
    namespace = shell.user_ns
    with contextlib.ExitStack() as stack:
        objects, memory = (
            stack.enter_context(open(os.path.join(folder, name), "rb"))
            for name in (manifest.OBJECTS, manifest.BLOCKS)
        )

        def begin(unpickler: Any) -> Any:
            objects.seek(0)
            unpickler.fixtures = loading.fixtures(shell, blocks.Reader(saved["memory"], memory, devices))
            unpickler.load()
            return unpickler

        def load_quickly() -> list[Entry]:
            unpickler, entries = begin(loading.Fast(objects)), []
            for kind, name in saved["entries"]:
                entries.append(Entry(kind, name, unpickler.load()))
                if kind in _BOUND:
                    namespace[name] = entries[-1].value
            return entries

        if "cpu" not in devices.changes.values():  # else tracing finds the variables that have moved
            with contextlib.suppress(Exception, SystemExit), process.undone_on_failure(namespace):
                return load_quickly(), []
            gc.collect()  # so that the first attempt's arrays are not a second copy

        tracing, entries, moved = begin(loading.Tracing(objects, devices.on_cpu)), [], []
        for kind, name in saved["entries"]:
            value = tracing.load()
            if why := tracing.failed.get(id(value)):
                if kind not in QUIET:
                    losses.append(_failed(name, why))
                if kind == "variable":
                    namespace.pop(name, None)
                continue
            entries.append(Entry(kind, name, value))
            if kind in _BOUND:
                namespace[name] = value
            if kind == "variable" and id(value) in tracing.moved:
                moved.append(name)
        return entries, moved


def _put_back(shell: Any, entries: list[Entry], reloaded: list[str], losses: list[dict[str, str]]) -> None:
    variables = {entry.name for entry in entries if entry.kind == "variable"}
    for name in set(UNDERSCORES) - variables:
        shell.user_ns.pop(name, None)

    def bind_hidden(name: str, value: Any) -> None:
        if name not in variables:
            shell.push({name: value}, interactive=False)

    for kind, name, value in entries:
        try:
            if kind == "startup":
                bind_hidden(name, value)
            elif kind == "output":
                number = int(name[len("Out[") : -1])
                shell.history_manager.output_hist[number] = value
                bind_hidden(f"_{number}", value)
            elif kind == "underscore":
                setattr(shell.displayhook, name, value)
                bind_hidden(name, value)
            elif kind == "history":
                for short, source in _put_inputs(shell.history_manager, *value).items():
                    bind_hidden(short, source)
            elif kind == "module":
                if value[0].__name__ not in reloaded:
                    with contextlib.suppress(AttributeError):  # its class has been edited away
                        modules.assign(*value)
            elif kind == "assignment":
                modules.assign(*value)
            elif kind == "setting":
                setting = settings.SETTINGS[name]
                setting.put(importlib.import_module(setting.module), shell, value)
        except Exception as error:
            losses.append(_failed(name, describe(error)))


def _put_inputs(history: Any, parsed: list[str], raw: list[str]) -> dict[str, str]:
    """Gives the names that IPython has for them."""
    history.input_hist_parsed[:], history.input_hist_raw[:] = parsed, raw
    history._iii, history._ii, history._i, history._i00 = ["", "", "", "", *raw][-4:]
    numbered = {f"_i{number}": source for number, source in enumerate(raw) if number}
    return {**numbered, "_i": history._i, "_ii": history._ii, "_iii": history._iii}


def _notes(saved: dict[str, Any], variables: dict[str, Any], devices: Devices) -> list[str]:
    stale = [
        name
        for name, value in variables.items()
        if devices.changes and type(value) is str and re.fullmatch(r"cuda(:\d+)?", value)
        if not devices.gpus or value in devices.changes
    ]
    reordered = [
        name
        for name, order in saved["set_orders"].items()
        if name in variables and survey.set_order(variables[name]) != order
    ]
    sentences = [
        ("These strings still name a GPU that this server does not have: {}.", stale),
        ("These sets have the same members, in another order: {}.", reordered),
        (
            "These have their values, but need a new forward pass before backward(): {}.",
            [name for name in saved["without_graph"] if name in variables],
        ),
    ]
    return [sentence.format(", ".join(names)) for sentence, names in sentences if names]
