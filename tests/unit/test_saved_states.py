"""The notebook server's store of saved kernels, and its search for what a stop would lose."""

import json
import logging
import os
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from jupyterlab_gpuspawner.pausing import files, places, programs, states
from jupyterlab_gpuspawner.pausing.losses import listed, loss
from jupyterlab_gpuspawner.pausing.manifest import Manifest, State, new_id
from jupyterlab_gpuspawner.pausing.states import States
from jupyterlab_gpuspawner.pausing.store import MANIFEST, Mark, Store
from tests.support import wait_for

# As the first release that could pause wrote it.
VERSION_1 = """{"version": 1, "id": "00000000000000aa", "user": "ada", "server": "", "saved_at": 1700000000.5,
"cause": "it was idle", "losses": [{"name": "/tmp/x", "kind": "file", "notebook": null, "why": "a file"}],
"states": [{"id": "00000000000000bb", "kernel_id": "k", "kernelspec": "python3",
"sessions": [{"id": "s", "path": "a.ipynb", "name": "a.ipynb", "type": "notebook"}], "saved_at": 1700000000.5,
"expires_at": 9700000000, "image": "lab:1", "python": "3.11.7", "bytes": 5, "names": ["x"], "losses": [],
"lost": "", "unfit_images": []}]}"""


def start(home, user="ada", server="", fresh=False):
    opened = States(Store(home, user, server), logging.getLogger())
    return opened, opened.open(fresh)


def save(opened, notebook="a.ipynb", keep=1000):
    store, now = opened.store, time.time()
    session = {"id": "s", "path": notebook, "name": "", "type": "notebook"}
    state = State(new_id(), f"kernel of {notebook}", "python3", [session], now, now + keep)
    store.begin()
    store.add(state.id)
    store.data(state.id).mkdir()
    opened.commit(Manifest(new_id(), store.user, store.server, now, states=[state]))
    return state


def marks(home, **names):
    return {state.id: mark for state, mark in start(home, **names)[1].states}


def test_the_first_format_is_read(tmp_path):
    store = start(tmp_path)[0].store
    assert store.folder == tmp_path / ".gpuspawner/states/default-a88ba3146a1b"
    (store.folder / MANIFEST).write_text(VERSION_1)
    (store.folder / "00000000000000bb.valid").touch()
    [(state, mark)] = start(tmp_path)[1].states
    assert (state.notebook, state.image, state.names, mark) == ("a.ipynb", "lab:1", ["x"], Mark.VALID)


@pytest.mark.parametrize(
    "names", [{"user": "bob"}, {"server": "a b"}, {"server": "../a-b"}, {"server": "é" * 300}]
)
def test_a_state_belongs_to_one_user_and_server(tmp_path, names):
    state = save(start(tmp_path, server="a-b")[0])
    other, found = start(tmp_path, **{"server": "a-b", **names}, fresh=True)
    assert found.states == [] and other.store.folder.parent == tmp_path / ".gpuspawner/states"
    assert marks(tmp_path, server="a-b") == {state.id: Mark.VALID}


def test_a_save_replaces_the_earlier_state_only_when_it_commits(tmp_path):
    opened = start(tmp_path)[0]
    first = save(opened)
    opened.store.begin()
    opened.store.add(half := new_id())
    opened.store.data(half).mkdir()
    opened, found = start(tmp_path)
    assert (found.states, found.problem) == ([(first, Mark.VALID)], states.CUT_SHORT)
    assert not opened.store.data(half).exists()
    second = save(opened)
    assert marks(tmp_path) == {second.id: Mark.VALID} and not opened.store.data(first.id).exists()
    assert start(tmp_path)[1].problem == ""


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"ada"', '"bob"'),
        lambda text: text.replace('"names": []', '"names": 5'),
        lambda text: text.replace('"path"', '"pth"'),
        lambda text: text.replace('"states": [{"id": "', '"states": [{"id": "../'),
    ],
)
def test_a_damaged_manifest_says_that_there_is_no_state(tmp_path, damage):
    opened = start(tmp_path)[0]
    state, path = save(opened), opened.store.folder / MANIFEST
    path.write_text(damage(path.read_text()))
    found = start(tmp_path)[1]
    assert (found.states, found.problem) == ([], states.DAMAGED) and not opened.store.data(state.id).exists()


