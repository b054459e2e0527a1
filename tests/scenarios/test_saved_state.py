"""Saving and restoring kernels, on a real Jupyter Server with real kernels and no hub."""

import json
import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import wait_for
from tests.support.jupyter import TOKEN, Pod

STOP = {"interrupt": True, "accept_losses": True, "forced_stop": True}
# It needs only to be alive, as no Python is ever sent to it.
OTHER_LANGUAGE = (["sh", "-c", "trap '' INT; exec sleep 1000", "{connection_file}"], "R")
# Loading one runs `code`, while the file `when` exists.
TRAP = """
class Trap:
    def __init__(self, when, code): self.source = f"import os, time\\nif os.path.exists({when!r}): {code}"
    def __reduce__(self): return exec, (self.source, {})
"""


def names(report, kind=None):
    return sorted(each["name"] for each in report["losses"] if kind in (None, each["kind"]))


def by_notebook(notice):
    return {each["notebook"]: each for each in notice["kernels"]}


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.stop(grace=0)
    print((tmp_path / "server.log").read_text()[-6000:])


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    pod = Pod(tmp_path_factory.mktemp("shared")).start()
    yield pod, pod.open("work.ipynb")
    pod.stop(grace=0)


@pytest.fixture
def server(_shared):
    yield _shared[0]
    _shared[0].ask("release")
    print(_shared[0].process.last_output(40))


@pytest.fixture
def tab(_shared):
    assert _shared[1].run("%reset -f\nimport os, subprocess, threading, time; x = 1") == ""
    return _shared[1]


def until_quiet(server, seconds=0.3):
    return wait_for(lambda: server.ask("work")["quiet_seconds"] > seconds, what="quiet")


def test_bad_terms_are_refused(server):
    for body in ({"seconds": -1}, {"seconds": "soon"}, {"interrupt": 1}, {"cause": 5}, {"max_bytes": True}):
        response = server.api("POST", "gpuspawner/save", **body)
        assert response.status_code == 400 and next(iter(body)) in response.json()["message"]
    assert server.api("POST", "gpuspawner/restore", notebook="none.ipynb").status_code == 409


def test_our_own_calls_and_completions_are_neither_work_nor_activity(server, tab):
    tab.run("x = [str(n) for n in range(300_000)]")
    until_quiet(server)
    tab.reply(tab.request("complete_request", code="os.pa", cursor_pos=5))
    quiet_since = time.monotonic() - server.ask("work")["quiet_seconds"]
    assert time.monotonic() - quiet_since > 0.3
    wait_for(lambda: server.api("GET", f"kernels/{tab.kernel_id}").json()["execution_state"] == "idle")
    active = server.api("GET", "status").json()["last_activity"]

    assert server.ask("check")["outcome"] == "whole"
    assert server.ask("save", quiet_seconds=0.3)["outcome"] == "saved"
    server.ask("release")
    assert server.api("GET", "status").json()["last_activity"] == active
    asked = time.monotonic()
    assert server.ask("work")["quiet_seconds"] > asked - quiet_since - 0.2
    assert server.ask("save", quiet_seconds=3600)["outcome"] == "busy"


def test_a_cell_is_at_work_although_its_kernel_last_said_idle(server, tab):
    cell = tab.begin("print(flush=True)\nwhile not os.path.exists('end'): time.sleep(0.05)\nos.remove('end')")
    tab.output(tab.request("kernel_info_request", "control"))
    work = server.ask("work")
    assert (work["cells"], work["quiet_seconds"]) == (["work.ipynb"], 0)
    for route in ("check", "save"):
        report = server.ask(route, accept_losses=True)
        assert (report["outcome"], names(report, "cell")) == ("busy", ["work.ipynb"])
    (server.home / "end").touch()
    assert tab.reply(cell)["status"] == "ok"
    until_quiet(server)


