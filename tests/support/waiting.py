import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], timeout: float = 30, what: str = "") -> T:
    """The first true value of `condition()`. The timeout only ends a test that has already failed."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}; its last value was {value!r}")
        time.sleep(0.05)
    return value
