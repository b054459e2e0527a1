"""Ask the hub what is to be started or stopped, and do it through its API.

The hub decides; going through its handlers keeps its hooks, events and login checks in play.
"""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from .hub_api import HubApi, HubError, Slow
from .reading import keep_reading

log = logging.getLogger("gpuspawner.keeper")


def _exit_with(hub_pid: int) -> None:
    """End this process when the hub has gone, since a hub that is killed cannot stop its services."""
    while os.getppid() == hub_pid:
        time.sleep(0.5)
    os._exit(0)


def _act(hub: HubApi, method: str, server: dict[str, Any]) -> None:
    name = f"servers/{quote(server['server'], safe='')}" if server["server"] else "server"
    path = f"users/{quote(server['user'], safe='')}/{name}"
    try:
        # A stop names the lease, since by now its user may have started another server of that name.
        hub.text(method, path if method == "POST" else f"gpu/duties/leases/{server['lease']}", timeout=2)
    except Slow:
        pass  # the hub keeps the request open while the server starts or stops, and goes on without us
    except HubError as error:
        verb = "resume" if method == "POST" else "stop"
        log.warning("Cannot %s the server %r of %r yet: %s", verb, server["server"], server["user"], error)


def main() -> None:
    logging.basicConfig(format="[%(levelname).1s %(asctime)s %(name)s] %(message)s")
    threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()
    hub = HubApi()
    threading.Thread(target=keep_reading, args=[hub, log], daemon=True).start()
    failures, interval = 0, 2  # until the hub has said
    with ThreadPoolExecutor(32) as pool:
        while True:
            try:
                duties = hub.json("POST", "gpu/duties")
            except HubError as error:
                failures += 1
                if failures == 5:
                    log.warning("%s", error)
                time.sleep(interval)
            else:
                failures, interval = 0, duties["interval"]
                next_round = time.monotonic() + interval
                # All are sent before asking again, so that none arrives after its user has cancelled.
                for method, key in (("POST", "resume"), ("DELETE", "stop")):
                    wait([pool.submit(_act, hub, method, server) for server in duties[key]])
                time.sleep(max(0, next_round - time.monotonic()))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # which is how the hub stops it
        main()
