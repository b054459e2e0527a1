"""Runs a job's command, and copies its output to the home.

It is passed to the image's own Python as text, so it needs nothing but the standard library of 3.8.
"""

import sys

sys.path[:] = filter(None, sys.path)  # the user's random.py must not stand in for Python's

import contextlib
import json
import os
import signal
import subprocess
import threading
from typing import BinaryIO, NoReturn

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")


def say(data: bytes, *files: BinaryIO) -> None:
    for file in (sys.stdout.buffer, *files):
        with contextlib.suppress(OSError):  # a full home must not end the training
            file.write(data)
            file.flush()


def fail(code: int, sentence: str, *files: BinaryIO) -> NoReturn:
    say(f"gpuspawner: {sentence}\n".encode(), *files)
    os._exit(code)


def open_log(path: str) -> BinaryIO:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "xb")
    except OSError as error:
        if os.path.isfile(path):  # Kubernetes does not promise to start a Job's program only once
            fail(125, f"This job was started once before, so it is not run again; see {path}.")
        fail(125, f"Cannot write {path} ({error.strerror}); make room for it in your home.")


def main() -> None:
    plan, command = json.loads(sys.argv[1]), sys.argv[2:]
    log, cwd = open_log(os.path.expanduser(plan["log"])), os.path.expanduser(plan["cwd"])
    if not os.path.isdir(cwd):
        fail(125, f"The job has no folder {cwd}; run it from your home or a shared folder.", log)
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **plan["env"], "PWD": cwd}
    for name in SEARCH_PATHS:  # the job's image may keep things elsewhere than the notebook's
        folders = [f for source in (plan["env"], os.environ) for f in source.get(name, "").split(":") if f]
        env.update({name: ":".join(dict.fromkeys(folders))} if folders else {})
    if "python" in plan:
        command = [sys.executable, "-c", plan["python"], *command]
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

    def pass_on(number: int, frame: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, number)

    def copy() -> None:
        while child.stdout and (data := os.read(child.stdout.fileno(), 65536)):
            say(data, log)

    signal.signal(signal.SIGTERM, pass_on)
    copying = threading.Thread(target=copy, daemon=True)
    copying.start()
    code = child.wait()
    pass_on(signal.SIGKILL, None)  # what it left behind would keep the pipe open
    copying.join(10)
    os._exit(code if code >= 0 else 128 - code)


main()
