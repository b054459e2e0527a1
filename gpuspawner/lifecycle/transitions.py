"""The state machine: `step` takes a workload and an event, and says what to do next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..messages.endings import ending_before_signal, ending_of, preempted, removed
from ..model.cluster import failures
from ..model.cluster.interruptions import CAUSES
from ..model.cluster.objects import Notebook
from ..model.jobs.endings import Ending
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from ..scheduler.deadlines import TAKEN_BACK, Deadline
from . import events, retries
from .effects import Do, Effect, Enqueue, ExpectPod, Release, SetAlarm
from .workload import Outcome, Phase, Workload

Step = tuple[Workload, list[Effect]]

NEVER_RAN = "did not start"  # in the ledger


def step(workload: Workload, event: events.Event, now: float) -> Step:
    """An event that the table does not list for the phase is late news, and changes nothing."""
    transition = TRANSITIONS.get((workload.phase, type(event)))
    return transition(workload, event, now) if transition else (workload, [])


def _prepare(w: Workload, event: events.Submitted, now: float) -> Step:
    return w, [Do.PREPARE]


def _enqueue(w: Workload, event: events.Prepared, now: float) -> Step:
    w = replace(w, phase=Phase.QUEUED, request=event.request)
    return w, [Enqueue(front=w.was_admitted) if w.gpus else Do.ADMIT]


def _block(w: Workload, event: events.Blocked, now: float) -> Step:
    return replace(w, phase=Phase.BLOCKED), []


def _unblock(w: Workload, event: events.Unblocked, now: float) -> Step:
    """Its time in line begins now."""
    w = replace(w, phase=Phase.PREPARING, arrived=now, request=None, resumed=True, has_waited=True)
    return w, [Do.PREPARE]


def _wait(w: Workload, event: events.Event, now: float) -> Step:
    return replace(w, has_waited=True), [Do.RECHECK] if w.phase is Phase.QUEUED else []


def _change(w: Workload, event: events.Changed, now: float) -> Step:
    return replace(w, request=event.request), [Do.UPDATE_QUEUE] if w.phase is Phase.QUEUED else []


def _move(w: Workload, event: events.Moved, now: float) -> Step:
    return replace(w, pinned=event.pinned, was_admitted=event.front), [Do.SAVE]


def _admit(w: Workload, event: events.Admitted, now: float) -> Step:
    effects: list[Effect] = [Do.ABORT, Do.CREATE] if w.phase is Phase.QUEUED else []
    w = replace(w, phase=Phase.ADMITTED, assignment=event.assignment, assumption=event.assumption)
    return replace(w, was_admitted=w.was_admitted or event.assumption is not None), effects


def _decline(w: Workload, event: events.Admitted, now: float) -> Step:
    return w, [Release(event.assumption)] if event.assumption else []


def _expect_pod(w: Workload, event: events.CreateSent, now: float) -> Step:
    effects: list[Effect] = [ExpectPod(w.assumption, True)] if w.assumption else []
    is_replayed = w.phase is Phase.PREPARING
    return replace(w, phase=Phase.STARTING), [Do.FOLLOW] if is_replayed else effects


def _expect_no_pod(w: Workload, event: events.NoPodComing, now: float) -> Step:
    phase = Phase.ADMITTED if w.phase is Phase.STARTING else w.phase
    return replace(w, phase=phase), [ExpectPod(w.assumption, False)] if w.assumption else []


def _follow(w: Workload, event: events.Created, now: float) -> Step:
    return replace(w, pod_uid=w.pod_uid or event.pod_uid), [Do.FOLLOW]


def _run(w: Workload, event: events.Started, now: float) -> Step:
    return replace(w, phase=Phase.RUNNING, has_run=True), [Do.ABORT]


def _warn(w: Workload, event: events.Warned, now: float) -> Step:
    return _take_back_if_due(replace(w, deadline=event.deadline), event, now)


def _take_back_if_due(w: Workload, event: events.Event, now: float) -> Step:
    """A job is signalled one grace before its deadline. If that is past, it still gets the whole grace."""
    deadline = w.deadline
    if w.kind != "job" or w.observed or not deadline or deadline.reason not in TAKEN_BACK:
        return w, []
    if w.stop or not (w.has_live_pod and w.pod and w.pod.notebook) or w.pod.notebook.terminating:
        return w, []
    if now < deadline.at - deadline.grace:
        return w, [SetAlarm(deadline.at - deadline.grace)]
    stop = replace(deadline, at=now + deadline.grace)
    return replace(w, phase=Phase.SAVING, stop=stop, assumption=None), [Do.ABORT, *_release(w), Do.SIGNAL]


def _signal_again(w: Workload, event: events.Submitted, now: float) -> Step:
    """After a restart, which may have come before the signal or after the pod's end."""
    return w, [Do.SIGNAL]


