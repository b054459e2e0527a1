"""The policy in force: read from its file again when that changes, and never replaced by a bad one.

The last good one is kept in the ledger, for a hub that restarts while the file is broken, empty or missing.
"""

import asyncio
import logging
import os
import time
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any

import yaml

from ..ledger.notes import Notes
from ..model.documents import decode
from ..model.policy.schema import Policy
from ..model.policy.text import (
    MAX_POLICY_BYTES,
    Host,
    Mistake,
    PolicyError,
    Reading,
    read_policy,
    read_policy_dict,
)
from ..model.reasons import Reason

_NOTE = "policy"


class PolicySource:
    def __init__(
        self, path: str, content: Mapping[str, Any], host: Host, notes: Notes, log: logging.Logger
    ) -> None:
        self._path = os.path.abspath(os.path.expanduser(path)) if path else None
        self._content, self._host, self._notes, self._log = content, host, notes, log
        self._lock = asyncio.Lock()
        self._read_at: object = object()
        self._good: Policy | None = None
        self._fallback = Policy()
        self._mistakes: str | None = None
        self.origin = self._path or "GPUSpawner.policy"
        self.loaded_at: float | None = None  # of the one in force
        self.changed = asyncio.Event()  # set, and replaced, when a new policy comes into force

    @property
    def policy(self) -> Policy:
        return self._good or self._fallback

    def stated_zone(self) -> tzinfo | None:
        """None until there is a good policy."""
        return self._good.timezone if self._good else None

    @property
    def not_ready(self) -> Reason | None:
        return Reason("bad_policy") if self._good is None else None

    @property
    def problem(self) -> str | None:
        """For admins."""
        effect = "the last good one stays in force" if self._good else "no GPU is granted until it is fixed"
        return self._mistakes and f"The GPU policy has mistakes, so {effect}:\n{self._mistakes}"

    async def refresh(self) -> None:
        if self._signature() == self._read_at:
            return
        async with self._lock:
            if (signature := self._signature()) == self._read_at:
                return
            try:
                reading, text = await asyncio.to_thread(self._read)
            except PolicyError as error:
                self._mistakes = str(error)
                self._log.error("%s", self.problem)
            else:
                for warning in reading.warnings:
                    self._log.warning("%s", warning)
                if self._path:
                    self._log.info("Loaded the GPU policy from %s", self._path)
                self._mistakes = None
                self._put_in_force(reading.policy, time.time())
                self._notes.write(_NOTE, text and {"text": text, "loaded_at": self.loaded_at})
            self._read_at = signature

    async def recall(self) -> None:
        """Once the ledger's notes are loaded: a hub with no good policy takes that of its last run."""
        async with self._lock:
            if not (kept := self._notes.take(_NOTE)):
                return
            try:
                reading = await asyncio.to_thread(
                    read_policy, kept["text"].encode(), "the last good policy", self._host
                )
            except PolicyError as error:
                self._log.error("The last good GPU policy does not suit the hub as it now is:\n%s", error)
            else:
                self._log.warning("The last good GPU policy, from before the restart, is back in force")
                self._put_in_force(reading.policy, kept["loaded_at"])

    def _put_in_force(self, policy: Policy, loaded_at: float) -> None:
        self._good, self.loaded_at = policy, loaded_at
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()

    def _signature(self) -> object:
        try:
            stat = os.stat(self._path) if self._path else None
        except OSError as error:
            return error.errno
        # A ConfigMap is updated by swapping a link, which changes the inode.
        return stat and (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)

    def _read(self) -> tuple[Reading, str | None]:
        """With the text to keep, if there is one."""
        if self._path is None:
            return read_policy_dict(self._content, "GPUSpawner.policy", self._host), _text_of(self._content)
        if self._content:
            raise self._unreadable("GPUSpawner.policy is set as well as policy_file; keep one")
        try:
            with open(self._path, "rb") as file:
                data = file.read(MAX_POLICY_BYTES + 1)
        except OSError as error:
            raise self._unreadable(
                f"cannot be read ({error.strerror}); check GPUSpawner.policy_file"
            ) from None
        return read_policy(data, self._path, self._host), decode(data)

    def _unreadable(self, message: str) -> PolicyError:
        return PolicyError([Mistake(self._path or "", 0, "", message)])


def _text_of(content: Mapping[str, Any]) -> str | None:
    """None for a hub with no policy, whose defaults must not stand in for a first one that has a mistake."""
    try:
        return yaml.safe_dump(dict(content), sort_keys=False) if content else None
    except yaml.YAMLError:  # it holds a function, or another Python object
        return None