def test_a_newer_releases_state_is_left_but_no_longer_restored_by_itself(tmp_path):
    opened = start(tmp_path)[0]
    state, path = save(opened), opened.store.folder / MANIFEST
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text) | {"version": 2}))
    assert start(tmp_path)[1].problem == states.NEWER
    path.write_text(text)
    assert marks(tmp_path) == {state.id: Mark.OFFERED}


@pytest.mark.parametrize(
    ("before", "is_cell", "after"),
    [
        (Mark.VALID, False, None),
        (Mark.KEPT, False, Mark.KEPT),
        (Mark.KEPT, True, Mark.OFFERED),
        (Mark.CRASHED, True, Mark.CRASHED),
        (Mark.RESTORING, True, Mark.CRASHED),
    ],
)
def test_later_work_in_the_notebook_overtakes_its_state(tmp_path, before, is_cell, after):
    opened = start(tmp_path)[0]
    state = save(opened)
    opened.mark(state, before)
    opened.overtake("another kernel", "b.ipynb", is_cell=True)
    assert opened.store.mark_of(state.id) is before
    opened.overtake("a new kernel", "a.ipynb", is_cell)
    assert marks(tmp_path).get(state.id) is after


def test_only_a_notebooks_newest_kept_states_outlast_later_saves(tmp_path):
    opened, kept = start(tmp_path)[0], []
    for _ in range(states.MOST_KEPT + 1):
        kept.append(save(opened))
        opened.mark(kept[-1], Mark.KEPT)
    last = save(opened)
    assert marks(tmp_path) == {last.id: Mark.VALID} | {state.id: Mark.OFFERED for state in kept[1:]}


def test_old_states_of_other_servers_are_cleared_and_their_owner_is_told(tmp_path):
    old, recent = start(tmp_path, server="old")[0], start(tmp_path, server="recent")[0]
    expired, kept = save(old, keep=-1), save(recent)
    saving, abandoned = recent.store.data(new_id()), recent.store.data(new_id())
    saving.mkdir()
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    start(tmp_path)[0].store.clear_others()
    assert set(tmp_path.glob(".gpuspawner/states/*/*/")) == {recent.store.data(kept.id), saving}
    found = start(tmp_path, server="old")[1]
    assert (found.states, found.expired) == ([], [expired])


@pytest.mark.parametrize(
    ("lasting", "own", "expected"),
    [
        ("/shared:/home", "", "/home/ada"),
        ("/home/ada/work", "/home/ada/work", "/home/ada/work"),
        ("/shared:/home/ad", "", None),
    ],
)
def test_states_go_in_the_users_own_lasting_folder(monkeypatch, lasting, own, expected):
    for name, value in {"HOME": "/home/ada", "GPUSPAWNER_LASTING": lasting, "GPUSPAWNER_HOME": own}.items():
        monkeypatch.setenv(name, value)
    assert str(places.home()) == str(expected)


