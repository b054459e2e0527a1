"""What a test cannot run without. A developer's machine may lack it, and CI's may not."""

import os
from importlib.util import find_spec

import pytest


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


needs_torch = pytest.mark.skipif(
    not (find_spec("torch") or os.environ.get("CI")), reason="This needs PyTorch, which the corpus extra has."
)
