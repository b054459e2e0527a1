"""What a card of the form says about paying: the hourly price, and the groups that could be charged."""

from collections.abc import Sequence

from ...messages.reasons import sentence
from ...model.devices.gpu_types import GpuType
from ...model.policy.schema import Policy, Profile
from ...model.scheduling import Json
from ...model.usage.prices import card_price, price_text
from ..pods.paying import Paying
from ..pods.site_code import lists_option


def account_choices(profile: Profile, paying: Paying) -> list[Json]:
    """The one that would pay is selected even if it is spent, so that it takes a choice to get round it."""
    names = [] if lists_option(profile, "account") else paying.accounts(profile)
    spent = {name: paying.charged(name).out_of_budget for name in names}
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


def hourly_price(types: Sequence[GpuType], counts: Sequence[int], policy: Policy) -> Json | None:
    """For one GPU of a profile, which may give any of several types."""
    found = [(card_price(policy.prices, gpu.model, gpu.name), gpu.cards) for gpu in types]
    if all(price is None for price, _ in found):
        return None
    prices = [round((price or 0) * float(cards), 4) for price, cards in found]
    least, most = min(prices), max(prices)
    amount = f"{price_text(least, None)} to " * (least < most) + price_text(most, policy.currency)
    text = f"{amount} an hour{' for each GPU' * (max(counts) > 1)}"
    return {"min": least, "max": most, "currency": policy.currency, "text": text}
