"""What a job may ask for, how it is stored, and the program that runs it."""

import json
import subprocess
import sys
from importlib.resources import files

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.messages.endings import read_with
from gpuspawner.messages.reasons import sentence
from gpuspawner.model.jobs.endings import Ending
from gpuspawner.model.jobs.logs import Chunk
from gpuspawner.model.jobs.orders import read_order
from gpuspawner.model.jobs.records import JobRecord, read_record
from gpuspawner.model.reasons import Refused
from gpuspawner_client.protocol import rank_log
from tests.support import wait_for

ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["PATH", "x"]), inner),
)


@given(st.dictionaries(st.sampled_from(["command", "time", "cwd", "env", "server", "wait"]), ANYTHING))
def test_any_order_is_either_plain_text_or_refused_in_a_sentence(fields):
    try:
        order = read_order(json.dumps({"command": ["x"], **fields}).encode())
    except Refused as refusal:
        assert refusal.reason.status == 400 and "; " in sentence(refusal.reason)
    else:
        assert b"\0" not in "".join([*order.command, order.cwd, *order.env.values()]).encode()


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "job_not_object"),
        (b"[" * 30_000, "job_not_object"),
        (b" " * 40_000, "job_too_large"),
        (b'{"command": "echo \'open"}', "job_open_quote"),
        (b'{"command": "a.ipynb --fast"}', "job_notebook_arguments"),
        (b'{"command": "x", "time": 4}', "job_bad_time"),
        (b'{"cmd": "x"}', "job_unknown_field"),
        (b'{"command": "x", "time_limit": "1h"}', "job_unknown_field"),
        (b'{"command": "x", "\\ud800": 1}', "job_unknown_field"),
        (b'{"command": [""]}', "job_no_command"),
        (b'{"command": ["x", 1]}', "job_bad_text"),
        (b'{"command": "x", "cwd": "a\\n\\u0000"}', "job_bad_text"),
        (b'{"command": "x", "server": "\\ud800"}', "job_bad_text"),
        (b'{"command": "x", "wait": "yes"}', "job_bad_wait"),
        (b'{"command": "x", "requeue": 0}', "job_bad_flag"),
        (b'{"command": "x", "preemptible": "true"}', "job_bad_flag"),
        (b'{"command": "x", "env": ["PATH"]}', "job_env_not_object"),
        (b'{"command": "x", "env": {"CUDA_VISIBLE_DEVICES": "0,1"}}', "job_env_forbidden"),
    ],
)
def test_a_bad_order_names_its_mistake(body, code):
    with pytest.raises(Refused, match=code):
        read_order(body)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_order_is_read_however_it_was_saved(encoding):
    order = read_order('{"command": "python \'é b.py\'",\r\n"time": "1H", "cwd": "work"}'.encode(encoding))
    assert (order.command, order.time_limit, order.cwd) == (["python", "é b.py"], 3600, "~/work")


def test_a_record_of_the_first_format_opens():
    stored = (
        '{"version":1,"id":"abc234","command":["python","t.py"],"cwd":"~","env":{},"options":{"profile":"t4"},'
        '"image":null,"time_limit":60.0,"submitted":1.0,"pinned":null,"started":2.0,"node":"n","units":1,'
        '"gpu_type":"T4","ended":3.0,"ending":{"cause":"failed","message":"m","exit_code":2},"output":"o"}'
    )
    notes = {"gpuspawner/hub": "h", "gpuspawner/user": "ada", "gpuspawner/account": "1@2026-01-01T00:00:00"}
    record, owner = read_record(
        {"metadata": {"name": "gpujob-abc234", "annotations": notes}, "data": {"job.json": stored}}
    )
    assert owner.user == "ada"
    assert json.loads(stored).items() <= record.model_dump(exclude_unset=True).items()
    assert (record.attempt, record.preemptible, record.requeue) == (1, False, False)
    requeued = record.model_copy(update=record.next_attempt("why", [Chunk(5, b"\xff\0", 2)], 9))
    assert JobRecord.model_validate_json(requeued.data()["job.json"]) == requeued


def test_a_full_gpu_reads_as_out_of_memory():
    failed = Ending(cause="failed", message="", exit_code=1)
    assert read_with(failed, "torch.OutOfMemoryError: CUDA out of memory. Tried").cause == "out of memory"
    assert read_with(failed, "KeyError").cause == "failed"


def start(home, *command, cwd="~", attempt=1, rank=0, **plan):
    runner = (files("gpuspawner") / "hub/jobs/scripts/runner.py").read_text()
    log = rank_log("~/gpu-jobs/x.log", rank) if rank else "~/gpu-jobs/x.log"
    plan = json.dumps(
        {"log": log, "cwd": cwd, "env": {"PATH": "/mine"}, "attempt": attempt, "nodes": 1, **plan}
    )
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "GPUSPAWNER_JOB": "x", "GPUSPAWNER_RANK": str(rank)}
    words = [sys.executable, "-c", runner, plan, *command]
    return subprocess.Popen(words, env=env, cwd=home, stdout=subprocess.PIPE, text=True)


