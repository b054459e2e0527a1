"""Which GPU a job gets when it names no profile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...model.devices.gpu_types import GpuType
from ...model.wording import listing
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .decision import Answer, decide, presumed_type
from .node_classes import representatives
from .pools import node_templates

_NOW, _NEW_NODE, _IN_LINE, _BEHIND_OWN_SERVER, _NEVER = range(5)


@dataclass(frozen=True)
class Choice:
    """A request, which is kept to one type if its profile has both whole cards and parts of them."""

    request: Request
    types: tuple[GpuType, ...]

    @property
    def is_whole(self) -> bool:
        return all(gpu.is_whole and not gpu.is_replica for gpu in self.types)

    @property
    def text(self) -> str:
        names = listing(dict.fromkeys(gpu.name for gpu in self.types), "or", most=4)
        if self.is_whole:
            return f"The hub chose {names}; name a profile to get another GPU."
        return f"The hub chose {names}, which is only part of a card, as no whole card can run it."


def types_for(request: Request, snapshot: Snapshot) -> tuple[GpuType, ...]:
    """Those on the nodes that it may use or start."""
    startable = (template.candidate for template in node_templates(request, snapshot))
    return tuple(dict.fromkeys(one.offer.type for one in (*representatives(request, snapshot), *startable)))


def choose(requests: Sequence[Request], snapshot: Snapshot) -> Choice:
    """Whole cards come first, even if they must be waited for; then the soonest, and then the order given.

    A part of a card can be ten times slower, or too small, and a sweep would stay on it to its end.
    """
    unhindered = snapshot.with_quota_free()  # a full limit is no reason for another GPU

    def rank(choice: Choice) -> tuple[int, bool, int, float]:
        delay = _delay(decide(choice.request, unhindered))
        return (
            max(delay, _IN_LINE),
            not choice.is_whole,
            delay,
            -float(min(gpu.cards for gpu in choice.types)),
        )

    return min((choice for request in requests for choice in _choices(request, snapshot)), key=rank)


def _choices(request: Request, snapshot: Snapshot) -> Iterator[Choice]:
    types = types_for(request, snapshot) or (presumed_type(request, snapshot.inventory),)
    if len({(gpu.is_whole, gpu.cards) for gpu in types}) == 1:
        yield Choice(request, types)
    else:
        yield from (Choice(replace(request, type_slug=gpu.slug), (gpu,)) for gpu in types)


def _delay(answer: Answer) -> int:
    if isinstance(answer, Assignment):
        return _NOW if answer.node else _NEW_NODE
    return _BEHIND_OWN_SERVER if answer.is_own else _IN_LINE if answer.retryable else _NEVER
