"""Runs a job's command, and copies its output to the home.

It is passed to the image's own Python as text, so it needs nothing but the standard library of 3.8.
"""

import sys

sys.path[:] = filter(None, sys.path)  # the user's random.py must not stand in for Python's

import contextlib
import fcntl
import json
import os
import runpy
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from importlib import import_module
from typing import Any, BinaryIO, NoReturn

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
HOME_PACKAGES = "/run/gpuspawner/home_packages.py"
AT_EXIT: "list[Any]" = []
AFTER_SIGTERM = 143  # whatever the command's own code, so that the hub can tell that it was interrupted


def say(data: bytes, *files: BinaryIO) -> None:
    for file in (sys.stdout.buffer, *files):
        with contextlib.suppress(OSError):  # a full home must not end the training
            file.write(data)
            file.flush()


def leave(code: int) -> NoReturn:
    try:
        for step in reversed(AT_EXIT):
            step()
    finally:
        os._exit(code)


def fail(code: int, sentence: str, *files: BinaryIO) -> NoReturn:
    say(f"gpuspawner: {sentence}\n".encode(), *files)
    leave(code)


def open_log(path: str, attempt: int) -> BinaryIO:
    """Kubernetes does not promise to start a Job's program only once, so each attempt makes a new file."""
    folder, name = os.path.split(path)
    guard = path if attempt == 1 else os.path.join(folder, f".{name}.{attempt}")
    try:
        os.makedirs(folder, exist_ok=True)
        open(guard, "xb").close()
        log = open(path, "a+b")
    except OSError as error:
        if isinstance(error, FileExistsError) and os.path.isfile(guard):
            fail(125, f"This job was started once before, so it is not run again; see {path}.")
        fail(125, f"Cannot write {path} ({error.strerror}); make room for it in your home.")
    # An attempt whose pod was deleted by force may still be saving. Not all storage has locks.
    with contextlib.suppress(OSError):
        fcntl.flock(log, fcntl.LOCK_EX)
    if attempt > 1:
        size = log.seek(0, os.SEEK_END)
        is_mid_line = size > 0 and os.pread(log.fileno(), 1, size - 1) != b"\n"
        say(b"\n" * is_mid_line + b"gpuspawner: Attempt %d begins.\n" % attempt, log)
    return log


def exit_file(log: BinaryIO, plan: Any) -> str:
    """The same for all attempts, until its owner retries the job."""
    folder, name = os.path.split(log.name)
    return os.path.join(folder, f".{name}.{plan['series']}.exit")


def success_files(log: BinaryIO, plan: Any, attempt: int) -> "list[str]":
    """For a job on several nodes, one for each rank."""
    start = os.path.join(os.path.dirname(log.name), f".{os.environ['GPUSPAWNER_JOB']}.{plan['series']}")
    return [f"{start}.{attempt}.{rank}.succeeded" for rank in range(plan["nodes"])]


def note_end(log: BinaryIO, plan: Any, code: int) -> None:
    """A signal may come from a node that shuts down, and a rank also fails because its peer was lost."""
    with contextlib.suppress(OSError):
        if plan["nodes"] > 1 and code == 0:
            open(success_files(log, plan, plan["attempt"])[int(os.environ["GPUSPAWNER_RANK"])], "w").close()
        elif plan["nodes"] == 1 and 0 <= code < 128:
            with open(exit_file(log, plan), "w") as file:
                file.write(str(code))


def end_as_before(log: BinaryIO, plan: Any) -> None:
    """A pod can be lost after its command has ended, and before the hub has seen how."""
    sentence = "Its command had already ended by itself, so it is not run again."
    earlier = range(1, plan["attempt"]) if plan["nodes"] > 1 else ()
    if any(all(map(os.path.exists, success_files(log, plan, attempt))) for attempt in earlier):
        fail(0, sentence, log)
    with contextlib.suppress(OSError, ValueError), open(exit_file(log, plan)) as file:
        fail(int(file.read()), sentence, log)


