"""How full each home was when a server last measured it. The ledger keeps that across restarts."""

import hashlib
import posixpath
import time
from dataclasses import asdict

from cachetools import TTLCache

from ...controller.admission import Admission
from ...controller.notices import Notices
from ...ledger.notes import Notes
from ...messages.homes import fullness_warning
from ...model.cluster.objects import Claim
from ...model.homes.fullness import Fullness, Measurement
from ...model.times import DAY


class Gauges:
    def __init__(self, admission: Admission, notes: Notes, notices: Notices) -> None:
        self._admission, self._notes, self._notices = admission, notes, notices
        self._told: TTLCache[str, bool] = TTLCache(100_000, DAY)  # a home may hover around the mark

    def of(self, home: Claim) -> Fullness | None:
        stored = self._notes.read(_name(home))
        return Fullness(**stored).grown_to(home.size) if stored else None

    def is_in_the_way(self, home: Claim, mounted_at: str, path: str) -> bool:
        """Whether a mount at `path` would hide the owner's files, or fail because a file is there."""
        found = self.of(home)
        return bool(found and found.has(posixpath.relpath(path, mounted_at)))

    def warning(self, found: Fullness | None) -> str | None:
        return fullness_warning(found, self._admission.policy.homes.warn_at) if found else None

    def record(self, home: Claim, measured: Measurement, user: str) -> Fullness:
        earlier, found = self.of(home), Fullness.of(measured, home, time.time())
        if found.used is None and earlier and earlier.used is not None and not found.is_full:
            return found  # its server counts next, and until then the earlier figure is the better one
        self._notes.write(_name(home), asdict(found))
        if (warning := self.warning(found)) and not self.warning(earlier) and home.uid not in self._told:
            self._told[home.uid] = True
            self._notices.send(user, "Your home is running out of room", warning)
        return found


def _name(home: Claim) -> str:
    return f"home-{hashlib.sha256(home.uid.encode()).hexdigest()[:32]}"  # a folder's uid can be long
