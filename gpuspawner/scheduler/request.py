"""What is asked for, and what is granted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from ..model.annotations import Terms
from ..model.cluster.karpenter import Pool
from ..model.cluster.objects import Key
from ..model.devices.gpu_types import GpuType
from ..model.devices.labels import Offer
from ..model.policy.schema import Image, Profile
from ..model.reasons import Reason
from ..model.scheduling import Json
from .quota import Person


@dataclass(frozen=True)
class VolumeAffinity:
    """A volume's node affinity: the nodes on which the pod can mount it."""

    terms: tuple[Json, ...]
    reason: Reason  # why the pod cannot run elsewhere
    attached: bool = False  # the scheduler does not know about this kind, so the pod must say it


@dataclass(frozen=True)
class SoleHome:
    """A home that only one node can mount at a time."""

    claim: Key
    one_pod: bool


@dataclass(frozen=True)
class Request:
    """What a server or job asks for: who wants how many GPUs of which profile, for what pod."""

    person: Person
    profile: Profile
    count: int
    spec: Json  # the pod as the hub's settings make it, with the notebook as its first container
    pod: Key  # an earlier pod of this name is replaced, so it does not count
    images: tuple[Image, ...] = ()  # any one will do; none leaves the image in `spec`
    affinities: tuple[VolumeAffinity, ...] = ()
    sized: bool = False  # whether `spec` already has its GPUs, CPU and memory
    only: GpuType | None = None
    type_slug: str | None = None  # that a sweep stays on, which unlike `only` outlasts a change of driver
    home: SoleHome | None = None
    job: str | None = None  # its id; None for a server
    job_time: float | None = None
    may_scale_up: bool = False  # whether to try an autoscaler that nobody has declared, before it waits
    preemptible: bool = False  # a job that may pass its owner's limit, and is the first to go
    replaces: str | None = None  # for a switch: the id of the running server's lease, or "" if it has none
    requeued_at: float = 0  # when a job last came back to the queue after being preempted
    nodes: int = 1  # each with `count` GPUs and a pod of its own

    @property
    def total(self) -> int:
        """Its GPUs on all of its nodes, which is what limits and commitments weigh."""
        return self.count * self.nodes

    def takes(self, gpu: GpuType) -> bool:
        """Of the types that its profile matches."""
        return self.only in (None, gpu) and self.type_slug in (None, gpu.slug)

    @cached_property
    def home_affinity(self) -> VolumeAffinity | None:
        """The affinity that comes from its home being attached to a node."""
        return next((affinity for affinity in self.affinities if affinity.attached), None)

    @cached_property
    def time_limit(self) -> float | None:
        return min(filter(None, [self.job_time, self.profile.max_run_time]), default=None)


@dataclass(frozen=True)
class Size:
    """The notebook container's CPU and memory, where they differ from the hub's settings."""

    requests: Mapping[str, int] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    """Where a request is to run, on which GPUs, and with what size and image."""

    size: Size
    image: Image | None = None
    type: GpuType | None = None
    count: int = 0
    node: str | None = None  # None where the scheduler alone decides
    offer: Offer | None = None
    needs: Mapping[str, int] = field(default_factory=dict)  # the whole pod's requests
    spot: bool = False  # whether the cloud may take its node back
    pool: Pool | None = None  # that is to start a node for it
    terms: Terms = Terms()  # noqa: RUF009
    other_nodes: tuple[str, ...] = ()  # of a gang, each of which gives what `node` does

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node, *self.other_nodes) if self.node else ()

    @property
    def cards(self) -> Fraction:
        """On each node."""
        return self.type.cards * self.count if self.type else Fraction()