def open_submission(plan: Any, log: BinaryIO) -> Any:
    """Its modules go in a folder, since every Python of the job imports some of them."""
    places = (x for x in ("/tmp", "/dev/shm") if os.access(x, os.W_OK))
    folder = tempfile.mkdtemp(prefix="gpuspawner-", dir=next(places, os.path.dirname(log.name)))
    for name, text in plan["modules"].items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
            file.write(text)
    sys.path.append(folder)
    AT_EXIT.append(lambda: shutil.rmtree(folder, ignore_errors=True))
    submission = import_module("_gpuspawner_submission").Submission(
        plan["submission"],
        log.name,
        lambda sentence: say(os.fsencode(f"gpuspawner: {sentence}\n"), log),
        lambda sentence: fail(125, sentence, log),
    )
    AT_EXIT.append(submission.end)
    return submission


def exec_server(plan: Any) -> "list[str]":
    return [sys.executable, "-I", "-S", "-c", plan["exec_server"]]


def serve_execs(plan: Any, cwd: str, env: "dict[str, str]") -> None:
    """The server ends when its input does, which is when the runner has gone."""
    with contextlib.suppress(OSError):  # the job matters more than a look inside it
        quiet = subprocess.DEVNULL
        server = subprocess.Popen(
            exec_server(plan), cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
        )
        AT_EXIT.append(server.kill)
    env.pop("GPUSPAWNER_EXEC_KEY", None)  # trackers upload a run's variables


def is_running(group: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:  # as process 1, it inherits the orphans
            pass
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(AFTER_SIGTERM))
    plan, command = json.loads(sys.argv[1]), sys.argv[2:]
    log, cwd = open_log(os.path.expanduser(plan["log"]), plan["attempt"]), os.path.expanduser(plan["cwd"])
    if "series" in plan:
        end_as_before(log, plan)
    if note := os.environ.pop("GPUSPAWNER_NOTE", None):
        say(os.fsencode(f"gpuspawner: {note}\n"), log)
    if not os.path.isdir(cwd):
        fail(125, f"The job has no folder {cwd}; run it from your home or a shared folder.", log)
    if os.environ.get("PYTHONNOUSERSITE") == "gpuspawner":  # meant for the runner, and not for the command
        del os.environ["PYTHONNOUSERSITE"]
        if os.path.isfile(HOME_PACKAGES):
            runpy.run_path(HOME_PACKAGES)
    submission = open_submission(plan, log) if "submission" in plan else None
    plan["env"].update(submission.env if submission else {})
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **plan["env"], "PWD": cwd}
    for name in SEARCH_PATHS:  # the job's image may keep things elsewhere than the notebook's
        folders = [f for source in (plan["env"], os.environ) for f in source.get(name, "").split(":") if f]
        env.update({name: ":".join(dict.fromkeys(folders))} if folders else {})
    if command[:3] == ["bash", "-o", "pipefail"] and not shutil.which("bash", path=env.get("PATH")):
        command = ["sh", *command[3:]]  # a typed command, in an image without bash
    if submission:
        command = submission.begin(command, cwd, env)
    if "python" in plan:
        command = [sys.executable, "-c", plan["python"], *command]
    if plan.get("is_interactive"):
        command = exec_server(plan) + command
    elif "exec_server" in plan:
        serve_execs(plan, cwd, env)
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        script = command[0].endswith(".py")
        advice = "put python before it" if script else "check that it is in your home or in the image"
        code = 127 if isinstance(error, FileNotFoundError) else 126
        fail(code, f"Cannot run {command[0]} ({error.strerror}); {advice}.", log)

    signalled = threading.Event()

    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, number)

    def pass_on(number: int, frame: object) -> None:
        if not signalled.is_set():  # a second one could interrupt the saving
            signalled.set()
            send(number)

    def copy() -> None:
        while child.stdout and (data := os.read(child.stdout.fileno(), 65536)):
            say(data, log)

    signal.signal(signal.SIGTERM, pass_on)
    copying = threading.Thread(target=copy, daemon=True)
    copying.start()
    code = child.wait()
    if signalled.is_set():
        # A shell dies at once, while what it started saves. A launcher's workers share only the pipe.
        while is_running(child.pid) or copying.is_alive():
            time.sleep(0.05)
        leave(AFTER_SIGTERM)
    if "series" in plan:
        note_end(log, plan, code)
    send(signal.SIGKILL)  # what it left behind would keep the pipe open
    copying.join(10)
    leave(code if code >= 0 else 128 - code)


main()
