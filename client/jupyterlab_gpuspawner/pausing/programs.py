"""Tell this server's programs, which a stop would end, from the processes that merely serve it."""

import os
import re
import secrets
from collections import defaultdict
from dataclasses import dataclass, field

from . import processes
from .processes import Process

# Inherited by all that this server starts, so that an orphan is still known as ours.
MARKER = "GPUSPAWNER_SERVER_ID"
# Extensions run git or nvidia-smi all the time. What the server itself starts counts after this long.
BRIEF_SECONDS = 10

_SHELL = re.compile(r"-?(ba|da|a|z|k|c|tc|fi)?sh")
_MULTIPLEXER = re.compile(r"tmux\b.*|screen", re.IGNORECASE)
_AGENT = re.compile(r"ssh-agent|gpg-agent|dirmngr|dbus-\w+|gitstatusd.*|git-credential-cache.*")
_LANGUAGE_SERVER = re.compile(r"lsp\b|\bpyls\b|lang(uage)?[-_]?server|pyright|ruff server|texlab", re.I)
_WORKER = re.compile(
    r"-c .*from \S*(multiprocessing|loky)\.|-m \S*loky\.backend|torch_shm_manager|_inductor/compile_worker"
    r"|debugpy/adapter|jedi/inference|wandb-core|wandb.* service"
)
# jupyter-server-proxy starts these on demand, and so again after a pause. It never stops them.
_TENSORBOARD = re.compile(r"(\S*python[\d.]* (-\w+ )*)?(\S*/)?tensorboard(\.main)? ")
_CODE_SERVER = re.compile(r"\S*/code-server\b|\S*(node|sh) (-\S+ )*\S*/code-server\b")
_EDITORS_TOOL = re.compile(r"\S*/code-server/extensions/\S*/bin/pet ")  # finds Python environments
_OUR_COMMAND = re.compile(
    r"(\S*(python[\d.]*|sh) (-\w+ )*)?(\S*/)?gpuspawner(_client\S*|/client\.zip)?( |$)"
    r"(?!shell\b|jobs exec\b)"  # a stop would hang up what these run in a job
)


@dataclass
class Census:
    programs: list[str] = field(default_factory=list)  # their command lines
    kernels: dict[int, Process] = field(default_factory=dict)  # by the pid that the server started
    workers: list[tuple[Process, str]] = field(default_factory=list)  # at work only while they use CPU
    shells: list[Process] = field(default_factory=list)  # at their prompt


class Programs:
    def __init__(self, whole_container: bool) -> None:
        self._whole_container = whole_container
        self._marker = os.environ[MARKER] = secrets.token_hex(8)
        self._ours: dict[tuple[int, int], bool] = {}
        # Such as tini, and daemons from the image's entry point, which the next pod starts again.
        self._earlier = {process.key for process in processes.read_all().values()}

    def census(self, kernels: dict[int, str]) -> Census:
        """`kernels` gives the name of each kernel's connection file, by its pid."""
        table = processes.read_all()
        server = table[os.getpid()]
        table = {pid: process for pid, process in table.items() if process.key not in self._earlier}
        walk = _Walk(table)
        for process in walk.children[server.pid]:
            if process.pid in kernels:
                walk.kernel(process, kernels[process.pid])
            elif process.terminal in (0, server.terminal) and _CODE_SERVER.match(_line(process)):
                walk.editor(process)
            elif process.terminal in (0, server.terminal) and _TENSORBOARD.match(_line(process)):
                continue
            elif (
                process.terminal not in (0, server.terminal)
                or self._is_adopted(process)
                or (not _LANGUAGE_SERVER.search(_line(process)) and _age(process) > BRIEF_SECONDS)
            ):
                walk.program(process)
        for process in self._orphans(table, server):
            walk.program(process)
        return walk.census

    def _is_adopted(self, child: Process) -> bool:
        """A server that is a container's first process inherits its orphans."""
        return os.getpid() == 1 and child.group not in (child.pid, os.getpgrp())

    def _orphans(self, table: dict[int, Process], server: Process) -> list[Process]:
        # A process may overwrite its environment, so what was once known of it is remembered.
        known, self._ours = self._ours, {}
        orphans = []
        for process in sorted(table.values(), key=lambda each: (each.began, each.pid)):
            parent = table.get(process.parent)
            if process.parent == server.pid or (parent and self._ours.get(parent.key)):
                self._ours[process.key] = True
                continue
            self._ours[process.key] = known[process.key] if process.key in known else self._is_ours(process)
            if self._ours[process.key]:
                orphans.append(process)
        return orphans

    def _is_ours(self, process: Process) -> bool:
        if self._whole_container and processes.shares_our_container(process.pid):
            return True
        return processes.has_variable(process.pid, MARKER, self._marker)