def test_a_thread_or_a_worker_is_at_work_only_while_it_uses_the_cpu(server, tab):
    tab.run(
        "import multiprocessing\n"
        "def spin():\n"
        "    while not os.path.exists('rest'): sum(range(100_000)); time.sleep(0.005)\n"
        "pool = multiprocessing.get_context('fork').Pool(1)"
    )
    until_quiet(server)
    assert server.ask("work")["programs"] == []
    for start in ("threading.Thread(target=spin).start()", "_ = pool.apply_async(spin)"):
        tab.run(start)
        began = time.monotonic()
        wait_for(
            lambda began=began: server.ask("work")["quiet_seconds"] == 0 and time.monotonic() > began + 0.5
        )
        (server.home / "rest").touch()
        until_quiet(server)
        (server.home / "rest").unlink()
    tab.run("pool.terminate(); pool.join()")


def test_programs_in_a_terminal_and_orphans_count_but_no_shell_or_stranger_does(server, tab):
    (server.home / "gpuspawner").write_text("import time; print('waiting', flush=True); time.sleep(1000)")
    name = server.api("POST", "terminals").json()["name"]
    terminal = server.socket(f"{server.url.removesuffix('/api')}/terminals/websocket/{name}")

    def type_in(text):
        terminal.send(json.dumps(["stdin", text]))

    with subprocess.Popen(["sleep", "1003"]) as stranger:
        try:
            type_in("python ./gpuspawner pause | cat &\n")
            while "waiting" not in terminal.recv():
                pass
            until_quiet(server)
            type_in(f"(nohup sleep 1001 >/dev/null 2>&1 & echo $! >orphan); python -c 'input()' {TOKEN}\n")
            programs = ["python -c input() [token]", "sleep 1001"]
            wait_for(lambda: sorted(server.ask("work")["programs"]) == programs)
            assert server.ask("work")["quiet_seconds"] == 0
            report = server.ask("save")
            assert (report["outcome"], names(report, "program")) == ("losses", programs)
            type_in("\nkill $(cat orphan) %1\n")
            until_quiet(server)
        finally:
            stranger.kill()
            terminal.shutdown()
            server.api("DELETE", f"terminals/{name}")


def test_losses_are_named_and_nothing_is_left_on_disk_unless_they_are_accepted(server, tab):
    elsewhere = server.folder / "x.csv"
    tab.run(
        f"gen = (n for n in [1]); open({str(elsewhere)!r}, 'w').write('1'); open('mine.csv', 'w').write('1')"
    )
    tab.run("import tempfile; open(tempfile.gettempdir() + '/model.pt', 'w').write('1')")
    lost = sorted(["gen", str(elsewhere), str(server.tmp / "model.pt")])
    try:
        wait_for(lambda: not server.saved_data())
        for route in ("save", "check"):
            report = server.ask(route)
            assert (report["outcome"], names(report)) == ("losses", lost)
        assert server.saved_data() == [] and not server.ask("status")["held"]
        assert server.ask("save", accept_losses=True)["outcome"] == "saved"
    finally:
        elsewhere.unlink()
        (server.tmp / "model.pt").unlink()


def test_a_state_over_the_limit_is_not_saved(server, tab):
    tab.run("big = os.urandom(3 * 2**20)")
    for route in ("save", "check"):
        report = server.ask(route, max_bytes=2**20)
        assert (report["outcome"], report["problem"]) == ("failed", "they need 3 MiB, and the limit is 1 MiB")
    wait_for(lambda: not server.saved_data())
    assert tab.run("print(x)") == "1"


def test_a_cell_waits_while_its_kernel_is_held_and_then_voids_the_state(server, tab):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: server.ask("save"), "ab")
    assert first == second and first["outcome"] == "saved" and len(server.saved_data()) == 1
    cell = tab.send("open('ran', 'w').close()")
    wait_for(lambda: server.ask("work")["cells"])
    assert server.ask("save")["outcome"] == "busy"
    assert server.ask("status")["held"] and not (server.home / "ran").exists()
    assert names(server.ask("save", **STOP, hold_seconds=0.1), "cell") == ["work.ipynb"]
    assert tab.reply(cell)["status"] == "ok"
    wait_for(lambda: not server.saved_data())


