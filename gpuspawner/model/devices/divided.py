"""What is left of cards that can be had whole or in shares of any size.

Requests add up like those for any resource. Only what they leave free has to be worked out card by card.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .gpu_types import NVIDIA_GPU, share_mib

_ON_CARD = "card,"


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


class Room(dict[str, int]):
    """A node's free resources. Its nvidia.com/gpu are the unused cards, and it knows any size of share."""

    def __init__(self, cards: Sequence[Card], left: Mapping[str, int]) -> None:
        """`left` is what the node has, less the sum of all requests."""
        super().__init__({n: v for n, v in left.items() if not (n.startswith(_ON_CARD) or share_mib(n))})
        self._whole = Card("", min(card.memory_mib for card in cards), min(card.slots for card in cards))
        divided, unplaced = _placed(cards, left)
        for mib in unplaced:
            self._add(divided, mib)
        self.divided = len(divided)
        self[NVIDIA_GPU] -= len(divided)
        # Whoever waits for a whole card has those kept for them that are nearest to being empty.
        divided.sort(key=lambda card: card.memory_mib)
        self._open = divided[: max(0, len(divided) + min(0, self[NVIDIA_GPU]))]

    def _add(self, divided: list[Card], mib: int) -> None:
        """On the fullest card that has room, as HAMi is asked to. One that waits takes up the emptiest."""
        if fitting := [card for card in divided if card.holds(mib)]:
            memory, slots = self._whole.memory_mib, self._whole.slots  # HAMi weighs the two alike
            card = min(fitting, key=lambda card: card.memory_mib / memory + card.slots / slots)
        elif len(divided) < self[NVIDIA_GPU] or not divided:
            divided.append(card := self._whole)
        else:
            card = max(divided, key=lambda card: card.memory_mib)
        divided[divided.index(card)] = card.less(mib)

    def cards_for(self, resource: str) -> int:
        """How many cards have room for one of these."""
        mib = share_mib(resource)
        return max(0, self[NVIDIA_GPU]) + sum(bool(mib and card.holds(mib)) for card in self._open)

    def __missing__(self, resource: str) -> int:
        if not (mib := share_mib(resource)):
            raise KeyError(resource)
        return max(0, self[NVIDIA_GPU]) * self._whole.holds(mib) + sum(card.holds(mib) for card in self._open)

    def get(self, resource: str, default: Any = None, /) -> Any:
        return self[resource] if resource in self or share_mib(resource) else default


def _placed(cards: Sequence[Card], left: Mapping[str, int]) -> tuple[list[Card], list[int]]:
    """What is left of the cards that shares are known to be on, and the other shares, largest first."""
    whole, divided = {card.uuid: card for card in cards}, dict[str, Card]()
    unplaced = Counter({name: -value for name, value in left.items() if share_mib(name)})
    for name, value in left.items():
        if name.startswith(_ON_CARD) and not name.endswith(",0") and value < 0:
            _, resource, uuid, mib = name.split(",")
            unplaced[resource] += value
            if uuid in whole:
                divided[uuid] = divided.get(uuid, whole[uuid]).less(int(mib), -value)
    most = sum(card.slots for card in cards)  # any tenant can ask for a billion
    sizes = [share_mib(name) or 0 for name, shares in unplaced.items() for _ in range(min(shares, most))]
    return list(divided.values()), sorted(sizes, reverse=True)
