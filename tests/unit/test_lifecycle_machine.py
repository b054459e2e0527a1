"""Any order of events over a workload's whole life, against a model of what its effects would do."""

from dataclasses import dataclass, replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from gpuspawner.lifecycle import events
from gpuspawner.lifecycle.effects import Do, Enqueue, ExpectPod, Release, SetAlarm
from gpuspawner.lifecycle.transitions import step
from gpuspawner.lifecycle.workload import Phase, Workload
from gpuspawner.model.jobs.endings import Ending
from gpuspawner.model.reasons import CODES, Reason
from gpuspawner.scheduler.deadlines import Deadline

from .builders import policy
from .lifecycle_builders import FINISHED, REQUEST, STATES, admitted, seen

POLICY = policy()
REASONS = st.sampled_from(["gpus_in_use", "home_changed"]) | st.sampled_from(sorted(CODES))
STEPS = (Do.PREPARE, Do.PREPARE_LATER, Do.RECHECK, Do.CREATE, Do.FOLLOW, Do.WITHDRAW, Do.CLEAN_UP)
STEPS += (Do.SIGNAL, Do.REQUEUE)


class Life(RuleBasedStateMachine):
    """Ends are rare on purpose, or most runs would be over before they had a pod."""

    @initialize(
        kind=st.sampled_from(["server", "job"]),
        resumed=st.booleans(),
        had_pod=st.booleans(),
        retries=st.integers(0, 1),
    )
    def begin(self, kind, resumed, had_pod, retries):
        self.workload, self.now = Workload("id", kind, 0, resumed=resumed, has_waited=resumed), 0
        self.workload = replace(self.workload, retries=retries if kind == "job" else 0)
        self.steps, self.held, self.in_line = set(), set(), False
        self.has_pod = kind == "job" and resumed and had_pod
        self.send(events.CreateSent() if self.has_pod else events.Submitted())

    def send(self, event):
        before, self.now = self.workload, self.now + 1
        self.workload, effects = step(before, event, self.now)
        assert before.outcome in (None, self.workload.outcome)
        assert self.workload.has_run >= before.has_run or before.phase is Phase.REQUEUING
        for effect in effects:
            self.do(effect)

    def do(self, effect):
        if effect is Do.ABORT:
            self.steps.clear()
        elif effect is Do.LEAVE_QUEUE:
            self.in_line = False
        elif isinstance(effect, Release):
            self.held.remove(effect.assumption.lease.id)
        elif isinstance(effect, ExpectPod):
            assert effect.assumption.lease.id in self.held
        elif isinstance(effect, Enqueue):
            assert not (self.in_line or self.held or self.has_pod)
            self.in_line = True
        elif effect in STEPS:
            assert effect not in self.steps
            if effect is Do.CREATE:
                assert self.held and not (self.has_pod or self.workload.has_run)
            self.steps.add(effect)

    def admit(self):
        event = admitted(f"lease-{self.now}")
        self.held.add(event.assumption.lease.id)
        self.send(event)

    @rule(how_far=st.integers(1, 3), goes_well=st.booleans())
    def go_on(self, how_far, goes_well):
        for _ in range(how_far):
            self.next_step(goes_well)

    def next_step(self, goes_well):
        steps, workload = self.steps, self.workload
        if steps & {Do.PREPARE, Do.PREPARE_LATER}:
            steps.clear()
            self.send(
                events.Blocked() if workload.kind == "job" and not goes_well else events.Prepared(REQUEST)
            )
        elif workload.phase is Phase.BLOCKED:
            self.send(events.Unblocked())
        elif self.in_line and not (goes_well or Do.RECHECK in steps):
            self.send(events.Waiting())
        elif self.in_line:
            self.in_line = False
            self.admit()
        elif Do.CREATE in steps and not self.has_pod:
            self.held.clear()  # the final check replaces the assumption
            self.admit()
            self.send(events.CreateSent())
            self.has_pod = True
        elif Do.CREATE in steps and Do.FOLLOW not in steps:
            if workload.kind == "job":
                steps.remove(Do.CREATE)
            self.send(events.Created("uid" if workload.kind == "server" else None))
        elif Do.CREATE in steps and workload.pod and workload.pod.notebook.ready:
            self.send(events.Started())
        elif Do.WITHDRAW in steps:
            steps.clear()
            self.has_pod = workload.kind == "job" and not goes_well
            self.send(events.Kept() if self.has_pod else events.Withdrawn(POLICY))
        elif Do.SIGNAL in steps and workload.pod_is_gone:
            steps.clear()
            self.send(events.Vacated())
        elif Do.REQUEUE in steps:
            steps.clear()
            self.has_pod = False
            self.send(events.Requeued())
        elif Do.CLEAN_UP in steps:
            steps.clear()
            self.send(events.CleanedUp())

    @precondition(lambda self: self.has_pod and (self.workload.kind == "job" or self.workload.pod_uid))
    @rule(state=st.sampled_from([*STATES, "gone"]), interruption=st.sampled_from([None, None, "evicted"]))
    def the_pod_changes(self, state, interruption):
        if not self.workload.pod_is_gone and (self.workload.pod or state != "gone"):
            self.send(seen(state, interruption))

    @precondition(
        lambda self: self.steps - {Do.WITHDRAW, Do.CLEAN_UP, Do.SIGNAL, Do.REQUEUE} and self.now % 2
    )
    @rule(code=REASONS)
    def a_step_is_denied(self, code):
        self.send(events.Denied(Reason(code), POLICY))

    @precondition(lambda self: self.workload.phase not in (Phase.QUEUED, Phase.ADMITTED, Phase.STARTING))
    @rule()
    def an_aborted_step_is_admitted_late(self):
        self.admit()

    @rule(
        event=st.sampled_from(
            [
                events.Moved(1),
                events.Changed(replace(REQUEST, count=2)),
                events.Warned(Deadline(20, "budget")),
                events.Warned(Deadline(10, "preempted", grace=5)),
                events.Warned(None),
                events.Alarm(),
            ]
        )
    )
    def news_comes_at_any_time(self, event):
        self.send(event)

    @precondition(lambda self: self.now % 7 == 6)
    @rule(
        event=st.sampled_from(
            [events.Stop("x", Ending(cause="cancelled", message="")), events.Failed(OSError())]
        )
    )
    def it_is_ended(self, event):
        self.send(event)
        assert self.workload.is_ending

    @invariant()
    def it_holds_exactly_the_assumption_that_it_knows_of(self):
        assumption = self.workload.assumption
        assert self.held == ({assumption.lease.id} if assumption else set())
        assert not (self.held and self.workload.phase in (Phase.QUEUED, Phase.STOPPING, Phase.FINISHED))

    @invariant()
    def it_is_in_line_only_while_queued(self):
        assert self.in_line == (self.workload.phase is Phase.QUEUED)

    @invariant()
    def it_is_never_stuck(self):
        is_the_hubs = self.workload.kind == "server" and self.workload.phase is Phase.RUNNING
        assert (
            self.steps
            or self.in_line
            or is_the_hubs
            or self.workload.phase in (Phase.BLOCKED, Phase.FINISHED)
        )

    @invariant()
    def an_ended_one_only_cleans_up(self):
        if self.workload.is_ending:
            assert self.workload.outcome and self.steps <= {Do.CLEAN_UP}


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=max(200, settings.default.max_examples), stateful_step_count=30)


