"""Writes a reason as a sentence, by filling in its template."""

from collections.abc import Callable
from string import Formatter
from typing import Any

from ..model.devices.models import version_text
from ..model.pausing import losses_text
from ..model.policy.schema import GpuMatch
from ..model.quantities import cards_text, number_text, size_text
from ..model.reasons import Reason
from ..model.times import duration_text, hours_text, iso, measured_text, moment_text
from ..model.wording import capital, listing, quoted
from .templates import ASK, TEMPLATES

_RESOURCES = {"cpu": "CPU", "pods": "room for pods", "apart": "room on separate cards"}


def _choose(otherwise: str) -> Callable[[Any], str]:
    return lambda choices: f"choose {listing(choices, 'or')}" if choices else otherwise


def _instead(near: str | None, choices: list[str]) -> str:
    return f"write {quoted(near)} if you meant that" if near else _choose("the hub knows of none")(choices)


def _match(match: GpuMatch) -> str:
    sharing = match.sharing if match.sharing not in ("any", "none") else None
    words = " ".join(filter(None, [match.model, match.mig_profile or sharing, match.resource or "GPU"]))
    words += f" shared by HAMi that has {size_text(match.memory)} to give" if match.memory else ""
    return words + (f" with {size_text(match.min_memory)} or more" if match.min_memory else "")


def _scope(scope: Reason | str | None) -> str:
    """Says so when the user's own volume or limit is what narrowed the choice of nodes."""
    if isinstance(scope, Reason):
        text = clause(scope)
        return f" that you can use ({text[0].lower()}{text[1:]})"
    return " within your limit" if scope else ""


_STYLES: dict[str, Callable[[Any], str]] = {
    "": str,
    "and": listing,
    "or": lambda items: listing(items, "or"),
    "first_or": lambda items: listing(items, "or", most=3),
    "every_or": lambda items: listing(items, "or", most=len(items)),
    "s": lambda count: "s" if count > 1 else "",
    "have": lambda count: f"{count or 'none'} {'have' if count > 1 else 'has'}",
    "with_gpus": lambda count: f" with {cards_text(count)}" if count else "",
    "capital": capital,
    "quoted": quoted,
    "cards": cards_text,
    "number": number_text,
    "duration": duration_text,
    "moment": moment_text,
    "hours": hours_text,
    "instead": lambda found: _instead(*found),
    "iso": lambda moment: iso(moment) or "",
    "version": version_text,
    "match": _match,
    "scope": _scope,
    "profiles": _choose(f"{ASK} for access to one"),
    "images": _choose("leave it out"),
    "accounts": _choose("leave the account out, since you are in no group"),
    "choices": _choose("type one in"),
    "hint": lambda hint: (hint or "choose from its list").rstrip("."),
    "field": lambda name: "The body" if name is None else quoted(name),
    "number_or_that": lambda value: "that" if type(value) is int and abs(value) > 10**18 else quoted(value),
    "members": lambda groups: f"members of {listing(groups, 'or')}" if groups else "certain users",
    "limit": lambda limit: cards_text(limit[0], f"{limit[1]} GPU" if limit[1] else "GPU"),
    "recovery": lambda seconds: "" if seconds is None else f"try again in {measured_text(seconds)}, or ",
    "gpu": lambda name: name if name and name.endswith("GPU") else f"{name or 'suitable'} GPU",
    "resource": lambda name: _RESOURCES.get(name.partition(",")[0], name),
    "volume": lambda claim: f"The volume {claim}" if claim else "Your home",
    "place": {"zone": "in zone", "node": "on node"}.__getitem__,
    "holder": lambda holder: " ".join(holder) if holder[1] else "default server",
    # All of the jobs, as the next of a sweep would take the home at once.
    "release": lambda holder: (
        "let your jobs end, or cancel them on the GPUs page" if holder[0] == "job" else "stop it first"
    ),
    "kept": lambda is_kept: ", with more kept for a member who is ahead in line" if is_kept else "",
    "losses": losses_text,
    "note": lambda note: f" (“{note}”)" if note else "",
    "quota": lambda rows: listing("{} ({} of {} in use, and this needs {})".format(*row) for row in rows),
}
_WAITS = ", so the job waits for it to stop"
_PARTS = {code: template.split("; ") for code, template in TEMPLATES.items()}


class _Writer(Formatter):
    """Fills in the templates for one kind of workload."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def write(self, reason: Reason, part: int, waits: str = _WAITS) -> str:
        return self.vformat(
            _PARTS[reason.code][part], (), {**reason.params, "kind": self._kind, "waits": waits}
        )

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Reason) and format_spec in ("", "advice", "obstacle"):
            return self.write(value, format_spec == "advice", "" if format_spec == "obstacle" else _WAITS)
        return _STYLES[format_spec](value)


def clause(reason: Reason, kind: str = "server") -> str:
    """The fact without a full stop, to begin a longer sentence with."""
    return _Writer(kind).write(reason, 0)


def fact(reason: Reason, kind: str = "server") -> str:
    """Why not, without the advice."""
    return f"{clause(reason, kind)}."


def advice(reason: Reason, kind: str = "server") -> str:
    """What to do next, as a sentence of its own."""
    return f"{capital(_Writer(kind).write(reason, 1))}."


def sentence(reason: Reason, kind: str = "server") -> str:
    """Why not, and what to do next. `kind` is "server" or "job"."""
    return f"{clause(reason, kind)}; {_Writer(kind).write(reason, 1)}."
