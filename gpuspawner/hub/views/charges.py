"""What a card of the form says about paying: the hourly price, and the groups that could be charged."""

from collections.abc import Sequence
from functools import cache
from itertools import chain

from ...messages.reasons import sentence
from ...model.devices.gpu_types import GpuType
from ...model.policy.schema import Policy, Profile
from ...model.scheduling import Json
from ...model.usage.prices import card_price, price_text
from ...scheduler.quota import Person
from ..pods.paying import Paying
from ..pods.site_code import lists_option


class Charges:
    """For one form, which reads each profile's accounts and each group's budget once."""

    def __init__(self, paying: Paying) -> None:
        self._paying, self._charged = paying, cache(paying.charged)
        self._accounts: dict[tuple[str, str | None], list[str]] = {}

    def _accounts_of(self, profile: Profile) -> list[str]:
        # The choices of a `profile_list` entry may differ in their GPU.
        if (key := (profile.slug, profile.gpu.resource if profile.gpu else None)) not in self._accounts:
            self._accounts[key] = self._paying.accounts(profile)
        return self._accounts[key]

    def choices(self, profile: Profile) -> list[Json]:
        """The one that would pay is selected even if it is spent, so that getting round it takes a choice."""
        names = [] if lists_option(profile, "account") else self._accounts_of(profile)
        spent = {name: self._charged(name).out_of_budget for name in names}
        return [
            {
                "name": name,
                "selected": name == names[0],
                "available": not reason,
                "reason": reason and sentence(reason),
                "brief": reason and "budget used up",
            }
            for name, reason in sorted(spent.items())
        ]

    def payer(self, profile: Profile) -> Person:
        """The user, charged to an account that has hours left if they can choose one."""
        names = self._accounts_of(profile)
        offered = () if lists_option(profile, "account") else names
        able = (name for name in offered if not self._charged(name).out_of_budget)
        return self._charged(next(chain(able, names), None))


def hourly_price(types: Sequence[GpuType], counts: Sequence[int], policy: Policy) -> Json | None:
    """For one GPU of a profile, which may give any of several types."""
    found = [(card_price(policy.prices, gpu.model, gpu.name), gpu.rough_cards) for gpu in types]
    if all(price is None for price, _ in found):
        return None
    prices = [round((price or 0) * cards, 4) for price, cards in found]
    least, most = min(prices), max(prices)
    amount = f"{price_text(least, None)} to " * (least < most) + price_text(most, policy.currency)
    text = f"{amount} an hour{' for each GPU' * (max(counts) > 1)}"
    return {"min": least, "max": most, "currency": policy.currency, "text": text}
