"""All that the hub ever runs through pods/exec. It joins its input and output to exec_server.py's socket."""

import hashlib
import os
import socket
import sys
import threading
import time

START_SECONDS = 20  # for the image's entrypoint and the runner


def connect(key: bytes) -> socket.socket:
    name = hashlib.sha256(key).hexdigest()[:32] + os.environ.get("GPUSPAWNER_RANK", "")
    server, until = socket.socket(socket.AF_UNIX), time.monotonic() + START_SECONDS
    while server.connect_ex(f"\0gpuspawner-{name}"):
        if time.monotonic() > until:
            sys.exit("its command has not begun")
        time.sleep(0.05)
    server.sendall(key)
    return server


def main() -> None:
    server = connect(os.environ["GPUSPAWNER_EXEC_KEY"].encode())

    def copy_input() -> None:
        try:
            while data := os.read(0, 65536):
                server.sendall(data)
        except OSError:
            return  # the server has closed, and its last words are still to be copied
        os._exit(0)

    threading.Thread(target=copy_input, daemon=True).start()
    while data := server.recv(65536):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    os._exit(0)


main()
