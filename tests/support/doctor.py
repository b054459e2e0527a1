"""Run the real `gpuspawner doctor`."""

import json
import os
import subprocess

from .demo import COMMAND


def environment(kubeconfig, **extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JUPYTERHUB_")}
    return {**inherited, "KUBECONFIG": str(kubeconfig), **extra}


def doctor(kubeconfig, *options, **extra):
    command = [*COMMAND, "doctor", "--json", *options]
    done = subprocess.run(command, env=environment(kubeconfig, **extra), capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report
