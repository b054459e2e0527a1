"""The memory of arrays and tensors, which goes straight to and from a file, beside the pickle.

Each array or storage claims a region of addresses. Regions that overlap are written as one block, so whatever
shared memory still does, even between NumPy and PyTorch.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, Callable, Iterator

from . import hub_token
from .devices import Devices
from .manifest import BLOCKS, damaged
from .problems import Unsaveable

_CHUNK = 4 << 20
_SMALL = 64 << 10  # below this, a thread for the checksum costs more than it saves
_ALIGNMENT = 64


def _at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def _as_tensor(storage: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Writer:
    def __init__(self) -> None:
        self._regions: list[tuple[str, int, int, int]] = []
        self._owners: list[Any] = []  # keeps the addresses valid
        self._scanner = hub_token.Scanner("utf-8", "utf-32-le")

    def claim(self, owner: Any, address: int, size: int, device: str = "cpu", text: bool = False) -> int:
        if device == "cpu" and size and (text or size <= _SMALL) and self._scanner.finds(_at(address, size)):
            raise Unsaveable(hub_token.WHY)
        self._regions.append((device, address, address + size, len(self._owners)))
        self._owners.append(owner)
        return len(self._owners) - 1

    def plan(self) -> dict[str, Any]:
        """The table that `Reader` needs, but for the checksums that `write` adds."""
        blocks: list[dict[str, Any]] = []
        places: list[Any] = [None] * len(self._regions)
        self._starts: list[tuple[int, Any]] = []
        for device, start, end, number in sorted(self._regions):
            first = self._starts[-1][0] if blocks else 0
            if blocks and device == blocks[-1]["device"] == "cpu" and start < first + blocks[-1]["size"]:
                size = max(blocks[-1]["size"], end - first)
                blocks[-1].update(size=size, shared=True, skew=first % _ALIGNMENT)
                places[number] = (len(blocks) - 1, start - first)
            else:
                places[number] = (len(blocks), 0)
                blocks.append({"device": device, "size": end - start})
                self._starts.append((start, self._owners[number]))
        total = 0
        for block in blocks:
            block["at"] = total
            total += block["size"]
        return {"blocks": blocks, "places": places, "bytes": total}

    def write(self, table: dict[str, Any], file: BinaryIO, check_time: Callable[[], None]) -> None:
        with ThreadPoolExecutor(1) as pool:
            for block, (address, owner) in zip(table["blocks"], self._starts):
                crc = 0
                for chunk in self._chunks(block, address, owner):
                    check_time()
                    summing = pool.submit(zlib.crc32, chunk, crc) if len(chunk) > _SMALL else None
                    file.write(chunk)
                    crc = summing.result() if summing else zlib.crc32(chunk, crc)
                block["crc"] = crc

    def _chunks(self, block: dict[str, Any], address: int, owner: Any) -> Iterator[bytes]:
        """Copies, so that a thread that writes to an array cannot make it differ from its checksum."""
        for start in range(0, block["size"], _CHUNK):
            size = min(_CHUNK, block["size"] - start)
            if block["device"] == "cpu":
                yield ctypes.string_at(address + start, size)
            else:
                part = _as_tensor(owner)[start : start + size].cpu()
                yield ctypes.string_at(part.data_ptr(), size)


class Reader:
    def __init__(self, table: dict[str, Any], file: BinaryIO, devices: Devices) -> None:
        self._table, self._file, self.devices = table, file, devices
        self._shared: dict[int, Any] = {}

    def shared(self, region: int) -> tuple[Any, int] | None:
        """For a region that overlaps others: an array of the block's bytes, and the region's offset in it."""
        number, offset = self._table["places"][region]
        block = self._table["blocks"][number]
        if not block.get("shared"):
            return None
        if number not in self._shared:
            memory = importlib.import_module("numpy").empty(block["size"] + _ALIGNMENT, "u1")
            padding = (block["skew"] - memory.ctypes.data) % _ALIGNMENT
            self.fill(region, memory.ctypes.data + padding)
            self._shared[number] = memory, padding
        memory, padding = self._shared[number]
        return memory, padding + offset

    def fill(self, region: int, address: int) -> None:
        self._read(region, lambda start, size: _at(address + start, size), lambda start, size: None)

    def fill_storage(self, region: int, storage: Any) -> None:
        if storage.device.type == "cpu":
            self.fill(region, storage.data_ptr())
        else:
            self.fill_in_chunks(region, storage)

    def fill_in_chunks(self, region: int, storage: Any) -> None:
        torch, target = sys.modules["torch"], _as_tensor(storage)
        # Two, as one is still being summed while the next is read.
        parts = torch.empty((2, min(_CHUNK, len(target))), dtype=torch.uint8, device="cpu")
        self._read(
            region,
            lambda start, size: _at(parts[start // _CHUNK % 2].data_ptr(), size),
            lambda start, size: target[start : start + size].copy_(parts[start // _CHUNK % 2, :size]),
        )

    def _read(
        self, region: int, room: Callable[[int, int], memoryview], deliver: Callable[[int, int], Any]
    ) -> None:
        block = self._table["blocks"][self._table["places"][region][0]]
        self._file.seek(block["at"])
        crc, summing = 0, None
        with ThreadPoolExecutor(1) as pool:  # starts no thread until it is used
            for start in range(0, block["size"], _CHUNK):
                view = room(start, min(_CHUNK, block["size"] - start))
                if self._file.readinto(view) != len(view):  # type: ignore[attr-defined]
                    raise damaged(BLOCKS)
                deliver(start, len(view))
                crc = summing.result() if summing else crc
                if start + _CHUNK < block["size"]:
                    summing = pool.submit(zlib.crc32, view, crc)
                else:
                    crc = zlib.crc32(view, crc)
        if crc != block["crc"]:
            raise damaged(BLOCKS)