def test_a_cell_calls_off_a_pause_and_a_stop_does_not_wait_for_a_check(server, tab):
    tab.run(
        "class Slow:\n"
        "    def __reduce__(self):\n"
        "        if os.path.exists('block'):\n"
        "            os.rename('block', 'blocked')\n"
        "            while os.path.exists('blocked'): time.sleep(0.02)\n"
        "        return int, ()\n"
        "slow = Slow()"
    )
    blocked = server.home / "blocked"
    with ThreadPoolExecutor() as pool:

        def begin(route):
            (server.home / "block").touch()
            answer = pool.submit(server.ask, route)
            wait_for(blocked.exists)
            return answer

        saving, cell = begin("save"), tab.send("print(x)")
        assert saving.result()["outcome"] == "busy"
        blocked.unlink()
        assert tab.output(cell) == "1"
        wait_for(lambda: not server.saved_data())

        begin("check")
        report = server.ask("save", **STOP)
        assert (report["outcome"], report["losses"]) == ("saved", []) and blocked.exists()


def test_queued_cells_do_not_run_after_a_cell_that_catches_the_interrupt(server, tab):
    tab.begin("try:\n    print(flush=True); time.sleep(1000)\nexcept KeyboardInterrupt:\n    x = 2")
    queued = [tab.send("x = 3"), tab.send("x = 4")]
    tab.reply(tab.request("kernel_info_request", "control"))  # so the server has had the two
    report = server.ask("save", **STOP)
    assert (report["outcome"], report["kernels"]) == ("saved", 1)
    assert [each["why"] for each in report["losses"]] == [
        "a running cell, which was interrupted, and 2 queued, which did not run"
    ]
    assert [tab.reply(cell)["status"] for cell in queued] == ["aborted", "aborted"]
    server.ask("release")
    assert tab.run("print(x)") == "2"


def test_kernels_come_back_under_their_ids_once_and_never_after_later_work(pod):
    pod.add_kernelspec("ir", *OTHER_LANGUAGE)
    pod.start()
    assert pod.notice() is None
    book = pod.open("work.ipynb")
    book.run(f"{TRAP}\nx = 41; gen = (n for n in [1])")
    book.run(
        "slow = Trap('slow', '[time.sleep(0.02) for _ in iter(lambda: os.path.exists(\"slow\"), False)]')"
    )
    pod.api(
        "POST", "sessions", path="console-1", name="Console", type="console", kernel={"id": book.kernel_id}
    )
    pod.api("POST", "sessions", path="r.ipynb", name="r.ipynb", type="notebook", kernel={"name": "ir"})
    bare = pod.connect(pod.api("POST", "kernels", name="python3").json()["id"])
    bare.run("y = 'bare'")

    def sessions():
        found = pod.api("GET", "sessions").json()
        return sorted((s["id"], s["path"], s["type"], s["kernel"]["id"], s["kernel"]["name"]) for s in found)

    before = sessions()
    assert names(pod.ask("save")) == ["gen", "r.ipynb"]
    assert pod.ask("save", accept_losses=True, cause="it was idle")["kernels"] == 2
    book.send("x = 'too late'")
    wait_for(lambda: pod.ask("work")["cells"])
    pod.stop()
    assert "Kernel is taking too long" not in (pod.folder / "server.log").read_text()

    stored = list((pod.home / ".gpuspawner").rglob("*"))
    assert not any(TOKEN.encode() in path.read_bytes() for path in stored if path.is_file())
    subprocess.run(["chmod", "-R", "g+rwX", pod.home], check=True)  # as a kubelet does for fsGroup
    (pod.home / "slow").touch()
    pod.start()
    early = pod.open("work.ipynb")
    cell = early.send("x += 1; print(x)")
    assert (early.kernel_id, early.session_id) == (book.kernel_id, book.session_id)
    assert sessions() == before and len(pod.api("GET", "kernels").json()) == 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored if path.exists()} == {0o600, 0o700}
    (pod.home / "slow").unlink()
    assert early.output(cell) == "42"
    assert early.run("gen") == "NameError"
    notice = pod.notice()
    assert notice["cause"] == "it was idle" and names(notice, "cell") == ["work.ipynb"]
    outcomes = {path: (each["outcome"], names(each)) for path, each in by_notebook(notice).items()}
    assert outcomes == {
        "work.ipynb": ("partly", ["gen"]),
        "r.ipynb": ("lost", ["r.ipynb"]),
        None: ("restored", []),
    }
    pod.api("DELETE", "gpuspawner/resumed")
    assert pod.notice() is None

    # Only the kernel in which nothing has run comes back after a crash.
    pod.stop(grace=0)
    pod.start()
    assert pod.connect(bare.kernel_id).run("print(y)") == "bare"
    assert "work.ipynb" not in [path for _, path, *_ in sessions()]


