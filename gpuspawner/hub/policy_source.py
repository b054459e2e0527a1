"""The policy in force: read from its file again when that changes, and never replaced by a bad one."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..rules.policy.model import Policy
from ..rules.policy.text import (
    MAX_POLICY_BYTES,
    Host,
    Mistake,
    PolicyError,
    Reading,
    read_policy,
    read_policy_dict,
)


class PolicySource:
    def __init__(self, path: str, content: Mapping[str, Any], host: Host, log: logging.Logger) -> None:
        self._path = os.path.abspath(os.path.expanduser(path)) if path else None
        self._content, self._host, self._log = content, host, log
        self._lock = asyncio.Lock()
        self._read_at: object = object()
        self._good: Policy | None = None
        self._fallback = Policy()
        self.problem: str | None = None  # for admins
        self.origin = self._path or "GPUSpawner.policy"
        self.loaded_at: float | None = None  # of the one in force
        self.listeners: set[Callable[[], None]] = set()  # called when a new policy comes into force

    @property
    def policy(self) -> Policy:
        return self._good or self._fallback

    @property
    def doubt(self) -> str | None:
        if self._good is None:
            return "The hub's GPU policy has a mistake, so no GPU can be granted; tell your administrator."
        return None

    async def refresh(self) -> None:
        if self._signature() == self._read_at:
            return
        async with self._lock:
            if (signature := self._signature()) == self._read_at:
                return
            try:
                reading = await asyncio.to_thread(self._read)
            except PolicyError as error:
                effect = (
                    "the last good one stays in force"
                    if self._good
                    else "no GPU is granted until it is fixed"
                )
                self.problem = f"The GPU policy has mistakes, so {effect}:\n{error}"
                self._log.error("%s", self.problem)
            else:
                for warning in reading.warnings:
                    self._log.warning("%s", warning)
                if self._path:
                    self._log.info("Loaded the GPU policy from %s", self._path)
                self._good, self.problem, self.loaded_at = reading.policy, None, time.time()
                for listener in list(self.listeners):
                    listener()
            self._read_at = signature

    def _signature(self) -> object:
        try:
            stat = os.stat(self._path) if self._path else None
        except OSError as error:
            return error.errno
        # A ConfigMap is updated by swapping a link, which changes the inode.
        return stat and (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)

    def _read(self) -> Reading:
        if self._path is None:
            return read_policy_dict(self._content, "GPUSpawner.policy", self._host)
        if self._content:
            raise self._unreadable("GPUSpawner.policy is set as well as policy_file; keep one")
        try:
            with open(self._path, "rb") as file:
                data = file.read(MAX_POLICY_BYTES + 1)
        except OSError as error:
            raise self._unreadable(
                f"cannot be read ({error.strerror}); check GPUSpawner.policy_file"
            ) from None
        if self._good and not data.strip():
            # Editors empty a file before they write it.
            raise self._unreadable("the file is empty; write {} to go back to the defaults")
        return read_policy(data, self._path, self._host)

    def _unreadable(self, message: str) -> PolicyError:
        return PolicyError([Mistake(self._path or "", 0, "", message)])
