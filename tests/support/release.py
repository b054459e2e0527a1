"""The last release, a9987bc: its source, and the files that it wrote."""

import json
import subprocess
from pathlib import Path

from .needs import give_up

COMMIT = "a9987bc"
GOLDEN = Path(__file__).parents[1] / "golden"


def golden(name):
    return json.loads((GOLDEN / name).read_bytes())


def unpack(folder):
    """Put the release's package into `folder`, from this repository's history."""
    command = ["git", "-C", GOLDEN.parents[1], "archive", COMMIT, "gpuspawner"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        give_up(f"This needs a clone that has the commit {COMMIT}: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
