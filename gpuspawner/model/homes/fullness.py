"""How full a home is, from what its server measures."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field

from ..cluster.objects import Claim
from ..quantities import GIB, MIB

_Bytes = Annotated[int, Field(strict=True, ge=0, lt=2**70)]
_Checksum = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
# A file system that is made on a volume is a little smaller than the volume, and clouds round sizes.
_OWN_DISK = (0.85, 1.1)
_FULL = MIB
_LOW_ON_SHARED_DISK = GIB


class Measurement(BaseModel):
    """A server's report on the file system that its home is on."""

    total: _Bytes
    used: _Bytes
    free: _Bytes
    out_of_inodes: bool = False
    counted: _Bytes | None = None  # the home's own files, which are added up only if the hub asks
    names: Annotated[list[_Checksum], Field(max_length=1000)] = []  # of what is at the top of the home


@dataclass(frozen=True)
class Fullness:
    """A home as it was last measured. It is stored, so its format is permanent."""

    at: float
    used: int | None  # None until the files on a shared disk have been counted
    free: int  # on its disk
    size: int | None  # of its claim at that time. A folder has none
    shares_disk: bool  # as a hostPath or NFS volume does, whose size nothing enforces
    out_of_inodes: bool = False
    names: Sequence[int] = ()

    @classmethod
    def of(cls, found: Measurement, home: Claim, now: float) -> "Fullness":
        least, most = _OWN_DISK
        sizes = filter(None, [home.capacity, home.requested])  # which differ while it grows
        is_own = any(least <= found.total / size <= most for size in sizes)
        used = found.used if is_own else found.counted
        return cls(now, used, found.free, home.size, not is_own, found.out_of_inodes, found.names)

    def grown_to(self, size: int | None) -> "Fullness":
        """The figures for a home that has grown to `size` while no server was there to measure it."""
        if not (size and self.size and size > self.size):
            return self
        if self.shares_disk:
            return replace(self, size=size)
        return replace(self, size=size, free=self.free + size - self.size, out_of_inodes=False)

    @property
    def limit(self) -> int | None:
        return self.size if self.shares_disk else (self.used or 0) + self.free

    @property
    def percent(self) -> int | None:
        if self.used is None or not self.limit:
            return None
        return 100 if self.free < _FULL and not self.shares_disk else 100 * self.used // self.limit

    @property
    def is_full(self) -> bool:
        """Whether writing fails."""
        return self.free < _FULL or self.out_of_inodes

    @property
    def is_disk_low(self) -> bool:
        return self.shares_disk and self.free < _LOW_ON_SHARED_DISK

    def has(self, name: str) -> bool:
        """Whether a file, or a folder with something in it, has this name at the top of the home."""
        return zlib.crc32(name.encode()) in self.names

    def is_over(self, percent: float) -> bool:
        return (self.percent or 0) >= percent
