"""The rules for a server's saved states: which are restored, which are kept, and which are deleted."""

import contextlib
import logging
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from .manifest import Manifest, Newer, State, Unreadable
from .store import Mark, Store

# With the size limit of one save, this bounds what a notebook's kept states can take.
MOST_KEPT = 3

CUT_SHORT = "the server stopped before it had saved them"
DAMAGED = "the list of saved kernels is damaged"
NEWER = "they were saved by a newer version of gpuspawner"


@dataclass
class Found:
    """What a start finds."""

    manifest: Manifest | None = None
    unread: bool = False  # whether its own losses and cause are still to be told
    states: list[tuple[State, Mark]] = field(default_factory=list)
    expired: list[State] = field(default_factory=list)
    crashed: list[str] = field(default_factory=list)  # the ids of those that ended the last start
    problem: str = ""  # why there is no state, or none from the last save


class States:
    def __init__(self, store: Store, log: logging.Logger) -> None:
        self.store, self._log = store, log
        self.manifest: Manifest | None = None
        self._live: list[State] = []  # those that later work has yet to overtake
        self._unread = False
        self.inherited = False  # whether the manifest is an earlier server's, and still unread

    def open(self, fresh: bool) -> Found:
        store, found = self.store, Found()
        with contextlib.suppress(OSError):
            store.prepare()
        if not store.folder.is_dir():
            return found
        if store.end() and not fresh:
            found.problem = CUT_SHORT
        if fresh:
            store.clear()
        try:
            self.manifest = found.manifest = store.read()
        except Newer:
            # Work done here must not be replaced by these states, once that version is back.
            for id in store.ids():
                store.mark(id, Mark.OFFERED)
            return Found(problem=NEWER)
        except Unreadable as error:
            self._log.warning("The manifest in %s cannot be read: %s", store.folder, error)
            store.clear()
            found.problem = DAMAGED
        if self.manifest:
            self._sort(self.manifest, found)
        needed = {state.id for state, _ in found.states}
        for id in store.ids() - needed - {self.manifest and self.manifest.id}:
            store.remove(id)
        store.hold_reserve()
        return found

    def _sort(self, manifest: Manifest, found: Found) -> None:
        self._unread = self.inherited = found.unread = bool(self.store.mark_of(manifest.id))
        for state in manifest.states:
            if (mark := self.store.mark_of(state.id)) is Mark.RESTORING:
                self.store.mark(state.id, mark := Mark.CRASHED)
                found.crashed.append(state.id)
            if mark and state.expires_at < time.time():
                found.expired.append(state)
            elif mark:
                found.states.append((state, mark))
        self._live = [state for state, _ in found.states]

    def current(self, kernel_id: str, notebook: str | None) -> tuple[State, Mark] | None:
        """The state that the next start would restore for this kernel, or for its notebook."""
        for state in self._of(kernel_id, notebook):
            if (mark := self.store.mark_of(state.id)) in (Mark.VALID, Mark.KEPT, Mark.RESTORING):
                assert mark
                return state, mark
        return None

    def mark(self, state: State, mark: Mark) -> None:
        self.store.mark(state.id, mark)
        self._live = [state, *(other for other in self._live if other is not state)]

    def overtake(self, kernel_id: str, notebook: str | None, is_cell: bool) -> None:
        """Called before a kernel does anything new. From then on, no start restores an older state."""
        try:
            for state in self._of(kernel_id, notebook):
                mark = self.store.mark_of(state.id)
                if mark is Mark.RESTORING or (mark is Mark.KEPT and not is_cell):
                    continue
                if mark is Mark.KEPT:
                    self.store.mark(state.id, Mark.OFFERED)
                elif mark in (Mark.VALID, None):
                    self.discard(state.id)
                self._live.remove(state)
        except OSError as error:
            self._log.warning("A saved state could not be marked as out of date: %s", error)

    def discard(self, id: str) -> None:
        """The state is void at once. Deleting gigabytes takes a while, so a thread does that."""
        self.store.mark(id, None)
        threading.Thread(target=self.store.remove, args=[id], daemon=True).start()

    @property
    def has_live(self) -> bool:
        return bool(self._live)

    def mark_read(self) -> None:
        if self.manifest and self._unread:
            self._unread = self.inherited = False
            with contextlib.suppress(OSError):
                self.store.mark(self.manifest.id, None)

    def commit(self, manifest: Manifest) -> None:
        """Replace the earlier states by those of `manifest`, but for the ones that are kept."""
        new = {state.id for state in manifest.states}
        notebooks = {state.notebook or state.kernel_id for state in manifest.states}
        kept: Counter[str] = Counter()
        for state in sorted(self.manifest.states if self.manifest else [], key=lambda each: -each.saved_at):
            mark, notebook = self.store.mark_of(state.id), state.notebook or state.kernel_id
            if state.id in new or mark in (None, Mark.VALID) or state.expires_at < time.time():
                continue
            if notebook in notebooks and mark is Mark.KEPT:
                self.store.mark(state.id, Mark.OFFERED)
            kept[notebook] += 1
            if kept[notebook] <= MOST_KEPT:
                manifest.states.append(state)
        self.store.add(manifest.id)
        self.store.commit(manifest)
        self.manifest, self._live, self._unread = manifest, list(manifest.states), True
        self.inherited = False
        self.store.end()
        for id in self.store.ids() - {manifest.id, *(state.id for state in manifest.states)}:
            self.store.remove(id)

    def rewrite(self) -> None:
        """Store what has been learnt about the states since they were saved, if there is room."""
        if self.manifest:
            with contextlib.suppress(OSError):
                self.store.commit(self.manifest)

    def _of(self, kernel_id: str, notebook: str | None) -> list[State]:
        return [
            state
            for state in self._live
            if state.kernel_id == kernel_id or (notebook and state.notebook == notebook)
        ]
