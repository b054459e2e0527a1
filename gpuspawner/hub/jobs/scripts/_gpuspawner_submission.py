"""The runner's side of a submission: it brings in the variables, checks the snapshot and puts it to use."""

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from typing import Callable, NoReturn

from _gpuspawner_commands import STAND_INS, Commands, for_bash, with_hook
from _gpuspawner_snapshot import FACTS, HERE, Snapshot, append, content, entries

# The hub sets these for a job on several nodes, whatever the user has exported.
_THE_PODS = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "NODE_RANK", "RANK", "PET_")
_IGNORES_PYTHONPATH = re.compile(r"\S*python[\d.]* (?:-[uBOsPqv]+ )*(-[uBOsPqv]*[EIS]\w*) (?!-c )")
_MOST_NAMED = 5


class Submission:
    def __init__(
        self, name: str, log: str, say: Callable[[str], None], fail: Callable[[str], NoReturn]
    ) -> None:
        """`log` is the path of the job's log, which is named after the job. `say` and `fail` write to it."""
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._store, self._say, self._fail = os.path.join(self._home, ".gpuspawner"), say, fail
        self._snapshot: Snapshot | None = None
        self._reported: set[str] = set()
        if not os.path.isdir(self._store):
            fail(
                f"The job finds no {self._store}, where its code and variables were put; submit it again, "
                "and if this recurs, tell your administrator that your home is not on a volume."
            )
        try:
            about = json.loads(content(f"{self._store}/submissions/{name}.json"))
            self.env = {
                k: v for k, v in about["env"].items() if not (k.startswith(_THE_PODS) and k in os.environ)
            }
            keys = self._checked(about["snapshot"]) if about["snapshot"] else None
        except (OSError, ValueError, LookupError):
            fail(
                "The snapshot of this job's code and variables in ~/.gpuspawner is missing or damaged; "
                "submit the job again."
            )
        if keys is not None:
            os.makedirs(f"{self._store}/written", exist_ok=True)
            record = f"{self._store}/written/{os.path.splitext(os.path.basename(log))[0]}"
            folder = f"{self._store}/snapshots/{about['snapshot']}"
            append(FACTS, self._home, folder, record, str(about["taken"]), sys.executable, *keys)
            self._snapshot = Snapshot()

    def _checked(self, digest: str) -> "list[str]":
        folder = f"{self._store}/snapshots/{digest}"
        manifest = json.loads(content(f"{folder}/manifest.json"))
        for key, expected in manifest.items():
            if hashlib.sha256(content(f"{folder}/{key}")).hexdigest() != expected:
                raise ValueError(key)
        return list(manifest)

    def begin(self, command: "list[str]", cwd: str, env: "dict[str, str]") -> "list[str]":
        """Returns the command to run, and adds to `env`."""
        if self._snapshot is None:
            return command
        os.environ["PATH"] = env.get("PATH", os.defpath)  # where the command's programs are looked for
        try:
            command = Commands(self._snapshot, cwd).adapted(command, is_the_jobs=True)
        except OSError as error:
            self._fail(
                f"Cannot put a file of the snapshot at {error.filename} ({error.strerror}); use --live."
            )
        if flag := _IGNORES_PYTHONPATH.match(" ".join(command)):
            self._fail(f"With {flag[1]}, Python cannot use the snapshot; leave that out, or use --live.")
        with open(os.path.join(HERE, "bash"), "w", errors="surrogateescape") as file:
            file.write(for_bash(self._snapshot, env.get("BASH_ENV")))
        env.update(PYTHONPATH=with_hook(env.get("PYTHONPATH")), BASH_ENV=file.name)
        self._report(self._snapshot, "Other programs do so only for the files that the command names.")
        return command

    def end(self) -> None:
        if self._snapshot is None:
            return
        stand_ins = entries(STAND_INS) if os.path.exists(STAND_INS) else []
        for path, live, copy in zip(stand_ins[::3], stand_ins[1::3], stand_ins[2::3]):
            with suppress(OSError):
                if copy and content(path) != content(copy):  # it was an output after all
                    self._snapshot.note_write(live)
                    os.replace(path, live)
                else:
                    os.remove(path)
        with suppress(OSError):
            os.utime(self._snapshot.record)  # a file that it opened long ago may have been written only now
        with suppress(OSError):
            self._report(self._snapshot, "Other programs may have read the change.")

    def _report(self, snapshot: Snapshot, limit: str) -> None:
        """No difference between the snapshot and the working folder goes unsaid, but for the job's own."""
        changed = {path for path in snapshot.keys if snapshot.has_changed(path)} - self._reported
        self._reported |= changed
        rewritten = set(map(snapshot.path_of, snapshot.rewritten())) if changed else set()
        own = (
            set(map(snapshot.path_of, entries(snapshot.record))) if os.path.exists(snapshot.record) else set()
        )
        if by_others := (changed & rewritten) - own:
            self._say(
                f"Rewritten by another job since submission, and so read live: {self._listed(by_others)}."
            )
        if edited := changed - rewritten:
            is_python = all(path.endswith((".py", ".ipynb")) for path in edited)
            caveat = "" if is_python else f" {limit}"
            self._say(f"Changed since submission: {self._listed(edited)}. Python reads the snapshot.{caveat}")

    def _listed(self, paths: "set[str]") -> str:
        names = sorted("~" + x[len(self._home) :] if x.startswith(f"{self._home}/") else x for x in paths)
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more
