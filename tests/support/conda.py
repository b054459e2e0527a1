"""Programs from conda-forge."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from gpuspawner.sandbox.binaries import CHANNEL_VARIABLE


def install(package, prefix):
    """The folder that then holds its programs."""
    subprocess.run([sys.executable, "-m", __name__, package, prefix], check=True)
    return prefix / "bin"


async def _install(package, prefix):
    import rattler

    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    records = await rattler.solve([channel], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
    os._exit(0)  # its native threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