@dataclass
class Stored:
    """What outlasts a hub: the parts of the job's record that the steps write."""

    attempt: int = 1
    started: float | None = None
    taken_back: Deadline | None = None
    ending: Ending | None = None


class Attempts(RuleBasedStateMachine):
    """A job that is taken back again and again. The hub may be killed between any two of its requests.

    `pod` is a key of STATES, or None, and the watch may be late to show it. Each step is a generator
    that makes one request for each turn, in the order of the real driver's.
    """

    @initialize(requeue=st.booleans())
    def begin(self, requeue):
        self.requeue, self.now, self.record = requeue, 0, Stored()
        self.pod, self.has_job, self.begun, self.own_end, self.signalled = None, False, [], None, None
        self.restart()
        self.go_on(8)

    @rule()
    def restart(self):
        record, back = self.record, self.record.taken_back
        self.workload = Workload("id", "job", 0, requeue=self.requeue, resumed=True, bound_at=record.started)
        if record.ending:
            self.workload = replace(self.workload, phase=Phase.FINISHED)
        elif back:
            self.workload = replace(self.workload, phase=Phase.SAVING, has_run=True, deadline=back, stop=back)
        self.steps, self.shown, self.alarm = [], None, None
        if self.has_job or record.started:
            self.send(events.CreateSent())
        self.the_watch_catches_up()
        if not self.steps:
            self.send(events.Submitted())

    def send(self, event):
        self.workload, effects = step(self.workload, event, self.now)
        for effect in effects:
            if effect is Do.ABORT:
                self.steps = []
            elif effect is Do.SAVE:
                self.record.started = self.workload.bound_at
            elif isinstance(effect, SetAlarm):
                self.alarm = effect.at
            elif isinstance(effect, Enqueue):
                assert not effect.front and self.workload.arrived == 0
                self.steps.append(iter([admitted()]))
            elif effect in (Do.PREPARE, Do.CREATE, Do.SIGNAL, Do.REQUEUE, Do.CLEAN_UP):
                self.steps.append(getattr(self, f"do_{effect.name.lower()}")())

    def do_prepare(self):
        yield events.Prepared(REQUEST)

    def do_create(self):
        yield events.CreateSent()
        assert not (self.pod or self.has_job), "two attempts at once"
        self.pod, self.has_job, self.signalled = "running", True, None
        self.begun.append(self.record.attempt)
        yield events.Created()

    def do_signal(self):
        yield
        self.record.taken_back = self.record.taken_back or self.workload.stop
        yield
        if self.pod == "running":
            self.pod, self.signalled = "terminating", self.record.taken_back
        while self.workload.pod and not self.workload.pod_is_gone:
            yield
        yield events.Vacated()

    def do_requeue(self):
        self.has_job = False
        yield
        self.record = Stored(self.record.attempt + 1)
        yield
        yield events.Requeued()

    def do_clean_up(self):
        self.record.ending = self.workload.outcome.ending
        yield events.CleanedUp()

    @rule(how_far=st.integers(1, 8))
    def go_on(self, how_far):
        for _ in range(how_far):
            if self.steps and (event := next(self.steps[0], "done")):
                self.steps.pop(0) if event == "done" else self.send(event)
            if how_far % 2 == 0:
                self.the_watch_catches_up()

    @rule()
    def the_watch_catches_up(self):
        if self.pod != self.shown:
            self.shown = self.pod
            self.send(seen(self.pod or "gone"))

    @rule(reason=st.sampled_from(["preempted", "preempted", "maintenance", None]))
    def it_is_warned(self, reason):
        at = self.now + (5 if reason == "preempted" else 8)
        self.send(events.Warned(reason and Deadline(at, reason, grace=5)))

    @rule()
    def time_passes(self):
        self.now += 3
        if self.alarm is not None and self.alarm <= self.now:
            self.alarm = None
            self.send(events.Alarm())

    @precondition(lambda self: self.pod == "running" and (self.now % 4 == 2 or self.workload.is_taken_back))
    @rule(state=st.sampled_from(["succeeded", "crashed"]))
    def it_ends_by_itself(self, state):
        self.pod, self.own_end = state, "succeeded" if state == "succeeded" else "failed"

    @precondition(lambda self: self.signalled and self.pod)
    @rule(state=st.sampled_from(["saved", "killed", "saved by an old runner", None, None]))
    def its_kubelet_goes_on(self, state):
        self.pod = None if self.pod in FINISHED else state

    @invariant()
    def each_attempt_begins_once_and_in_order(self):
        assert self.begun == list(range(1, len(self.begun) + 1))
        assert self.record.attempt - len(self.begun) in (0, 1) and (self.requeue or self.record.attempt == 1)

    @invariant()
    def it_ends_only_as_it_really_did(self):
        if ending := self.record.ending:
            assert ending.cause == (self.own_end or (self.signalled and not self.requeue and "preempted"))

    @invariant()
    def it_is_signalled_once_that_is_due(self):
        workload = self.workload
        if workload.phase is Phase.RUNNING and (deadline := workload.deadline):
            assert self.now < self.alarm == deadline.at - deadline.grace

    def teardown(self):
        """Left alone, it is running or has ended."""
        if hasattr(self, "workload"):
            for _ in range(4):
                self.pod = None if self.signalled else self.pod
                self.go_on(8)
            assert self.record.ending or (self.pod == "running" and self.workload.phase is Phase.RUNNING)
            self.it_ends_only_as_it_really_did()


TestAttempts = Attempts.TestCase
TestAttempts.settings = settings(TestLife.settings, stateful_step_count=40)