def test_a_hung_kernel_costs_only_itself_and_a_fresh_start_is_clean(pod):
    pod.start()
    hung, well = pod.open("hung.ipynb"), pod.open("well.ipynb")
    well.run("x = 1")
    process = psutil.Process(int(hung.run("import os; print(os.getpid())")))
    hung.begin("import signal, time; signal.signal(2, signal.SIG_IGN); print(flush=True); time.sleep(1000)")
    assert pod.ask("save", interrupt=True, accept_losses=True, seconds=1)["outcome"] == "failed"
    report = pod.ask("save", **STOP)
    assert [each["why"] for each in report["losses"]] == ["the kernel does not respond"]
    assert (report["outcome"], report["kernels"], names(report, "kernel")) == ("saved", 1, ["hung.ipynb"])
    pod.stop()
    assert not process.is_running()
    pod.start(GPUSPAWNER_FRESH="1")
    assert (pod.notice(), pod.api("GET", "kernels").json(), pod.saved_data()) == (None, [], [])


def test_a_kill_in_mid_save_leaves_the_earlier_state_and_a_damaged_one_is_not_loaded(pod):
    pod.start()
    whole, worked, damaged = (pod.open(f"{name}.ipynb") for name in ("whole", "worked", "damaged"))
    for tab in (whole, worked):
        tab.run("x = 1")
    damaged.run("x = b'needle' * 100_000")
    assert pod.ask("save")["outcome"] == "saved"
    pod.ask("release")
    earlier = [path for folder in pod.saved_data() for path in folder.rglob("*") if path.is_file()]
    largest = max(earlier, key=lambda path: path.stat().st_size)
    worked.run(
        "import time\nclass Slow:\n    def __reduce__(self): open('saving', 'w').close(); time.sleep(1000)\n"
        "x = Slow()"
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(pod.ask, "save")
        wait_for((pod.home / "saving").exists)
        pod.stop(grace=0)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)

    found = by_notebook(pod.start().notice())
    assert "the server stopped before it had saved them" in found.pop(None)["message"]
    assert {path: each["outcome"] for path, each in found.items()} == {
        "whole.ipynb": "restored",
        "damaged.ipynb": "lost",
    }
    assert pod.open("whole.ipynb").run("print(x)") == "1"
    assert pod.open("damaged.ipynb").run("x") == "NameError"
    wait_for(lambda: not pod.saved_data())


@pytest.fixture
def small_home(tmp_path):
    """None where this account may not mount."""
    home = tmp_path / "small"
    home.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "small", home], capture_output=True
    ).returncode:
        yield None
    else:
        yield home
        subprocess.run(["umount", "--lazy", home], check=True)