def _see_saving_pod(w: Workload, event: events.PodSeen, now: float) -> Step:
    """Only an end that came before the signal counts."""
    w, _ = _note_pod(w, event, now)
    if w.pod is None or (notebook := w.pod.notebook) is None or w.pod.requests:
        return w, []
    if not notebook.terminating:
        return _see_pod(replace(w, phase=Phase.STARTING, stop=None), event, now)
    if ending := ending_before_signal(notebook):
        return _end(replace(w, stop=Deadline(now, f"job: {ending.cause}")), Outcome(ending=ending), now)
    return w, []


def _vacate(w: Workload, event: events.Vacated, now: float) -> Step:
    assert w.stop
    if w.requeue:
        return replace(w, phase=Phase.REQUEUING), [Do.REQUEUE]
    return _end(w, Outcome(ending=preempted(w.stop.cause)), now)


def _requeue(w: Workload, event: events.Requeued, now: float) -> Step:
    """It keeps its seniority, and nothing of its last attempt."""
    new = Workload(w.id, w.kind, w.arrived, pinned=w.pinned, resumed=True, has_waited=True)
    left = w.retries - bool(w.lost_because)
    return replace(new, requeue=w.requeue, retries=left, saves_at_limit=w.saves_at_limit), [Do.PREPARE]


def _requeue_again(w: Workload, event: events.Submitted, now: float) -> Step:
    """After a restart."""
    return w, [Do.REQUEUE]


def _note_pod(w: Workload, event: events.PodSeen, now: float) -> Step:
    pod = event.pod or w.pod
    w = replace(
        w, pod_uid=pod.uid if pod else w.pod_uid, pod_key=event.key, pod=pod, pod_is_gone=event.pod is None
    )
    return _note_interruption(w, event.interruption, now), []


def _note_interruption(w: Workload, interruption: str | None, now: float) -> Workload:
    if interruption is None or w.stop:
        return w
    return replace(w, stop=Deadline(now, interruption, CAUSES[interruption]), interrupted=True)


def _see_pod(w: Workload, event: events.PodSeen, now: float) -> Step:
    w, _ = _note_pod(w, event, now)
    if w.pod is None or (notebook := w.pod.notebook) is None:
        return w, []
    if w.kind == "job":
        return _see_jobs_pod(w, notebook, event, now)
    if w.has_run:  # from here on the hub polls the server, and stops it
        return w, []
    if notebook.failure and not failures.kubelet_may_recover(*notebook.failure):
        return _withdraw(w, failures.pod_failure(*notebook.failure), now)
    if w.pod_is_gone or notebook.terminating:
        return _withdraw(w, Reason("pod_removed"), now)
    return w, []


def _see_jobs_pod(w: Workload, notebook: Notebook, event: events.PodSeen, now: float) -> Step:
    assert w.pod
    effects: list[Effect] = []
    if w.bound_at is None and notebook.started is not None:
        w, effects = replace(w, bound_at=notebook.started), [Do.SAVE]
    # A pod that its node turns away also leaves Pending.
    if notebook.exit or (not notebook.pending and w.has_live_pod):
        w = replace(w, phase=Phase.RUNNING, has_run=True)
    assert w.pod
    setback = retries.passing_failure(w)
    if setback and w.request and not w.pod.requests:
        w, more = _withdraw(replace(w, rejections=(*w.rejections, w.pod.node or "")), setback, now)
        return w, [*effects, Do.AVOID_NODES, *more]
    interruption = w.stop.reason if w.stop and w.interrupted else None
    ending = None if setback else ending_of(notebook, interruption)
    if ending is None and w.pod_is_gone:
        ending = removed(interruption)
    w, more = _end(w, Outcome(ending=ending), now) if ending else _take_back_if_due(w, event, now)
    return w, [*effects, *more]