class _Walk:
    """Sorts trees of processes into a census. A program stands for all that it has started."""

    def __init__(self, table: dict[int, Process]) -> None:
        self.census, self._table = Census(), table
        self.children: dict[int, list[Process]] = defaultdict(list)
        for process in table.values():
            self.children[process.parent].append(process)

    def kernel(self, started: Process, connection_file: str) -> None:
        # A kernelspec may start the kernel through a script, or through `conda run`.
        kernel = started
        while inner := [
            child
            for child in self.children[kernel.pid]
            if connection_file in (line := _line(child, whole=True)) and line != _line(kernel, whole=True)
        ]:
            kernel = inner[0]
        self.census.kernels[started.pid] = kernel
        self._below_kernel(kernel)

    def _below_kernel(self, parent: Process) -> None:
        for child in self.children[parent.pid]:
            line = _line(child, whole=True)
            if line == _line(parent, whole=True) or _WORKER.search(line):  # a fork has its parent's line
                self.census.workers.append((child, "a worker process of a notebook"))
                self._below_kernel(child)
            else:
                self.program(child)

    def editor(self, process: Process) -> None:
        """VS Code itself is at work only while it uses CPU. What is run from it counts as anywhere else."""
        self.census.workers.append((process, "VS Code"))
        for child in self.children[process.pid]:
            line = _line(child, whole=True)
            if child.terminal != process.terminal:
                self._terminal_of_editor(child)
            elif _CODE_SERVER.match(line) or _LANGUAGE_SERVER.search(line) or _EDITORS_TOOL.search(line):
                self.editor(child)
            elif _age(child) > BRIEF_SECONDS:
                self.program(child)

    def _terminal_of_editor(self, shell: Process) -> None:
        if "shellIntegration" not in _line(shell, whole=True):  # the file with which it starts a shell
            self.program(shell)
            return
        self.census.shells.append(shell)
        for child in self.children[shell.pid]:
            self.program(child)

    def program(self, process: Process) -> None:
        words, line = processes.arguments(process.pid), _line(process)
        name, children = os.path.basename(words[0]), self.children[process.pid]
        if not line or _AGENT.fullmatch(name) or self._is_our_command(process):
            return
        if _SHELL.fullmatch(name) and all(word.startswith("-") for word in words[1:]):
            self.census.shells.append(process)
            for child in children:
                self.program(child)
        elif _MULTIPLEXER.fullmatch(name):
            before = len(self.census.programs)
            for child in children:
                self.program(child)
            if len(self.census.programs) == before:
                self.census.programs.append(line)
        elif _SHELL.fullmatch(name) and children and all(map(self._is_our_command, children)):
            return
        elif _WORKER.search(line):
            self.census.workers.append((process, line))
        else:
            self.census.programs.append(line)

    def _is_our_command(self, process: Process) -> bool:
        """Whether it is the `gpuspawner` command, or in a pipeline that the command leads."""
        leader = self._table.get(process.group, process)
        return any(_OUR_COMMAND.match(_line(each)) for each in (process, leader))


def _line(process: Process, whole: bool = False) -> str:
    line = " ".join(processes.arguments(process.pid))
    if token := os.environ.get("JUPYTERHUB_API_TOKEN"):
        line = line.replace(token, "[token]")
    return line if whole else line[:200]


def _age(process: Process) -> float:
    return (processes.ticks_since_boot() - process.began) / processes.TICKS_A_SECOND
