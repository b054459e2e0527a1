"""Comes before the runner in a job on several nodes, and waits until every one of its pods is there.

So no command starts unless all of them do. Like the runner, it needs only the standard library of 3.8.
"""

import sys

sys.path[:] = filter(None, sys.path)

import contextlib
import json
import os
import select
import signal
import socket
import time
from typing import Any

GO = b"go"


def gather(address: Any, hellos: Any, until: float) -> bool:
    """The first pod's part. `hellos` are what the others say, and anyone else is ignored."""
    arrived: Any = {}
    with socket.create_server(address[4], family=address[0], backlog=len(hellos) + 16) as listener:
        waiting = [listener]
        while time.monotonic() < until:
            is_whole = len(arrived) == len(hellos)
            ready = select.select(waiting, [], [], 0 if is_whole else 1)[0]
            if is_whole and not ready:  # so none of them has left meanwhile
                for connection in arrived.values():
                    with contextlib.suppress(OSError):
                        connection.sendall(GO)
                return True
            for connection in ready:
                if connection is listener:
                    waiting.append(listener.accept()[0])
                    continue
                said = b""
                with contextlib.suppress(OSError):
                    said = connection.recv(200)
                if said in hellos:
                    arrived[said] = connection
                else:
                    arrived = {hello: other for hello, other in arrived.items() if other is not connection}
                    waiting.remove(connection)
                    connection.close()
    return False


def attend(address: Any, hello: bytes, until: float) -> bool:
    with socket.create_connection(address[4][:2], timeout=3) as connection:
        connection.settimeout(max(1, until - time.monotonic()))
        connection.sendall(hello)
        return connection.recv(len(GO), socket.MSG_WAITALL) == GO


def meet(rank: int, nodes: int) -> None:
    host, port = os.environ["GPUSPAWNER_MEETING"].rsplit(":", 1)
    seconds = int(os.environ.pop("GPUSPAWNER_MEETING_SECONDS"))
    hellos = [f"{os.environ.get('GPUSPAWNER_JOB')} {number}".encode() for number in range(nodes)]
    until, trouble = time.monotonic() + seconds, "some did not come"
    while time.monotonic() < until:
        try:  # the name, the first pod and the network's rules each take a moment to come
            address = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)[0]
            if attend(address, hellos[rank], until) if rank else gather(address, hellos[1:], until):
                return
        except OSError as error:
            trouble = f"{host}: {error.strerror or error}"
        time.sleep(0.25)
    print(
        f"gpuspawner: The job's {nodes} pods did not reach one another in {seconds} seconds ({trouble}), "
        "so its command was not run; tell your administrator.",
        flush=True,
    )
    os._exit(125)


def before_the_runner() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    rank = int(os.environ["GPUSPAWNER_RANK"])
    meet(rank, int(os.environ["GPUSPAWNER_NODES"]))
    if rank:  # a log of its own, and with it its own guard against a second start
        plan = json.loads(sys.argv[1])
        plan["log"] = "{0}.rank{2}{1}".format(*os.path.splitext(plan["log"]), rank)
        sys.argv[1] = json.dumps(plan)


before_the_runner()
