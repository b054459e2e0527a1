"""A real PostgreSQL server on loopback, from conda-forge."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpuspawner.sandbox.ports import free_port

from . import conda


class PostgreSQL:
    def __init__(self):
        # Outside the home, since it refuses to run as root and nobody else may read root's cache.
        self.folder = Path(tempfile.mkdtemp(prefix="gpuspawner-postgresql-"))
        self._user = "nobody" if os.geteuid() == 0 else None
        conda.install("postgresql", self.folder / "programs")
        if self._user:
            shutil.chown(self.folder, self._user)
        password, self._port = secrets.token_hex(), free_port()
        (self.folder / "password").write_text(password)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "hub",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        )
        self.url = f"postgresql://hub:{password}@127.0.0.1:{self._port}/postgres"

    def _run(self, program, *args, check=True):
        command = [self.folder / "programs" / "bin" / program, *args]
        subprocess.run(command, user=self._user, cwd=self.folder, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k ''")

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast", check=False)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)
