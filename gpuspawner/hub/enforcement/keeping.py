"""A user's answer to the warning about an idle server: "keep it"."""

import time

from ...controller.admission import Admission
from ...controller.workloads import Workloads
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...model.times import duration_text, iso
from ...model.usage.idleness import idle_rule
from ...scheduler.deadlines import IDLE
from ..state import Spawner
from .presence import touch


def keep(spawner: Spawner | None, admission: Admission, workloads: Workloads) -> Json:
    """Call off a warned server's stop, and use up one of its extensions. Raises Refused."""
    pod = (
        spawner and spawner.ready and admission.inventory.notebooks.get((spawner.namespace, spawner.pod_name))
    )
    record = admission.history.usage.records.get(pod.uid) if pod else None
    if spawner is None or record is None or workloads.is_going(record.id):
        raise Refused(Reason("keep_not_running"))
    deadline, marks = workloads.deadline(record.id), spawner.idle_marks
    rule = idle_rule(record, admission.policy)
    if deadline is None:
        raise Refused(Reason("keep_not_warned"))
    if deadline.reason != IDLE:
        raise Refused(Reason("keep_not_idle", cause=deadline.cause))
    if marks.keeps >= rule.max_keeps:
        raise Refused(Reason("keep_used_up"))
    marks.keeps, marks.kept_until, marks.unopened_since = marks.keeps + 1, time.time() + rule.keep_for, None
    workloads.warn(record.id, None)
    touch(spawner)
    spawner.save_state()
    left = rule.max_keeps - marks.keeps
    again = {0: "that was the last extension", 1: "you can do that once more"}
    return {
        "kept_until": iso(marks.kept_until),
        "keeps_left": left,
        "message": f"Your server is kept for {duration_text(rule.keep_for)}; "
        f"{again.get(left, f'you can do that {left} more times')}.",
    }
