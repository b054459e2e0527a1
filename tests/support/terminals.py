"""Run the client as a process of its own, on pipes or at a terminal."""

import os
import re
import select
import subprocess
import sys
import termios

from .waiting import wait_for

_MAIN = "from gpuspawner_client.cli import main; main()"
_TAKES_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "


def client(*args, before=""):
    return [sys.executable, "-c", before + _MAIN, *args]


def env_for(hub, user):
    return {"JUPYTERHUB_API_URL": f"{hub.url}/hub/api", "JUPYTERHUB_API_TOKEN": hub.token(user)}


class Terminal:
    def __init__(self, env, *args):
        self._end, its_end = os.openpty()
        self.resize(24, 80)
        self.screen, self._read_to = "", 0
        files = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
        command = client(*args, before=_TAKES_TERMINAL)
        self.process = subprocess.Popen(command, env=env, start_new_session=True, **files)
        self._its_end = its_end  # kept open, so that its settings can be read afterwards

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.screen)  # shown under a failure
        self.process.kill()
        self.process.wait()
        os.close(self._end), os.close(self._its_end)

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._its_end)[3] & termios.ICANON

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._end, (rows, columns))

    def type(self, text):
        os.write(self._end, text.encode())

    def _read(self):
        while select.select([self._end], [], [], 0)[0]:
            self.screen += os.read(self._end, 65536).decode(errors="replace")
        return self.screen

    def until(self, pattern):
        """The next match on the screen."""
        found = wait_for(lambda: re.compile(pattern).search(self._read(), self._read_to), what=repr(pattern))
        self._read_to = found.end()
        return found

    def exit_code(self):
        wait_for(lambda: (self._read(), self.process.poll())[1] is not None, what="the client to exit")
        self._read()
        return self.process.returncode