def run(home, *command, **plan):
    with start(home, *command, **plan) as runner:
        output = runner.stdout.read()
    return subprocess.CompletedProcess(command, runner.returncode, output)


def test_a_second_start_runs_nothing_and_leaves_the_log(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    first = run(tmp_path, "sh", "-c", "echo $PATH; sleep 600 & exit 3")
    assert (first.returncode, first.stdout) == (3, "/mine:/usr/bin:/bin\n")
    second = run(tmp_path, "touch", "ran")
    assert second.returncode == 125 and "started once before" in second.stdout
    assert not (tmp_path / "ran").exists()
    assert (tmp_path / "gpu-jobs" / "x.log").read_text() == first.stdout


def test_a_folder_that_did_not_come_along_is_named(tmp_path):
    assert "has no folder /no/such; run it from your home" in run(tmp_path, "true", cwd="/no/such").stdout


def test_each_attempt_appends_after_a_mark_and_runs_once(tmp_path):
    run(tmp_path, "printf", "50%%")
    assert run(tmp_path, "echo", "done", attempt=2).returncode == 0
    assert "started once before" in run(tmp_path, "echo", "again", attempt=2).stdout
    assert (tmp_path / "gpu-jobs" / "x.log").read_text() == "50%\ngpuspawner: Attempt 2 begins.\ndone\n"


def test_a_retry_does_not_run_a_command_that_had_ended_by_itself(tmp_path):
    script = ["sh", "-c", "echo ran >> runs; exit 3"]
    run(tmp_path, "sh", "-c", "kill $$", series=1)
    # Attempt 3 is lost before it begins.
    assert [run(tmp_path, *script, attempt=n, series=1).returncode for n in (2, 4, 5)] == [3, 3, 3]
    assert (tmp_path / "runs").read_text() == "ran\n"
    run(tmp_path, *script, attempt=6, series=2)
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_a_retry_on_several_nodes_runs_all_ranks_unless_all_succeeded_in_one_attempt(tmp_path):
    def attempt(number, *codes):
        scripts = (f"echo {number}.{rank} >> runs; exit {code}" for rank, code in enumerate(codes))
        plan = {"attempt": number, "series": 1, "nodes": 2}
        return [run(tmp_path, "sh", "-c", one, rank=n, **plan).returncode for n, one in enumerate(scripts)]

    assert [attempt(1, 0, 1), attempt(2, 1, 0), attempt(3, 0, 0)] == [[0, 1], [1, 0], [0, 0]]
    assert attempt(4, 1, 1) == attempt(5, 1, 1) == [0, 0]
    assert (tmp_path / "runs").read_text().split() == ["1.0", "1.1", "2.0", "2.1", "3.0", "3.1"]


SAVES_SLOWLY = """
import os, signal, time
def save(*_):
    print("saving", flush=True)
    while not os.path.exists("may-end"):
        time.sleep(0.01)
    print("saved", flush=True)
    raise SystemExit(0)
signal.signal(signal.SIGTERM, save)
print("ready", flush=True)
time.sleep(100)
"""


@pytest.mark.parametrize("shell", ['exec "$0" -c "$1"', '"$0" -c "$1"; echo never'])
def test_after_sigterm_all_of_the_command_may_save_and_the_next_attempt_waits_for_that(tmp_path, shell):
    with start(tmp_path, "sh", "-c", shell, sys.executable, SAVES_SLOWLY) as first:
        assert first.stdout.readline() == "ready\n"
        first.terminate()
        assert first.stdout.readline() == "saving\n"
        first.terminate()
        with start(tmp_path, "echo", "resumed", attempt=2) as second:
            wait_for((tmp_path / "gpu-jobs" / ".x.log.2").exists)
            (tmp_path / "may-end").touch()
            assert (first.wait(), second.wait()) == (143, 0)
    lines = (tmp_path / "gpu-jobs" / "x.log").read_text().splitlines()
    assert lines == ["ready", "saving", "saved", "gpuspawner: Attempt 2 begins.", "resumed"]


def test_sigterm_reaches_a_notebooks_cell_and_its_copy_is_saved(tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in (SAVES_SLOWLY, "print('never')")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "a.ipynb")
    executor = (files("gpuspawner") / "hub/jobs/scripts/executor.py").read_text()
    with start(tmp_path, "a.ipynb", "copy.ipynb", python=executor) as runner:
        assert "ready\n" in runner.stdout
        runner.terminate()
        assert "saving\n" in runner.stdout
        assert "ready" in nbformat.read(tmp_path / "copy.ipynb", 4).cells[0].outputs[0].text
        (tmp_path / "may-end").touch()
        assert "never\n" not in runner.stdout and runner.wait() == 143
    outputs = nbformat.read(tmp_path / "copy.ipynb", 4).cells[0].outputs
    assert "saved" in "".join(output.get("text", "") for output in outputs)
