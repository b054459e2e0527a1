"""What is left of cards that can be had whole or in shares of any size.

Requests add up like those for any resource. Only what they leave free has to be worked out card by card.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from .gpu_types import NVIDIA_GPU, share_mib

_ON_CARD, _APART = "card,", "apart,"


class Card(NamedTuple):
    """A card, or what is left of it."""

    uuid: str
    memory_mib: int
    slots: int  # how many pods it takes

    def holds(self, mib: int) -> int:
        """How many shares of this size."""
        return max(0, min(self.slots, self.memory_mib // mib))

    def less(self, mib: int, shares: int = 1) -> "Card":
        return Card(self.uuid, self.memory_mib - mib * shares, self.slots - shares)


def on_card(resource: str, uuid: str, mib: int = 0) -> str:
    """An entry beside a GPU in a pod's requests, which says where it is. Only a share has a size."""
    return f"{_ON_CARD}{resource},{uuid},{mib}"


def unshared_on_cards(requests: Mapping[str, int]) -> Iterator[tuple[str, str, int]]:
    """The resource, the card and the units of each `on_card` entry that is not a share's."""
    for name, units in requests.items():
        if name.startswith(_ON_CARD) and name.endswith(",0"):
            _, resource, uuid, _ = name.split(",")
            yield resource, uuid, units


def apart(resource: str, shares: int) -> str:
    """An entry beside a request for shares, which says that so many of them need a card each."""
    return f"{_APART}{resource},{shares}"


class Room(dict[str, int]):
    """A node's free resources. Its nvidia.com/gpu are the unused cards, and it knows any size of share."""

    def __init__(self, cards: Sequence[Card], left: Mapping[str, int]) -> None:
        """`left` is what the node has, less the sum of all requests."""
        super().__init__(
            {n: v for n, v in left.items() if not (n.startswith((_ON_CARD, _APART)) or share_mib(n))}
        )
        self._whole = Card("", min(card.memory_mib for card in cards), min(card.slots for card in cards))
        divided, unplaced = _placed(cards, left)
        for mib, shares in unplaced:
            used: list[int] = []
            for _ in range(shares):
                used.append(self._add(divided, mib, used))
        self.divided = len(divided)
        self[NVIDIA_GPU] -= len(divided)
        # Whoever waits for a whole card has those kept for them that are nearest to being empty.
        divided.sort(key=lambda card: card.memory_mib)
        self._open = divided[: max(0, len(divided) + min(0, self[NVIDIA_GPU]))]

    def _add(self, divided: list[Card], mib: int, but: Container[int]) -> int:
        """On the fullest card that has room, as HAMi is asked to. One that waits takes up the emptiest."""
        others = [n for n in range(len(divided)) if n not in but]
        if fitting := [n for n in others if divided[n].holds(mib)]:
            memory, slots = self._whole.memory_mib, self._whole.slots  # HAMi weighs the two alike
            chosen = min(fitting, key=lambda n: divided[n].memory_mib / memory + divided[n].slots / slots)
        elif len(divided) < self[NVIDIA_GPU] or not others:
            chosen = len(divided)
            divided.append(self._whole)
        else:
            chosen = max(others, key=lambda n: divided[n].memory_mib)
        divided[chosen] = divided[chosen].less(mib)
        return chosen

    def __missing__(self, resource: str) -> int:
        if resource.startswith(_APART):
            _, share, shares = resource.split(",")
            each = self._each_holds(share_mib(share) or 1)
            # So many pods fit if each card gives no more than one share to each of them.
            return next(n for n in count() if sum(min(n + 1, one) for one in each) < (n + 1) * int(shares))
        if not (mib := share_mib(resource)):
            raise KeyError(resource)
        return sum(self._each_holds(mib))

    def _each_holds(self, mib: int) -> list[int]:
        return [self._whole.holds(mib)] * self[NVIDIA_GPU] + [card.holds(mib) for card in self._open]

    def get(self, resource: str, default: Any = None, /) -> Any:
        return (
            self[resource]
            if resource in self or share_mib(resource) or resource.startswith(_APART)
            else default
        )


def _placed(cards: Sequence[Card], left: Mapping[str, int]) -> tuple[list[Card], list[tuple[int, int]]]:
    """What is left of the cards that shares are known to be on, and the other shares, largest first.

    Each of those is a size, and how many of that size have to be on different cards.
    """
    whole, divided = {card.uuid: card for card in cards}, dict[str, Card]()
    unplaced = Counter({name: -value for name, value in left.items() if share_mib(name)})
    sizes: list[tuple[int, int]] = []
    for name, value in left.items():
        if name.startswith(_APART) and value < 0:
            _, resource, together = name.split(",")
            unplaced[resource] += value * int(together)
            sizes += [(share_mib(resource) or 0, int(together))] * -value
        elif name.startswith(_ON_CARD) and not name.endswith(",0") and value < 0:
            _, resource, uuid, mib = name.split(",")
            unplaced[resource] += value
            if uuid in whole:
                divided[uuid] = divided.get(uuid, whole[uuid]).less(int(mib), -value)
    most = sum(card.slots for card in cards)  # any tenant can ask for a billion
    sizes += [
        (share_mib(name) or 0, 1) for name, shares in unplaced.items() for _ in range(min(shares, most))
    ]
    return list(divided.values()), sorted(sizes, reverse=True)
