"""Find the projects in the home that a job's Python has installed with `pip install -e`."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

_USER_BASES = (".local", ".local/gpuspawner/*")  # the second is where the hub has pip install


def editable_projects(program: str, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    """Read them from the Python's folders, since it may be slow to start, or of another image."""
    home, path = Path(os.path.realpath(Path.home())), env.get("PATH")
    named = str(cwd / os.path.expanduser(program)) if "/" in program else program
    programs = filter(None, (shutil.which(name, path=path) for name in (named, "python")))
    prefixes = [Path(found).parent.parent for found in programs]
    prefixes += [cwd / name for name in (".venv", env.get("PYTHONUSERBASE")) if name]
    prefixes += [base for pattern in _USER_BASES for base in home.glob(pattern)]
    folders = {
        os.path.realpath(folder) for prefix in set(prefixes) for folder in prefix.glob("lib/*/site-packages")
    }
    projects = {Path(os.path.realpath(found)) for folder in folders for found in _installed_in(Path(folder))}
    return sorted(project for project in projects if home in project.parents)


def _installed_in(packages: Path) -> Iterator[str]:
    for record in packages.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            about = json.loads(record.read_bytes())
            if about["dir_info"]["editable"]:
                yield unquote(urlsplit(about["url"]).path)
    for link in packages.glob("*.egg-link"):  # from `setup.py develop`, and older versions of pip
        with suppress(OSError, ValueError):
            yield link.read_text().partition("\n")[0]
