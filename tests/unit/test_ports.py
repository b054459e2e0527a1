"""Sandboxes that run side by side, as the tests' workers do, never pick the same port."""

import socket
import subprocess
import sys

from gpuspawner.sandbox.ports import LOOPBACK, free_port

PICK = "from gpuspawner.sandbox.ports import free_port; print(*(free_port() for _ in range(2000)), flush=True); input()"


def test_a_port_that_is_not_bound_yet_is_not_given_to_another_process():
    command, pipes = [sys.executable, "-c", PICK], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen(command, **pipes) for _ in range(2)]
    ports = [port for child in children for port in child.stdout.readline().split()]
    for child in children:
        child.communicate(b"\n")
    assert len(set(ports)) == 4000


def test_a_port_in_use_is_passed_over():
    while (last := free_port()) % 50 == 49:  # the end of a block
        pass
    with socket.create_server((LOOPBACK, last + 1)):
        assert free_port() != last + 1