def test_a_full_home_fails_a_pause_and_a_stop_leaves_word_of_it(small_home, pod):
    pod.home = small_home or pod.home
    tab = pod.start().open("work.ipynb")
    tab.run("import os; big = os.urandom(10 * 2**20)")
    if not small_home:
        tab.run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))")
    report = pod.ask("save")
    assert report["outcome"] == "failed" and report["problem"].startswith("your home")
    assert not small_home or report["problem"] == "your home has 7.9 MiB free, and they need 10 MiB"
    assert pod.saved_data() == [] and tab.run("print(len(big))") == str(10 * 2**20)

    if small_home:
        with pytest.raises(OSError, match="No space"):
            (small_home / "filler").write_bytes(bytes(8 * 2**20))
    assert names(pod.ask("save", **STOP), "kernel") == ["work.ipynb"]
    pod.stop()
    [entry] = pod.start().notice()["kernels"]
    assert (entry["notebook"], entry["outcome"]) == ("work.ipynb", "lost") and "your home" in entry["message"]


def test_a_restore_that_kills_the_pod_or_the_kernel_is_not_tried_again_until_asked(pod):
    pod.start().open("work.ipynb").run(
        f"{TRAP}\nx = 1\nkernel = Trap('kill-kernel', 'os.kill(os.getpid(), 9)')\n"
        "server = Trap('hang', 'open(\"loading\", \"w\").close(); time.sleep(1000)')"
    )
    assert pod.ask("save", accept_losses=True)["outcome"] == "saved"
    pod.stop()
    (pod.home / "hang").touch()
    pod.start()
    wait_for((pod.home / "loading").exists)
    pod.stop(grace=0)

    (pod.home / "hang").rename(pod.home / "kill-kernel")
    for notice in (pod.start().notice(), pod.ask("restore", notebook="work.ipynb")["resumed"]):
        [entry] = notice["kernels"]
        assert (entry["outcome"], entry["can_restore"]) == ("kept", True) and "memory" in entry["message"]
    assert pod.open("work.ipynb").run("x") == "NameError"
    (pod.home / "kill-kernel").unlink()
    pod.ask("restore", notebook="work.ipynb")
    assert pod.open("work.ipynb").run("print(x)") == "1"


def test_a_state_that_does_not_load_here_is_kept_through_pauses_and_offered_after_later_work(pod):
    pod.add_kernelspec("mine", [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
    pod.start()
    library = pod.home / "library.py"
    library.write_text("class Model: pass")
    pod.open("left.ipynb", "mine").run("x = 'old'")
    pod.open("used.ipynb").run("import library; x = 'old'; model = library.Model()")
    pod.ask("save")
    pod.stop()
    library.rename(pod.home / "away")

    other = {"JUPYTER_IMAGE": "lab/plain:2", "JUPYTER_PATH": os.devnull}
    entries = by_notebook(pod.start(**other).notice())
    assert (entries["left.ipynb"]["outcome"], entries["left.ipynb"]["can_restore"]) == ("kept", False)
    assert entries["used.ipynb"]["outcome"] == "partly" and "model" in names(entries["used.ipynb"])
    assert all("lab/torch:1" in entry["message"] for entry in entries.values())
    assert pod.open("used.ipynb").run("print(x); x = 'new'; model") == "old\nNameError"
    assert pod.ask("save")["outcome"] == "saved"
    pod.stop()
    (pod.home / "away").rename(library)

    found = [
        (each["notebook"], each["outcome"], each["can_restore"]) for each in pod.start().notice()["kernels"]
    ]
    assert sorted(found) == [
        ("left.ipynb", "restored", False),
        ("used.ipynb", "kept", True),
        ("used.ipynb", "restored", False),
    ]
    assert [pod.open(f"{name}.ipynb").run("print(x)") for name in ("left", "used")] == ["old", "new"]
    pod.ask("restore", notebook="used.ipynb")
    assert pod.open("used.ipynb").run("print(x, type(model).__name__)") == "old Model"


def test_a_server_starts_whatever_has_become_of_the_store(pod):
    (pod.home / ".gpuspawner").write_text("not a folder")
    assert pod.start().notice() is None
    assert pod.ask("save")["problem"].startswith("your home cannot be written to")
    (pod.home / ".gpuspawner").unlink()
    assert pod.ask("save")["outcome"] == "saved"
