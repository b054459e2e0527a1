"""What is wrong with the hub's own parts, for its admins."""

import time
from collections.abc import Callable
from itertools import chain, islice
from typing import NamedTuple

from ..diagnostics.commitments import explained, out_of_reach
from ..ledger.writer import Ledger
from ..model.policy.promises import Path, warnings_about
from ..model.policy.text import key_text
from ..model.usage.idleness import is_enforced
from ..model.wording import ended
from ..scheduler.booking import Shortfall, shortfalls
from ..scheduler.calendar import Calendar
from ..scheduler.commitments import Commitments
from ..scheduler.snapshot import Snapshot
from .activity import Activity
from .admission import Admission
from .keeper_health import KeeperHealth
from .notices import Notices

# Of the hub's time, the most that all open pages and forms together take to look for shortfalls.
_SHARE = 0.01
_LONGEST_REUSE = 60
_MOST_WARNINGS = 20


class _Survey(NamedTuple):
    calendar: Calendar
    sentences: list[str]
    good_until: float


class Problems:
    def __init__(
        self, admission: Admission, activity: Activity, keeper: KeeperHealth, ledger: Ledger, notices: Notices
    ) -> None:
        self._admission, self._activity = admission, activity
        self._keeper, self._ledger, self._notices = keeper, ledger, notices
        self.others: list[Callable[[], str | None]] = []  # of parts that have no series in the metrics
        self._survey: _Survey | None = None
        self._out_of_reach: tuple[Commitments, list[tuple[Path, str]]] | None = None

    @property
    def can_judge(self) -> bool:
        return self._admission.inventory.knows_nodes and not self._admission.not_ready

    def survey(self) -> tuple[Snapshot, list[Shortfall]]:
        """Look afresh, which visits every lease and every node."""
        allocator, began = self._admission.allocator, time.thread_time()
        snapshot, commitments = allocator.granted(), allocator.calendars.commitments
        found = shortfalls(snapshot) if self.can_judge else []
        sentences = [explained(one, commitments, snapshot.inventory, snapshot.now) for one in found]
        reuse = min(_LONGEST_REUSE, (time.thread_time() - began) / _SHARE) if self.can_judge else 0
        self._survey = _Survey(snapshot.calendar, sentences, time.monotonic() + reuse)
        return snapshot, found

    def shortfalls(self) -> list[str]:
        """The guarantees and reservations that cannot be kept. A change of calendar shows at once."""
        if not (calendar := self._admission.allocator.calendars.calendar).moments or not self.can_judge:
            return []
        last = self._survey
        if not (last and last.calendar is calendar and time.monotonic() < last.good_until):
            self.survey()
        assert self._survey
        return self._survey.sentences

    def policy_warnings(self) -> list[str]:
        commitments = self._admission.allocator.calendars.commitments
        if not (self._out_of_reach and self._out_of_reach[0] is commitments):
            self._out_of_reach = commitments, list(islice(out_of_reach(commitments), _MOST_WARNINGS))
        found = chain(self._out_of_reach[1], warnings_about(commitments.policy, time.time()))
        return [policy_problem(*remark) for remark in islice(found, _MOST_WARNINGS)]

    def by_part(self) -> dict[str, str | None]:
        # A hub that reads no GPUs on purpose goes by what its servers say.
        needs_readings = is_enforced(self._admission.policy) and self._activity.sources.interval
        return {
            "keeper": self._keeper.problem,
            "policy": self._admission.source.problem,
            "guarantees": " ".join(self.shortfalls()) or None,
            "rights": self._admission.view.missing_rights,
            "ledger": self._ledger.problem,
            "notices": self._notices.problem,
            "utilisation": self._activity.problem if needs_readings else None,
        }

    def sentences(self) -> list[str]:
        parts = [problem for part, problem in self.by_part().items() if part != "guarantees"]
        others = (problem() for problem in self.others)
        return list(filter(None, [*parts, *self.shortfalls(), *others, *self.policy_warnings()]))


def policy_problem(path: Path, remark: str) -> str:
    return ended(f"In the policy's {key_text(path)}, {remark}")
