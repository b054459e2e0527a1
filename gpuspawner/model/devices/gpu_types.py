"""A GPU type: one kind of unit that a pod can ask for."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Literal

from ..quantities import MIB, size_text, sold_gb
from .models import is_model, known_model, short_name

Sharing = Literal["none", "mig", "time-slicing", "mps", "memory", "shared-unknown"]
Source = Literal["dra", "hami"]

NVIDIA_GPU = "nvidia.com/gpu"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"  # by which a container asks NVIDIA's runtime for cards
# HAMi's: MiB of each card, or per cent of its memory, and per cent of its cores.
CARD_PARTS = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
IMPLICIT = "deviceclass.resource.kubernetes.io/"  # with a DeviceClass's name, a resource that is made a claim
# The next three name no resource of a cluster's. They let GPUs from other sources be counted like a plugin's.
CLAIMED = "nvidia.com/gpu.claimed"  # whatever a site's own ResourceClaim gets
MODEL_MARK = "--"  # between a resource and a model, on a node that has several
_SHARE = re.compile(r"nvidia\.com/gpu\.([1-9][0-9]{0,20})mib")
_IN_PERCENT = re.compile(r"nvidia\.com/gpu\.([1-9][0-9]?)percent")

_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(gpu([.-](?!mem|core)[\w.-]+)?|mig-[\w.-]+)"
    r"|nvidia\.com/(tesla-|geforce-)?([abhlptv]|g[bh]|rtx-?a?)\d{1,4}[\w.-]*"  # renamed after their model
    r"|amd\.com/(gpu|[a-z]px_nps\d)|gpu\.intel\.com/(i915|xe)"
)
# Such as Volcano's volcano.sh/vgpu-number. NVIDIA's network cards have resources under nvidia.com too.
_LIKE_A_GPU = re.compile(
    r"(?!amd\.com/|gpu\.intel\.com/).*(gpu|cuda).*|nvidia\.com/.*(geforce|quadro|rtx|tesla|titan).*", re.I
)
_MIG_PROFILE = re.compile(r"(?:([1-8])c\.)?([1-8])g\.(\d+)gb")
_VENDORS = {"nvidia.com": "NVIDIA", "amd.com": "AMD", "gpu.intel.com": "Intel"}


@lru_cache(maxsize=1024)
def is_gpu(resource: str) -> bool:
    return _GPU_RESOURCE.fullmatch(resource) is not None


def asks_for_gpus(resource: str) -> bool:
    """Whether it is a GPU, or says how much of one a container gets."""
    return is_gpu(resource) or resource in CARD_PARTS


def is_unknown_gpu(resource: str) -> bool:
    """Whether it may give an NVIDIA card, or a share of one, in units that cannot be counted as cards."""
    is_counted = asks_for_gpus(resource) or resource.startswith(IMPLICIT)
    return not is_counted and _LIKE_A_GPU.fullmatch(resource) is not None


def vendor(resource: str) -> str:
    return _VENDORS[resource.partition("/")[0]]


def mig_profile_of(resource: str) -> str | None:
    _, found, profile = resource.removesuffix(".shared").partition("nvidia.com/mig-")
    return profile.partition(MODEL_MARK)[0] if found else None


def share_resource(mib: int) -> str:
    return f"{NVIDIA_GPU}.{mib}mib"


@lru_cache(maxsize=1024)
def share_mib(resource: str) -> int | None:
    """The memory of one unit, if the resource is a share of a card by memory."""
    return int(match[1]) if (match := _SHARE.fullmatch(resource)) else None


@dataclass(frozen=True)
class GpuType:
    """A whole card, a MIG slice or a share of one model. A field is None if the node does not say."""

    resource: str
    model: str | None = None
    memory_mib: int | None = None
    sharing: Sharing | None = None
    replicas: int | None = None
    mig_profile: str | None = None
    source: Source | None = None  # None for a device plugin
    max_shares: int | None = None  # of a card that can be divided by memory
    card_mib: int | None = None  # for such a share: the memory of its card

    def __hash__(self) -> int:
        return hash(self.model or self.resource)  # far quicker than of every field, and types are few

    @classmethod
    def of_resource(cls, resource: str, model: str | None = None) -> "GpuType":
        """The type, as far as the resource's name alone tells it."""
        if mib := share_mib(resource):
            return cls(resource, model, mib, "memory", source="hami")
        profile = mig_profile_of(resource)
        shared: Sharing | None = "shared-unknown" if resource.endswith(".shared") else None
        return cls(resource, model, sharing="mig" if profile else shared, mig_profile=profile)

    def share(self, mib: int) -> "GpuType | None":
        """So much of this card's memory, if it can be divided and has that much."""
        if not (self.max_shares and self.is_whole and self.memory_mib and 0 < mib <= self.memory_mib):
            return None
        return replace(
            self, resource=share_resource(mib), memory_mib=mib, sharing="memory", card_mib=self.memory_mib
        )

    def share_named(self, resource: str) -> "GpuType | None":
        """The share of this card that a resource stands for, in MiB or per cent, if it has one."""
        if percent := _IN_PERCENT.fullmatch(resource):
            return self.share((self.memory_mib or 0) * int(percent[1]) // 100)
        return self.share(share_mib(resource) or 0)

    @property
    def undivided(self) -> "GpuType":
        """The type that nodes offer: a share's card, and otherwise this one."""
        if not self.card_mib:
            return self
        return replace(self, resource=NVIDIA_GPU, memory_mib=self.card_mib, sharing="none", card_mib=None)

    @property
    def per_card(self) -> int:
        """How many units one of the `undivided` type makes."""
        return max(1, min(self.max_shares or 1, (self.card_mib or 0) // (self.memory_mib or 1)))

    def displaces(self, other: "GpuType") -> int:
        """The most units of the other type that one of this keeps from being used on its node."""
        if self.resource == other.resource or not (self.max_shares and other.max_shares):
            return int(self.resource == other.resource)
        return min(other.per_card, -(-(self.memory_mib or 0) // (other.memory_mib or 1)))

    @property
    def is_claimed(self) -> bool:
        """Whether a pod asks for it with a claim, which selects the type without the help of labels."""
        return self.source == "dra"

    @property
    def plain_resource(self) -> str:
        """The resource that a site's settings would name to get it."""
        return self.resource.partition(MODEL_MARK)[0] if self.is_claimed else self.resource

    def may_get(self, other: "GpuType") -> bool:
        """Whether a pod that asks for this type could be given the other, unless it is kept off its nodes."""
        if self.is_claimed:  # a node with several models has another name for the same GPU
            return replace(other, resource=self.resource) == self
        return other.plain_resource == self.undivided.resource

    @cached_property
    def cards(self) -> Fraction:
        """How much of a limit one unit takes. A unit whose sharing is unknown is a whole card."""
        if self.card_mib and self.memory_mib and self.memory_mib < self.card_mib:
            # Of the size on the box, so that 20 GB of an 80 GB card is a quarter.
            return Fraction(self.memory_mib, max(self.card_mib, sold_gb(self.card_mib) * 1024))
        share = Fraction(1, self.replicas or 1)
        if match := _MIG_PROFILE.match(self.mig_profile or ""):
            slices = int(match[1] or match[2])
            share *= min(Fraction(1), Fraction(slices, self._slices_per_card(int(match[2]), int(match[3]))))
        return share

    @cached_property
    def rough_cards(self) -> float:
        """For sizes and prices, where a fraction would be slow. No limit uses it."""
        return float(self.cards)

    def _slices_per_card(self, slices: int, memory_gb: int) -> int:
        if model := known_model(self.model):
            return model.mig_slices
        return 4 if memory_gb in (6 * slices, 24 * slices) else 7  # the A30 and the RTX PRO 6000

    @cached_property
    def memory_gb(self) -> int | None:
        if match := _MIG_PROFILE.match(self.mig_profile or ""):
            return int(match[3])
        if self.sharing == "memory":
            return (self.memory_mib or 0) // 1024 or None
        return sold_gb(self.memory_mib) if self.memory_mib else None

    @property
    def is_whole(self) -> bool:
        return self.sharing in ("none", None)

    @cached_property
    def is_replica(self) -> bool:
        """Whether a unit shares its card's cores. Two are no faster than one, and may be rejected."""
        is_shared = self.sharing in ("memory", "shared-unknown")
        return (self.replicas or 1) > 1 or is_shared or ".shared" in self.resource

    def is_model(self, wanted: str) -> bool:
        return is_model(wanted, self.model, sold_gb(self.card_mib) if self.card_mib else self.memory_gb)

    @cached_property
    def order(self) -> tuple[bool, bool, int, str]:
        """Best first: whole cards before shares, and small before large."""
        return not self.is_whole, self.is_replica, self.memory_gb or 0, repr(self)

    @cached_property
    def name(self) -> str:
        """Such as `A100 40 GB`, `H100 slice 1g.10gb`, `Shared T4 16 GB` or `6 GB share of T4 16 GB`."""
        model = short_name(self.model) if self.model else f"{vendor(self.resource)} GPU"
        if self.sharing == "memory" and self.memory_mib:  # prices go by the size at the end, the card's
            card = self.undivided.name if self.card_mib else model
            return f"{size_text(self.memory_mib * MIB)} share of {card}"
        if self.mig_profile:
            model += f" slice {self.mig_profile}"
        elif self.memory_gb:
            model += f" {self.memory_gb} GB"
        return f"Shared {model}" if self.is_replica else model

    @cached_property
    def slug(self) -> str:
        """The type's default profile name. It depends on no other type, so saved options stay valid."""
        known = known_model(self.model)
        unnamed = "gpu" if vendor(self.resource) == "NVIDIA" else f"{vendor(self.resource)} gpu"
        words = [short_name(self.model) if self.model else unnamed]
        if self.mig_profile:
            words.append(self.mig_profile)
        elif self.memory_gb and not (known and known.sizes_gb == (self.memory_gb,)):
            words.append(f"{self.memory_gb}gb")
        if self.is_replica:
            words.append("mps" if self.sharing == "mps" else "shared")
        return "-".join(re.findall(r"[a-z0-9]+", " ".join(words).lower()))

    @property
    def sharing_text(self) -> str:
        ways = f" {self.replicas} ways" if (self.replicas or 1) > 1 else ""
        return {
            None: "sharing unknown",
            "none": "whole card",
            "mig": "MIG slice" + (f", time-sliced{ways}" if self.is_replica else ""),
            "time-slicing": f"time-sliced{ways}",
            "mps": f"split{ways} by MPS",
            "memory": "part of a card",
            "shared-unknown": "shared with others",
        }[self.sharing]


@lru_cache(maxsize=1024)
def interned(gpu: GpuType) -> GpuType:
    """One object for equal types, which then compare at once and work out their properties only once."""
    return gpu
