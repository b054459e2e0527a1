"""Find free loopback ports."""

import random
import socket

from . import SandboxError

LOOPBACK = "127.0.0.1"

_given_out: set[int] = set()
_random = random.SystemRandom()


def free_port() -> int:
    """A port below the range of outgoing connections, which could take it during a restart."""
    for port in _random.sample(range(15000, 32000), 1000):
        if port not in _given_out and not _bind_error(port):
            _given_out.add(port)
            return port
    raise SandboxError("No free port was found on the loopback interface; stop some programs and try again.")


def claim_port(port: int) -> int:
    if reason := _bind_error(port):
        raise SandboxError(f"Port {port} cannot be used ({reason}); choose another or leave out --port.")
    _given_out.add(port)
    return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _bind_error(port: int) -> str | None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return str(error.strerror).lower()
    return None