def _refuse(w: Workload, event: events.Denied, now: float) -> Step:
    """Before it was admitted. The queue has already outlasted whatever can be waited out."""
    is_hubs_trouble = w.resumed and event.reason.label == "unknown"
    if is_hubs_trouble and w.kind == "job":
        return replace(w, phase=Phase.PREPARING, request=None), [Do.ABORT, Do.LEAVE_QUEUE, Do.PREPARE_LATER]
    if w.kind == "job" and w.phase is Phase.QUEUED and not w.gpus:  # which no queue has seen
        return _try_again(w, event.reason, event.policy, now)
    return _end(w, Outcome(refusal=event.reason, keeps_place=is_hubs_trouble), now)


def _deny_admitted(w: Workload, event: events.Denied, now: float) -> Step:
    return _try_again(w, event.reason, event.policy, now)


def _deny_starting(w: Workload, event: events.Denied, now: float) -> Step:
    if w.kind == "job" and w.bound_at is not None and w.has_live_pod:
        return w, []  # it got a node while the verdict was being reached, and may already be running
    return _withdraw(w, event.reason, now)


def _withdraw(w: Workload, reason: Reason, now: float) -> Step:
    stop = w.stop or Deadline(now, NEVER_RAN)
    return replace(w, phase=Phase.WITHDRAWING, setback=reason, stop=stop), [Do.ABORT, Do.WITHDRAW]


def _keep_pod(w: Workload, event: events.Kept, now: float) -> Step:
    """What its pod did meanwhile was only noted, so it is judged now."""
    w = replace(w, phase=Phase.STARTING, stop=w.stop if w.interrupted else None)
    if w.pod_key:
        w, effects = _see_pod(w, events.PodSeen(w.pod_key, None if w.pod_is_gone else w.pod), now)
        if w.phase not in (Phase.STARTING, Phase.RUNNING):
            return w, effects
        return w, [*effects, Do.FOLLOW]
    return w, [Do.FOLLOW]


def _after_withdrawal(w: Workload, event: events.Withdrawn, now: float) -> Step:
    assert w.setback
    reason, saves = w.setback, [Do.SAVE] if w.bound_at is not None else []
    w = replace(w, pod_uid=None, pod_key=None, pod=None, pod_is_gone=False, bound_at=None)
    w = replace(w, deadline=None, stop=None, interrupted=False)
    if w.request is None:  # the hub has restarted, and has yet to run its hooks
        return replace(w, phase=Phase.PREPARING), [*saves, Do.PREPARE]
    w, effects = _try_again(w, reason, event.policy, now)
    return w, [*saves, *effects]


def _try_again(w: Workload, reason: Reason, policy: Policy, now: float) -> Step:
    """It has no pod. If it goes back in line after it had GPUs, it goes to the front."""
    is_at_once = retries.is_tried_at_once(reason)
    if not (is_at_once or retries.can_wait_out(w, reason, policy, now)):
        return _end(w, Outcome(refusal=reason), now)
    pause = retries.pause(w)
    w = replace(w, setback=reason, setbacks=w.setbacks + 1, first_setback=w.first_setback or now)
    if is_at_once:
        return replace(w, phase=Phase.ADMITTED), [Do.ABORT, Do.CREATE]
    if not w.gpus:
        # A wait for its own home needs no pause, since it is unblocked only once that is free.
        blocked = replace(
            w, phase=Phase.BLOCKED, assumption=None, not_before=0 if reason.is_own else now + pause
        )
        return blocked, [Do.ABORT, *_release(w)]
    front = w.assignment.type is not None  # GPUs that a hook added were never assigned
    effects = [Do.ABORT, *_release(w), Enqueue(front, now + pause if front else now, reason)]
    return replace(w, phase=Phase.QUEUED, assumption=None, has_waited=w.has_waited or front), effects


def _fail(w: Workload, event: events.Failed, now: float) -> Step:
    return _end(w, Outcome(error=event.error), now)


