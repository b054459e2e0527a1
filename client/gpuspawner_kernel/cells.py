"""What the cells' source shows that the namespace does not."""

from __future__ import annotations

import ast
import functools
import warnings
from typing import Any, NamedTuple

# Magics that only change a setting, and so can be run again.
_SETTING_MAGICS = {
    "load_ext",
    "reload_ext",
    "autoreload",
    "aimport",
    "matplotlib",
    "config",
    "precision",
    "xmode",
}


class Facts(NamedTuple):
    imports: list[str]
    assigned: list[str]  # dotted names, such as torch.backends.cudnn.benchmark
    magics: list[tuple[str, str]]
    strings: list[str]


def read(shell: Any) -> Facts:
    facts = Facts([], [], [], [])
    for source in shell.history_manager.input_hist_parsed:
        for whole, part in zip(facts, _read_cell(source)):
            whole.extend(part)  # type: ignore[attr-defined]
    return facts


@functools.lru_cache(maxsize=4096)
def _read_cell(source: str) -> Facts:
    facts = Facts([], [], [], [])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return facts
    for node in nodes:
        if isinstance(node, ast.Import):
            facts.imports.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            facts.imports.extend([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            facts.assigned.append(_dotted(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            facts.strings.append(node.value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            args: Any = [arg.value for arg in node.args if isinstance(arg, ast.Constant)]
            if node.func.attr == "run_line_magic" and len(args) == 2 and args[0] in _SETTING_MAGICS:
                facts.magics.append((args[0], args[1]))
            elif node.func.attr == "run_cell_magic" and len(args) == 3:  # such as %%time
                for whole, part in zip(facts, _read_cell(args[2])):
                    whole.extend(part)  # type: ignore[attr-defined]
    return facts


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
