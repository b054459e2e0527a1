"""The spawn option `account`: which group pays for a profile, and what its user chose before."""

import time
from functools import cached_property
from typing import Any

from ...controller.admission import Admission
from ...model.policy.schema import Profile
from ...model.reasons import Reason, Refused
from ...scheduler.admission.budgets import charged_to, in_order_of_charge
from ...scheduler.admission.charging import payers
from ...scheduler.admission.decision import presumed_types
from ...scheduler.admission.profiles import title
from ...scheduler.quota import Person
from ..accounts import group_sizes
from ..state import ACCOUNTS_KEY, Spawner, with_values
from . import site_code

_REMEMBERED = 10


class Paying:
    """One user's accounts. Their choices are kept with their default server, and hold for all their work."""

    def __init__(self, spawner: Spawner, person: Person, admission: Admission) -> None:
        self._spawner, self._person, self._admission = spawner, person, admission

    @property
    def _chosen(self) -> list[str]:
        """The latest first."""
        record = self._spawner.user.orm_spawners.get("")
        return list(((record and record.state) or {}).get(ACCOUNTS_KEY, ()))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return group_sizes(self._spawner.user)

    def accounts(self, profile: Profile) -> list[str]:
        """The groups that could pay for a profile. The first does, unless another is asked for."""
        admission, entry = self._admission, getattr(profile, "entry", None) or {}
        if len(self._person.groups) < 2:
            return list(self._person.groups)
        granting = entry.get("allowed_groups") or profile.groups or ()
        granting = [granting] if isinstance(granting, str) else list(map(str, granting))
        found = payers(self._person, granting, presumed_types(profile, admission.inventory), admission.policy)
        if len(found) < 2:
            return found
        found.sort(key=lambda name: self._sizes.get(name, 0))  # a lab, before the whole of its department
        return in_order_of_charge(found, self._chosen, admission.policy, admission.history.usage, time.time())

    def charged(self, group: str | None) -> Person:
        admission = self._admission
        return charged_to(group, self._person, admission.policy, admission.history.usage, time.time())

    def person_for(self, profile: Profile, asked: Any) -> Person:
        """The user, as charged for a profile with this value of the option. Raises Refused."""
        accounts = self.accounts(profile)
        if asked in accounts:
            return self.charged(asked)
        is_asked = asked not in (None, "") and profile.gpu
        if is_asked and not site_code.owns_option(self._spawner, profile, "account"):
            raise Refused(Reason("no_such_account", value=asked, profile=title(profile), choices=accounts))
        return self.charged(next(iter(accounts), None))

    def settle(self, profile: Profile, asked: Any) -> dict[str, str]:
        """Remember a new request's choice. Returns the option that keeps later choices from changing it."""
        accounts, chosen = self.accounts(profile), self._chosen
        if len(accounts) < 2 or not profile.gpu:
            return {}
        if asked in accounts and [asked] != chosen[:1]:
            record, latest = self._spawner.user.spawner.orm_spawner, list(dict.fromkeys([asked, *chosen]))
            record.state = with_values(record.state or {}, {ACCOUNTS_KEY: latest[:_REMEMBERED]})
            self._spawner.user.db.commit()
        return {"account": accounts[0]} if asked in (None, "") and accounts[0] in chosen else {}
