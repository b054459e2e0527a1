"""Idleness by a server's own word, and when that is asked for."""

from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.model.usage.activity import Track
from gpuspawner.model.usage.idleness import Marks, may_pause, quiet_that_matters, shortest_wait, verdict
from gpuspawner.model.usage.quiet import Answer, follow_quiet

from .builders import policy

START, SHORTEST = 1000, 60
SECONDS = st.integers(1, 400)
RULES = st.fixed_dictionaries(
    {"enforce": st.booleans()}
    | {key: SECONDS.map("{}s".format) for key in ("pause_after", "window", "window_when_wanted")}
).map(lambda idle: policy(idle=idle).idle)
# What happens, after how long, and for how long a question and its answer are on their way.
STEPS = st.tuples(
    st.sampled_from(["ask", "ask", "ask", "work", "silence"]), SECONDS, *[st.integers(0, 2)] * 2
)


@given(st.lists(STEPS, max_size=30))
def test_idle_time_never_spans_work_and_a_spell_keeps_its_beginning(steps):
    track, now, worked_at, spell = Track(), START, START, None
    for what, wait, there, back in steps:
        now += wait
        if what == "work":
            worked_at, spell = now, None
            continue
        answer = Answer(now + there - worked_at, now, now + there + back) if what == "ask" else None
        track = follow_quiet(track, answer, START, SHORTEST)
        if answer is None:
            assert track.use.state == "unknown"
        elif track.use.state == "idle":
            assert SHORTEST - 2 <= track.idle_for <= now - worked_at
            assert track.idle_since == (spell := spell or track.idle_since)
        else:
            assert now - worked_at < SHORTEST + 2 and track.idle_since is None
        now += there + back


@given(st.floats(0, 2**60), SECONDS)
def test_no_figure_makes_a_server_idle_for_longer_than_it_has_run(claimed, age):
    assert follow_quiet(Track(), Answer(claimed, START + age, START + age), START, SHORTEST).idle_for <= age


@given(RULES, SECONDS, SECONDS)
def test_a_pause_needs_both_an_idle_gpu_and_a_quiet_server(rule, idle_for, quiet_for):
    if may_pause(rule, idle_for, quiet_for):
        assert rule.enforce and idle_for >= rule.pause_after and quiet_for >= rule.pause_after
    assert may_pause(rule, rule.pause_after, rule.pause_after) == rule.enforce


@given(RULES, st.booleans(), st.booleans(), st.none() | SECONDS, SECONDS)
def test_a_server_is_asked_exactly_when_its_answer_can_change_something(
    rule, can_pause, is_wanted, measured, quiet_for
):
    def outcome(quiet):
        idle_for = quiet if measured is None else measured
        found = verdict(idle_for, rule, [], Marks(), 0)
        warns = rule.enforce and (found == "stop" or (found is not None and is_wanted))
        return warns, can_pause and is_wanted and may_pause(rule, idle_for, quiet)

    after = quiet_that_matters(rule, can_pause, is_wanted, measured)
    assert (after is not None and quiet_for >= after) == (outcome(quiet_for) != outcome(0))
    assert after is None or after >= shortest_wait(rule)
