"""Keep Jupyter from writing what it can do without, so that it works on a full home."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_dir

_LEAST_FREE = 2**20


def prepare(app: Any, home: Path) -> None:
    with contextlib.suppress(OSError):
        if shutil.disk_usage(home).free < _LEAST_FREE:
            # Opening a trusted notebook writes to this database. Without it, the notebook is only untrusted.
            app.config.NotebookNotary.db_file = ":memory:"
        # At its second start, Jupyter writes that it has migrated from IPython 3, and exits if it cannot.
        if not (marker := Path(jupyter_config_dir(), "migrated")).exists():
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
