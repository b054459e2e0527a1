"""When a lease has been idle for too long."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ..policy.schema import Idle, Policy
from ..times import duration_text
from .records import Record

Verdict = Literal["stop", "if wanted"]


@dataclass
class Marks:
    """A running server's extensions and whether it was opened, saved to outlast a restart of the hub."""

    keeps: int = 0
    kept_until: float = 0
    unopened_since: float | None = None  # when it came out of the queue, until someone has opened it


def idle_rule(record: Record, policy: Policy) -> Idle:
    """The idle rule of the lease's profile, completed from the policy's own."""
    return rule_of_profile(record.profile, policy)


def rule_of_profile(slug: str, policy: Policy) -> Idle:
    own = next((profile.idle for profile in policy.profiles if profile.slug == slug), None)
    if own is None:
        return policy.idle
    return policy.idle.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})


def is_enforced(policy: Policy) -> bool:
    return policy.idle.enforce or any(profile.idle and profile.idle.enforce for profile in policy.profiles)


def is_spared(rule: Idle, groups: Collection[str], marks: Marks, now: float) -> bool:
    return now < marks.kept_until or any(group in groups for group in rule.exempt_groups)


def shortest_wait(rule: Idle) -> float:
    """Nothing happens to a server that has been idle for less."""
    return min(rule.window, rule.window_when_wanted, rule.pause_after)


def may_pause(rule: Idle, idle_for: float, quiet_for: float) -> bool:
    """`quiet_for` is the server's own figure, so that a cell which leaves its GPU idle is not cut short."""
    return rule.enforce and min(idle_for, quiet_for) >= rule.pause_after


def quiet_that_matters(rule: Idle, can_pause: bool, is_wanted: bool, measured: float | None) -> float | None:
    """After how much quiet a server's own figure can change what happens to it, if it can at all.

    `measured` is the idle time by the exporter, where that can tell.
    """
    waits = []
    if can_pause and is_wanted and (measured is None or measured >= rule.pause_after):
        waits.append(rule.pause_after)
    if measured is None:
        waits += [rule.window, rule.window_when_wanted] if is_wanted else [rule.window]
    return min(waits, default=None) if rule.enforce else None


def verdict(idle_for: float, rule: Idle, groups: Collection[str], marks: Marks, now: float) -> Verdict | None:
    if is_spared(rule, groups, marks, now):
        return None
    if idle_for >= rule.window:
        return "stop"
    return "if wanted" if idle_for >= rule.window_when_wanted else None


def cause_of(found: Verdict | Literal["pause"], rule: Idle, units: int) -> str:
    windows = {"stop": rule.window, "if wanted": rule.window_when_wanted, "pause": rule.pause_after}
    window = duration_text(windows[found])
    fact = f"its {'GPU has' if units == 1 else 'GPUs have'} been idle for over {window}"
    return fact if found == "stop" else f"{fact} while someone was waiting"
