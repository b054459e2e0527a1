"""The values that a state is made of, in the order in which they are loaded."""

from __future__ import annotations

import contextlib
import re
import sys
import types
from typing import Any, Iterator, NamedTuple

from . import hub_token, modules
from .cells import Facts
from .problems import describe, loss
from .references import Globals
from .settings import SETTINGS

_OF_IPYTHON = re.compile(r"In|Out|get_ipython|exit|quit|open|_[iod]h|_i{1,3}|_i?\d+|_{1,3}")
_OF_THE_MODULE = re.compile(r"__(name|doc|package|loader|spec|builtins?|session|warningregistry)__")
_EARLY = (types.ModuleType, types.FunctionType, type, str, int, float, type(None))
UNDERSCORES = ("_", "__", "___")


class Entry(NamedTuple):
    # variable; startup, for one that IPython's start-up files made; output; underscore; history;
    # module, for a variable in the user's own file; assignment; or setting.
    kind: str
    name: str
    value: Any


# The new kernel makes these itself, or their loss is named elsewhere.
QUIET = ("startup", "underscore")


def collect(shell: Any, facts: Facts, losses: list[dict[str, str]]) -> list[Entry]:
    hidden, history = shell.user_ns_hidden, shell.history_manager
    entries = []
    for name, value in list(shell.user_ns.items()):
        if not isinstance(name, str) or _OF_THE_MODULE.fullmatch(name):
            continue
        if name not in hidden or hidden[name] is not value:
            entries.append(Entry("variable", name, value))
        elif not _OF_IPYTHON.fullmatch(name):
            entries.append(Entry("startup", name, value))
    # An object's __setstate__ or __hash__ may use these while it is being loaded.
    entries.sort(key=lambda entry: not issubclass(type(entry.value), _EARLY))

    entries += [Entry("output", f"Out[{number}]", value) for number, value in history.output_hist.items()]
    entries += [Entry("underscore", name, getattr(shell.displayhook, name)) for name in UNDERSCORES]
    inputs = [
        list(map(hub_token.hide, cells)) for cells in (history.input_hist_parsed, history.input_hist_raw)
    ]
    entries.append(Entry("history", "In", inputs))
    entries += [Entry("module", name, value) for name, value in modules.own_variables()]
    in_libraries = [*modules.patches(shell), *modules.assignments(shell, facts, Globals().holds)]
    assigned = [*in_libraries, *_attribute_dicts(entries)]
    entries += [Entry("assignment", name, value) for name, value in dict(assigned).items()]
    for name, setting in SETTINGS.items():
        if module := sys.modules.get(setting.module):
            try:
                entries.append(Entry("setting", name, setting.get(module, shell)))
            except Exception as error:
                losses.append(loss(name, f"it could not be read ({describe(error)})"))
    return entries


def _attribute_dicts(entries: list[Entry]) -> Iterator[tuple[str, Any]]:
    """After `options = vars(args)` the two are tied, but pickle gives each object a new __dict__."""
    variables = [entry for entry in entries if entry.kind == "variable"]
    dicts = {id(entry.value) for entry in variables if type(entry.value) is dict}
    for _, name, value in variables if dicts else ():
        if type(value).__dictoffset__ and not issubclass(type(value), (type, types.ModuleType)):
            with contextlib.suppress(AttributeError):
                if id(attributes := object.__getattribute__(value, "__dict__")) in dicts:
                    yield f"vars({name})", (value, ["__dict__"], attributes)