def test_new_files_and_packages_are_named_but_not_litter_or_what_lasts(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSPAWNER_LASTING", str(tmp_path / "home"))

    def write(*paths):
        for path in (tmp_path / path for path in paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("1")
            os.utime(path, (0, 0))  # as unzip does

    since = time.time() - 1
    write(
        "home/mine.csv",
        "x.csv",
        "lib/site-packages/einops-0.8.dist-info/RECORD",
        "lib/site-packages/einops/a.py",
    )
    write(*(f"data/train/{number}.png" for number in range(7)))
    write(
        "torchinductor_ada/a.so",
        "a/__pycache__/a.pyc",
        "pymp-abc/x",
        ".tensorboard-info/pid-7.info",
        "matplotlib-abcdefgh/f.json",
        ".cache/x",
    )
    found = [
        each["name"].removeprefix(f"{tmp_path}/") for each in files.written([str(tmp_path)], ["/"], since)
    ]
    assert found == ["x.csv", "data/", "einops 0.8"]
    assert files.written([str(tmp_path)], [], time.time() + 1) == []


def test_in_a_pod_any_new_process_is_a_program_but_none_from_before_the_server(monkeypatch):
    monkeypatch.setenv(programs.MARKER, "")
    with subprocess.Popen(["sleep", "1004"], start_new_session=True) as daemon:
        monkeypatch.setattr(programs, "BRIEF_SECONDS", -1)
        in_a_pod, elsewhere = programs.Programs(True), programs.Programs(False)
        orphan = int(subprocess.check_output("sleep 1005 >/dev/null & echo $!", shell=True, env={}))
        try:
            wait_for(lambda: "sleep 1005" in in_a_pod.census({}).programs)
            assert "sleep 1004" not in in_a_pod.census({}).programs
            assert "sleep 1005" not in elsewhere.census({}).programs
        finally:
            daemon.kill()
            os.kill(orphan, signal.SIGKILL)


def test_tensorboard_and_vs_code_are_no_work_but_what_is_run_from_them_or_in_a_job_is(monkeypatch):
    monkeypatch.setenv(programs.MARKER, "")
    monkeypatch.setattr(programs, "BRIEF_SECONDS", -1)
    node = "node /env/share/code-server/out/node/entry.js"
    # By pid: its parent, its terminal and its command line, as the real programs have them.
    tree = {
        1: (0, 0, "jupyterhub-singleuser"),
        2: (1, 0, "/opt/conda/bin/python3.13 /home/jovyan/bin/tensorboard --host=127.0.0.1"),
        3: (2, 0, "/site-packages/tensorboard_data_server/bin/server --logdir=runs"),
        4: (1, 0, "/bin/bash /env/bin/code-server --auth=none"),
        5: (4, 0, node),
        6: (
            5,
            0,
            "/env/bin/node --dns-result-order=ipv4first /env/share/code-server/lib/vscode/out/bootstrap-fork",
        ),
        7: (6, 7, "/bin/bash --init-file /env/share/code-server/lib/vscode/shellIntegration-bash.sh"),
        8: (7, 7, "python train.py"),
        9: (6, 0, "python -m ipykernel_launcher"),
        10: (1, 8, "bash -l"),
        11: (10, 8, "tensorboard --logdir by-hand"),
        12: (10, 8, "python3 -I /run/gpuspawner/client.zip shell --gpus 1"),
        13: (10, 8, "python3 -I /run/gpuspawner/client.zip jobs exec lr-1"),
        14: (10, 8, "python3 -I /run/gpuspawner/client.zip jobs logs -f lr"),
    }
    census = programs.Programs(False)
    own = programs.processes.read(os.getpid())
    table = {
        pid: replace(own, pid=pid, parent=parent, group=pid, terminal=terminal, began=0)
        for pid, (parent, terminal, _) in tree.items()
    }
    with monkeypatch.context() as patch:
        patch.setattr(census, "_earlier", set())
        patch.setattr(os, "getpid", lambda: 1)
        patch.setattr(programs.processes, "read_all", lambda: table)
        patch.setattr(programs.processes, "arguments", lambda pid: tree[pid][2].split())
        found = census.census({})
    assert found.programs == [tree[pid][2] for pid in (8, 9, 11, 12, 13)]
    assert [process.pid for process, _ in found.workers] == [4, 5, 6]


def test_a_long_list_of_losses_says_how_many_more_there_are():
    losses = listed(loss("variable", f"v{number % 250}", "a generator") for number in range(300))
    assert (len(losses), losses[-1]["name"]) == (200, "51 more")
