"""Run each notebook in tests/corpus straight through, and again in a new kernel after every cell."""

import argparse
import builtins
import keyword
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gpuspawner_kernel import calls
from tests.support.kernels import Kernel

CORPUS = Path(__file__).parent.parent / "tests/corpus"
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}

# A last cell for every notebook, which compares what the notebook did not print.
_SUMMARY = """
def _summary(value):
    import hashlib
    if hasattr(value, "state_dict") and not isinstance(value, type):
        value = value.state_dict()
    if isinstance(value, dict):
        return [_summary(one) for one in value.values()]
    if isinstance(value, (list, tuple)):
        return [_summary(one) for one in value]
    for method in ("to_csv", "tolist"):
        if hasattr(type(value), method):
            return hashlib.md5(repr(getattr(value, method)()).encode()).hexdigest()
    return value if isinstance(value, (int, float, str)) else type(value).__name__
for _name, _value in sorted(globals().items()):
    if not _name.startswith("_") and _name not in ("In", "Out"):
        print(_name, _summary(_value))
"""


@dataclass
class Result:
    named: dict[str, str] = field(default_factory=dict)  # why, by name
    silent: list[str] = field(default_factory=list)
    pauses: int = 0

    @property
    def verdict(self) -> str:
        return "DIFFERS" if self.silent else "named" if self.named else "whole"


def cells_of(name: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?m)^# %%\n", (CORPUS / f"{name}.py").read_text())[1:]]


def compare(cells: list[str], source: Callable[[str, dict], str] = calls.source) -> Result:
    """A loss excuses only the cells that use its name, or a name that such a cell has used."""
    result, excused = Result(), set[str]()
    with tempfile.TemporaryDirectory(prefix="corpus-") as scratch:
        work, state = Path(scratch, "work"), Path(scratch, "state")
        work.mkdir()
        with Kernel(work, ENVIRONMENT) as kernel:
            expected = [_shown(kernel, cell) for cell in cells]
            expected_summary = _summary(kernel)
        # A notebook may end with an error on purpose; one that fails earlier would test little.
        if failed := [outputs for _, outputs in expected[:-1] if "error" in dict(outputs)]:
            raise RuntimeError(f"the notebook fails without any pause: {failed[0]}")
        shutil.rmtree(work)
        work.mkdir()

        kernel = Kernel(work, ENVIRONMENT, source=source)
        try:
            for number, cell in enumerate(cells):
                shown = _shown(kernel, cell)
                if excused & (words := _words(cell)):
                    excused |= words
                elif shown != expected[number]:
                    result.silent.append(f"cell {number + 1}: {_difference(expected[number], shown)}")
                saved = kernel.save(state)
                kernel.close()
                kernel = Kernel(work, ENVIRONMENT, source=source)
                restored = kernel.restore(state)
                shutil.rmtree(state)
                if problem := saved["problem"] or restored["problem"]:
                    raise RuntimeError(f"after cell {number + 1}: {problem}")
                result.pauses += 1
                named = {loss["name"]: loss["why"] for loss in saved["losses"] + restored["losses"]}
                for note in restored["notes"]:
                    why, _, names = note.rstrip(".").rpartition(": ")
                    # Other notes excuse nothing.
                    if "another order" in why:
                        named.update(dict.fromkeys(names.split(", "), "a set in another order"))
                result.named.update(named)
                excused |= {re.split(r"\W", name)[0] for name in named}
            summary = _summary(kernel)
        finally:
            kernel.close()
    for name in sorted({*expected_summary, *summary} - excused):
        if expected_summary.get(name) != summary.get(name):
            result.silent.append(f"{name}: {_difference(expected_summary.get(name), summary.get(name))}")
    return result


def _words(cell: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", cell)) - {*dir(builtins), *keyword.kwlist}


def _shown(kernel: Kernel, cell: str) -> tuple[int, list[tuple[str, str]]]:
    """Without addresses and the names of cells' files, or stderr, where once-only warnings come again."""
    outputs = kernel.outputs(cell)
    printed = ("stdout", "".join(text for kind, text in outputs if kind == "stdout"))
    varying = r"0x[0-9a-f]{6,}|ipykernel_\d+/\d+"
    compared = [printed, *(output for output in outputs if output[0] not in ("stdout", "stderr"))]
    return kernel.execution_count, [(kind, re.sub(varying, "", str(text))) for kind, text in compared]


def _summary(kernel: Kernel) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in kernel.run(_SUMMARY + "pass").splitlines())


def _difference(expected: object, found: object) -> str:
    before, after = repr(expected), repr(found)
    same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), 0)
    start = max(0, same - 60)
    return f"expected {before[start : start + 240]}, got {after[start : start + 240]}"


def forgetting_random_states(action: str, request: dict) -> str:
    """A planted bug, which the comparison must find."""
    return calls.source(action, request) + ("; __import__('random').seed()" if action == "restore" else "")


def main() -> None:
    names = sorted(path.stem for path in CORPUS.glob("*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="of notebooks' names; by default all")
    parser.add_argument("--planted-bug", action="store_true", help="lose Python's random state; must fail")
    options = parser.parse_args()
    if not (chosen := [name for name in names if name.startswith(tuple(options.prefixes) or "")]):
        parser.error(f"no such notebook; choose from {', '.join(names)}")
    verdicts, pauses = [], 0
    for name in chosen:
        try:
            result = compare(
                cells_of(name), forgetting_random_states if options.planted_bug else calls.source
            )
        except RuntimeError as error:
            result = Result(silent=[str(error)])
        verdicts.append(result.verdict)
        pauses += result.pauses
        details = [*(f"{name}: {why}" for name, why in result.named.items()), *result.silent]
        print(f"{result.verdict:8}{name}", *details, sep="\n          ", flush=True)
    whole, named, silent = map(verdicts.count, ("whole", "named", "DIFFERS"))
    print(f"{len(chosen)} notebooks, {pauses} pauses: {whole} whole ({whole / len(chosen):.0%}), ", end="")
    print(f"{named} with a named loss, {silent} differing in silence")
    sys.exit(bool(silent))


if __name__ == "__main__":
    main()
