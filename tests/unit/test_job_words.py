"""How commands and durations are read and shown."""

import shlex

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.model.jobs.typed import words_of
from gpuspawner.model.times import duration_text, estimated_text, measured_text, parse_duration
from gpuspawner_client import clock
from gpuspawner_client.commands import run
from gpuspawner_client.commands.job_words import command_words, distinguished
from gpuspawner_client.protocol import SHELL


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("python t.py --tag 'a > b' \"c d\"", ["python", "t.py", "--tag", "a > b", "c d"]),
        (" my analysis.ipynb\r\n", ["my analysis.ipynb"]),
        ("'my analysis.ipynb'", ["my analysis.ipynb"]),
        ("~/Untitled (1) & more.ipynb", ["~/Untitled (1) & more.ipynb"]),
        ("jupyter execute a.ipynb", ["jupyter", "execute", "a.ipynb"]),
        ("tool --in a.ipynb", ["tool", "--in", "a.ipynb"]),
        ("SEED=1 python t.py", [*SHELL, "SEED=1 python t.py"]),
        ('python t.py "$HOME"', [*SHELL, 'python t.py "$HOME"']),
        ("python t.py &", [*SHELL, "python t.py & wait $!"]),
    ],
)
def test_typed_text_gets_a_shell_only_if_it_needs_one(text, words):
    assert words_of(text) == words


@pytest.mark.parametrize("text", ["python t.py --lr {lr} > {lr}.log", "python t.py --lr {lr} 'a b'"])
def test_a_command_is_shown_as_it_was_typed(text):
    assert " ".join(command_words({"command": words_of(text, ["lr"])})) == text


def test_commands_that_are_too_long_keep_what_differs():
    start = "python train.py --model resnet50 --data /shared/imagenet --epochs 90"
    commands = [
        f"{start} --lr 0.1 --seed 1",
        f"{start} --lr 0.2 --seed 1",
        f"python other.py {'x' * 40}",
        "true",
    ]
    commands += [f"{start} --lr 0.1 --seed 1 --amp"]
    assert distinguished(list(map(shlex.split, commands)), 24) == [
        "python train.py ... --lr 0.1 ...",
        "python train.py ... --lr 0.2 ...",
        "python other.py ...",
        "true",
        "python train.py ... --lr 0.1 ... --amp",
    ]


def test_the_values_of_each_are_split_at_commas_outside_brackets():
    def each(*texts):
        return run.command.make_context("run", [*(f"--each={text}" for text in texts), "x"]).params["each"]

    assert each("lr=1e-3, 0.10", r"x=[1,2],(3,4),a\,b,c=d") == {
        "lr": ["1e-3", "0.10"],
        "x": ["[1,2]", "(3,4)", "a,b", "c=d"],
    }
    for wrong in (["lr"], ["lr=1,"], ["=1"], ["lr=1", "lr=2"]):
        with pytest.raises(click.BadParameter):
            each(*wrong)


@given(st.integers(1, 3660 * 86400))
def test_a_limit_is_never_rounded(seconds):
    assert parse_duration(duration_text(seconds)) == parse_duration(clock.duration_text(seconds)) == seconds


def test_only_estimates_and_countdowns_are_rounded():
    assert (duration_text(9000), clock.duration_text(9000)) == ("2 hours 30 minutes", "2h30m")
    assert [duration_text(x) for x in (0, 3600, 86400)] == ["0 seconds", "60 minutes", "24 hours"]
    assert (measured_text(8998.7), estimated_text(9500)) == ("2 hours 30 minutes", "3 hours")
