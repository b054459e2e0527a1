"""Follow what a server says of itself: for how long no cell, thread or program has been at work."""

from dataclasses import dataclass, replace

from .activity import LONGEST_RESTART, Track, Use

_ROUNDING = 1  # seconds by which two answers about one spell may differ, beyond their time on the way


@dataclass(frozen=True, slots=True)
class Answer:
    """A server's figure, which was true at some moment between the two times."""

    quiet_seconds: float
    asked_at: float
    answered_at: float


def follow_quiet(track: Track, answer: Answer | None, start: float, shortest: float) -> Track:
    """Quiet counts from the lease's `start` at the earliest. Less than `shortest` is not worth following."""
    if answer is None:
        return replace(track, use=Use())
    since = max(start, answer.answered_at - answer.quiet_seconds)
    if answer.asked_at - since < shortest:
        busy = Use("busy", at=answer.asked_at)
        return Track(busy, busy)
    idle, gap = Use("idle", at=answer.asked_at), answer.asked_at - track.known.at
    if (
        track.idle_since is None
        or answer.asked_at - answer.quiet_seconds > min(track.idle_since + _ROUNDING, track.known.at)
        or (track.is_recalled and gap > LONGEST_RESTART)
    ):
        return Track(idle, idle, since)
    return Track(idle, idle, track.idle_since, unseen=track.unseen + gap * track.is_recalled)