def _stop(w: Workload, event: events.Stop, now: float) -> Step:
    """If its deadline has come, that is why it stops, whoever asks."""
    w = _note_interruption(w, event.interruption, now)
    is_due = w.deadline and w.deadline.at <= now
    stop = w.stop or (w.deadline if is_due else Deadline(now, event.cause))
    return _end(replace(w, stop=stop), Outcome(ending=event.ending), now)


def _end(w: Workload, outcome: Outcome, now: float) -> Step:
    stop = w.stop or _cause_of(w, outcome.ending, now)
    had_attempt = w.phase in (Phase.STARTING, Phase.RUNNING, Phase.SAVING)
    if had_attempt and (because := retries.cause_for_retry(w, outcome.ending)):
        lost = replace(w, phase=Phase.REQUEUING, assumption=None, stop=stop, lost_because=because)
        return lost, [Do.ABORT, *_release(w), Do.REQUEUE]
    effects = [Do.ABORT, Do.LEAVE_QUEUE, *_release(w), Do.CLEAN_UP]
    return replace(w, phase=Phase.STOPPING, assumption=None, stop=stop, outcome=outcome), effects


def _cause_of(w: Workload, ending: Ending | None, now: float) -> Deadline | None:
    if ending is None:
        return Deadline(now, NEVER_RAN)
    return Deadline(now, f"job: {ending.cause}") if w.has_live_pod else None


def _release(w: Workload) -> list[Effect]:
    return [Release(w.assumption)] if w.assumption else []


def _finish(w: Workload, event: events.Event, now: float) -> Step:
    return replace(w, phase=Phase.FINISHED), []


def _table(*rows: tuple[str, type[events.Event], Callable[[Workload, Any, float], Step]]) -> Any:
    return {(Phase(phase), event): do for phases, event, do in rows for phase in phases.split()}


_LIVE = "preparing blocked queued admitted starting running withdrawing saving requeuing"

# fmt: off
TRANSITIONS: dict[tuple[Phase, type[events.Event]], Callable[[Workload, Any, float], Step]] = _table(
    ("preparing",                             events.Submitted,   _prepare),
    ("preparing",                             events.Stored,      _wait),
    ("preparing",                             events.Prepared,    _enqueue),
    ("preparing",                             events.Blocked,     _block),
    ("blocked",                               events.Unblocked,   _unblock),
    ("queued",                                events.Waiting,     _wait),
    ("queued",                                events.Moved,       _move),
    ("queued admitted starting withdrawing",  events.Changed,     _change),
    ("queued admitted starting",              events.Admitted,    _admit),
    ("preparing blocked running withdrawing", events.Admitted,    _decline),
    ("saving requeuing stopping finished",    events.Admitted,    _decline),
    ("preparing blocked queued",              events.Denied,      _refuse),
    ("admitted",                              events.Denied,      _deny_admitted),
    ("starting",                              events.Denied,      _deny_starting),
    ("preparing admitted",                    events.CreateSent,  _expect_pod),
    ("starting withdrawing",                  events.NoPodComing, _expect_no_pod),
    ("starting running",                      events.Created,     _follow),
    ("starting",                              events.Started,     _run),
    ("starting running",                      events.PodSeen,     _see_pod),
    ("withdrawing stopping finished",         events.PodSeen,     _note_pod),
    ("starting running",                      events.Warned,      _warn),
    ("starting running",                      events.Alarm,       _take_back_if_due),
    ("saving",                                events.Submitted,   _signal_again),
    ("saving",                                events.PodSeen,     _see_saving_pod),
    ("saving",                                events.Vacated,     _vacate),
    ("requeuing",                             events.Submitted,   _requeue_again),
    ("requeuing",                             events.PodSeen,     _note_pod),
    ("requeuing",                             events.Requeued,    _requeue),
    ("withdrawing",                           events.Withdrawn,   _after_withdrawal),
    ("withdrawing",                           events.Kept,        _keep_pod),
    (_LIVE,                                   events.Stop,        _stop),
    (_LIVE,                                   events.Failed,      _fail),
    ("stopping",                              events.CleanedUp,   _finish),
)
# fmt: on
