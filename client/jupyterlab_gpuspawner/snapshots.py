"""The route by which the hub has a snapshot taken, for a job that comes from the GPU page or over REST."""

import asyncio
import os
import subprocess
import sys

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import authenticated

# The client lies beside this package, whether that is installed or in the delivered archive.
_BESIDE = os.path.dirname(os.path.dirname(__file__))
_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); import gpuspawner_client.submissions.making as m; m.main()"
)
_SECONDS = 60


class SnapshotHandler(APIHandler):
    auth_resource = "gpuspawner"

    @authenticated
    @authorized
    async def post(self) -> None:
        command = [sys.executable, "-IS", "-c", _PROGRAM, _BESIDE]
        done = await asyncio.to_thread(
            subprocess.run, command, input=self.request.body, stdout=subprocess.PIPE, timeout=_SECONDS
        )
        done.check_returncode()
        self.finish(done.stdout)
