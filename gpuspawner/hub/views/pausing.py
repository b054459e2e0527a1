"""How a server stands as to pausing and switching, as plain data."""

from collections.abc import Callable

from jupyterhub import orm
from jupyterhub.user import User

from ...lifecycle.workload import Phase
from ...model.pausing import Paused, Problem
from ...model.scheduling import Json
from ...model.times import iso
from ...scheduler.allocator import Place
from ..pausing.saver import Saver
from ..pausing.switch import Switch
from ..pausing.switches import Switches
from ..state import LAST_STOP_KEY, Ticket, pause_marks_in


def entry(
    user: User, record: orm.Spawner, saver: Saver, switches: Switches, row_for: Callable[[Place], Json]
) -> Json:
    marks, switch = pause_marks_in(record.state), switches.of(record)
    spawner = user.spawners.get(record.name)
    if spawner and spawner.pending == "stop":
        state = "saving" if saver.is_at_work_on(spawner) and not marks.paused else "stopping"
    elif (spawner and spawner.pending == "spawn") or (not record.server and Ticket.in_state(record.state)):
        state = "starting"
    elif spawner and spawner.active:
        state = "saving" if saver.is_at_work_on(spawner) and not (switch and switch.is_held_up) else "running"
    else:
        state = "paused" if marks.paused else "stopped"
    place = (spawner and spawner.driver and spawner.driver.place) or (switch and switch.place)
    return {
        "user": user.name,
        "server": record.name,
        "state": state,
        "can_pause": bool(spawner and spawner.ready and saver.can_pause(spawner)),
        "options": marks.paused.options if state == "paused" and marks.paused else record.user_options or {},
        "paused": _dated(marks.paused),
        "waiting": row_for(place) if place else None,
        "switch": _switch(switch) if switch else None,
        "problem": _dated(marks.problem),
        "why_stopped": why_stopped(user, record.name),
    }


def why_stopped(user: User, server: str) -> str | None:
    """None for a server that is active, or that its owner simply stopped."""
    record, spawner = user.orm_spawners.get(server), user.spawners.get(server)
    if record is None or (spawner and spawner.active):
        return None
    marks = pause_marks_in(record.state)
    cause = marks.paused.message if marks.paused else (record.state or {}).get(LAST_STOP_KEY)
    return cause and " ".join([cause, *([marks.problem.message] if marks.problem else [])])


def _dated(stored: Paused | Problem | None) -> Json | None:
    return stored.model_dump(exclude={"options", "pod", "cause"}) | {"at": iso(stored.at)} if stored else None


def _switch(switch: Switch) -> Json:
    if switch.is_moving:
        phase, message = "moving", "Your variables are saved, and your server is moving."
    elif switch.losses and switch.place:
        phase, message = (
            "waiting",
            "You are in line for other GPUs, but moving would lose something; confirm it.",
        )
    elif switch.losses:
        phase, message = "granted", "Your server can move now, but that would lose something; confirm it."
    elif switch.is_held_up:
        phase, message = "granted", "It is your turn, and your server moves when no cell is running."
    elif switch.workload.phase is Phase.ADMITTED:
        phase, message = "granted", "Your variables are being saved."
    else:
        phase, message = "waiting", "You are in line for other GPUs, and can go on working meanwhile."
    return {
        "options": switch.order.options,
        "phase": phase,
        "message": message,
        "held_until": iso(switch.held_until),
        "losses": [loss.model_dump() for loss in switch.losses],
    }
