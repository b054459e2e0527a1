"""Admission's answer for one choice, as the form says it."""

from ...messages.reasons import fact, sentence
from ...messages.terms import terms_text
from ...model.annotations import Terms
from ...model.reasons import Reason
from ...model.scheduling import Json
from ...scheduler.admission.decision import Answer
from ...scheduler.allocator import Allocator
from ...scheduler.quota import Person
from ...scheduler.request import Assignment
from ...scheduler.snapshot import Snapshot

_SHORT = {"limit": "over the limit", "group": "over the limit", "busy": "not free now", "unknown": "unknown"}
_OPEN: Json = {
    "available": True,
    "waits": False,
    "reason": None,
    "code": None,
    "brief": None,
    "borrowed": False,
    "terms": None,
}


class Verdicts:
    """For one form, most of whose choices have the same terms."""

    def __init__(self, allocator: Allocator, person: Person, snapshot: Snapshot) -> None:
        self._allocator, self._user, self._snapshot = allocator, person.owner.user, snapshot
        self._texts: dict[tuple[Terms, str | None], str | None] = {}

    def __call__(self, answer: Answer) -> Json:
        return _OPEN | (self._of_grant(answer) if isinstance(answer, Assignment) else self._of_reason(answer))

    def _of_grant(self, assignment: Assignment) -> Json:
        borrowed = bool(assignment.terms.borrowed)
        return {
            "brief": "new node" if assignment.pool else "borrowed" if borrowed else None,
            "borrowed": borrowed,
            "terms": self._terms(assignment) if assignment.count else None,
        }

    def _of_reason(self, reason: Reason) -> Json:
        if closed := self._allocator.closed(reason):
            brief = _SHORT.get(closed.label, "not available")
            return {"available": False, "reason": sentence(closed), "code": closed.code, "brief": brief}
        return {"waits": True, "reason": fact(reason), "code": reason.code, "brief": "waits"}

    def _terms(self, assignment: Assignment) -> str | None:
        calendar, policy = self._snapshot.calendar, self._snapshot.policy
        terms, node = key = assignment.terms, assignment.node if calendar.maintenance else None
        if key not in self._texts:
            self._texts[key] = terms_text(terms, self._user, node, calendar, policy)
        return self._texts[key]
