"""Every reason has a sentence, and is made with the parameters that its sentence names."""

import ast
from fractions import Fraction
from pathlib import Path
from string import Formatter

import pytest

import gpuspawner
from gpuspawner.messages.for_admins import for_admin
from gpuspawner.messages.reasons import advice, fact, sentence
from gpuspawner.messages.templates import TEMPLATES
from gpuspawner.model.pausing import Loss
from gpuspawner.model.policy.schema import GpuMatch
from gpuspawner.model.reasons import CODES, LABELS, Reason

ATTACHED = Reason("home_attached", holder=("server", ""), node="n1")
# By style, where any text will not do.
SAMPLES = {
    **dict.fromkeys(
        ["cards", "number", "duration", "recovery", "s", "have", "with_gpus", "moment", "iso"], 2
    ),
    **dict.fromkeys(["advice", "obstacle", "scope"], ATTACHED),
    **dict.fromkeys(["holder", "release"], ("job", "abc")),
    "version": (12, 8),
    "limit": (Fraction(1, 2), "T4"),
    "match": GpuMatch(),
    "place": "zone",
    "hours": 2,
    "instead": (None, ["a", "b"]),
    "losses": [Loss(name="rows", kind="variable", why="a generator")],
    "quota": [("cpu", 1, 2, 3)],
}


def fields(code):
    parts = Formatter().parse(TEMPLATES[code])
    return [(name, style) for _, name, style, _ in parts if name not in (None, "kind", "waits")]


def calls():
    """Each code that the source makes a reason with, and the names of the parameters that it gives."""
    for path in Path(gpuspawner.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "Reason":
                code = call.args[0]
                for choice in [code.body, code.orelse] if isinstance(code, ast.IfExp) else [code]:
                    if isinstance(choice, ast.Constant):
                        yield choice.value, frozenset({word.arg for word in call.keywords} - {"personal"})


def test_the_source_makes_every_code_with_just_the_parameters_of_its_sentence():
    assert TEMPLATES.keys() == CODES.keys()
    assert set(calls()) == {(code, frozenset(name for name, _ in fields(code))) for code in CODES}


def test_every_code_has_one_sentence_with_a_fact_and_advice():
    for code in CODES:
        params = {name: "X" for name, _ in fields(code)}
        params |= {name: SAMPLES[style] for name, style in fields(code) if style in SAMPLES}
        why, what_next = sentence(Reason(code, **params)).split("; ")
        assert not why[0].islower() and what_next.endswith(".") and not what_next.endswith(".."), code
        assert "your administrator" not in for_admin(what_next), code


def test_the_labels_are_those_of_the_documented_metric():
    documented = "options access limit group budget none busy queue unknown home pod turn own"
    assert sorted(LABELS) == sorted(documented.split())


def test_a_users_own_text_is_never_taken_for_a_template_or_for_advice():
    reason = Reason("start_failed", error="{kind}", message="our server; {0}")
    assert fact(reason, "job") == "Your job could not be started ({kind}: our server; {0})."
    assert advice(reason) == "Tell your administrator."


@pytest.mark.parametrize(
    ("reason", "text"),
    [
        (
            Reason("gpus_in_use", gpu="T4", scope=ATTACHED),
            "Every T4 GPU that you can use (your default server has your home attached to node n1) is in "
            "use; choose another profile, or try again later.",
        ),
        (
            Reason("queue_full", cause=Reason("too_few_free", gpu=None, scope="limit", free=2)),
            "At most 2 suitable GPUs within your limit can be had on one node right now, and the queue is "
            "full; try again later.",
        ),
        (
            Reason("waits_for_home", cause=ATTACHED),
            "Your default server has your home attached to node n1, so the job waits for it to stop; "
            "stop it first.",
        ),
        (
            Reason("wait_never_ends", cause=Reason("server_has_gpus")),
            "Your server has the GPUs that this needs, so --wait would never end; leave out --wait and stop "
            "the server, and the job starts by itself.",
        ),
    ],
)
def test_a_reason_reads_as_part_of_another(reason, text):
    assert sentence(reason, "job") == text
