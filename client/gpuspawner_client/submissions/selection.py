"""Choose the files of a snapshot: a project's source and configuration, and never its data."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from . import git, kinds
from .errors import CannotSubmit

MOST_BYTES = 100 * 1000**2
MOST_FILES = 20_000
_LARGEST_CONFIGURATION = 1000**2  # a larger one is data
_GLANCE = 500  # entries, after which a folder with no code among them is taken for data
_SECONDS = 15
_MARKS = ("pyproject.toml", "setup.py")
_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages", "gpu-jobs", "lost+found")
_THE_IMAGES = ("/usr/", "/etc/", "/opt/conda/", "/opt/nvidia/")
_INSTALLED = ("pyvenv.cfg", "conda-meta")
_ADVICE = "run it from the project's own folder, list what is not code in .gitignore, or run the live files"


def _real(path: Path) -> Path:
    """The path with its folder resolved. A link to a file keeps its name, by which programs open it."""
    return _real_folder(path.parent) / path.name


@cache
def _real_folder(folder: Path) -> Path:
    return Path(os.path.realpath(folder))


def _read(path: Path, size: int = -1) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""


class Selection:
    """The files for a job that runs in `cwd`, which has no links in it. Raises CannotSubmit."""

    def __init__(
        self, cwd: Path, named: Iterable[tuple[str, Path]], import_path: Iterable[Path] = ()
    ) -> None:
        self._home, self._deadline = _real_folder(Path.home()), time.monotonic() + _SECONDS
        self.sizes: dict[Path, int] = {}
        self._total = 0
        self._searched: set[Path] = set()
        self._untracked: set[Path] = set()
        self._glances: dict[Path, list[str]] = {}
        for option, path in named:
            self._add_named(option, _real(path))
        scripts = [path for path in self.sizes if kinds.suffix(path) in (".py", ".ipynb")]
        # From the home, `python project/train.py` means that project.
        inner = [path.parent for path in scripts if cwd == self._home]
        self.root = self._project_of(inner[0] if inner else cwd)
        self._search(self.root)
        for folder in dict.fromkeys([*(path.parent for path in scripts), *map(_real_folder, import_path)]):
            if not self._is_installed(folder):
                self._search_if_it_fits(self._project_of(folder))
        if not git.is_repository(self.root):
            self._search_above()

    @property
    def has_untracked(self) -> bool:
        return not self._untracked.isdisjoint(self.sizes)

    def _project_of(self, folder: Path) -> Path:
        marked = (x for x in [folder, *folder.parents] if any(os.path.isfile(x / mark) for mark in _MARKS))
        below_home = (x for x in marked if not self._home.is_relative_to(x))
        return git.repository_of(folder) or next(below_home, folder)

    def _search_above(self) -> None:
        """Also search the folders above an unmarked project whose code changes sys.path."""
        code = (path for path in list(self.sizes) if kinds.suffix(path) in (".py", ".ipynb"))
        if self.root != self._home and any(re.search(rb"sys\.path\b", _read(path)) for path in code):
            for folder in self.root.parents[:2]:
                if folder.is_relative_to(self._home) or len(folder.parts) > 2:
                    self._search_if_it_fits(folder)
                if folder == self._home:
                    break

    def _search_if_it_fits(self, folder: Path) -> None:
        """Add a folder's code unless that passes a limit. What is left out runs from the live files."""
        before = dict(self.sizes), self._total
        if folder not in self._home.parents:
            try:
                self._search(folder)
            except CannotSubmit:
                self.sizes, self._total = before

    def _search(self, folder: Path) -> None:
        if folder in self._searched:
            return
        self._searched.add(folder)
        if time.monotonic() > self._deadline:
            raise CannotSubmit(f"Looking for code took over {_SECONDS} seconds, at {folder}; {_ADVICE}.")
        listed = git.files(folder) if git.is_repository(folder) else None
        if listed is None:
            names = self._glance(folder)
            if len(names) == _GLANCE and any(map(self._is_code, map(Path, names))):
                names = os.listdir(folder)
            for name in sorted(names):
                self._consider(folder / name, folder, is_tracked=False)
            return
        tracked, others = listed
        self._untracked.update(others)
        for path in tracked:
            self._consider(path, folder, is_tracked=True)

        @cache
        def is_wanted(inner: Path) -> bool:
            return inner == folder or (is_wanted(inner.parent) and self._may_hold_code(inner))

        for path in others:
            if is_wanted(path.parent):
                self._consider(path, folder, is_tracked=False)

    def _consider(self, path: Path, top: Path, is_tracked: bool) -> None:
        if path.name.startswith(".") and not is_tracked:
            return
        is_setting = kinds.suffix(path) in kinds.EITHER and self._is_setting(path, top)
        if (is_setting or self._is_code(path)) and self._add(path):
            return
        if not os.path.isdir(path):
            if (
                not path.suffix
                and os.access(path, os.X_OK)
                and os.path.isfile(path)
                and _read(path, 2) == b"#!"
            ):
                self._add(path)
        elif (is_tracked and git.is_repository(path)) or self._may_hold_code(path):
            target = _real_folder(path)
            # A link leads to data, unless it leads straight to code.
            if target == path or (self._has_source(path) and not path.is_relative_to(target)):
                self._search(target)

    @staticmethod
    def _is_code(path: Path) -> bool:
        return kinds.is_source(path) or kinds.suffix(path) in kinds.CONFIGURATION

    def _is_setting(self, path: Path, top: Path) -> bool:
        """Whether a kind of file that is as often data, such as JSON, seems to be configuration here."""
        if any(map(kinds.configures, {top.name, *path.relative_to(top).parts})):
            return True
        if kinds.suffix(path) != ".json" or kinds.holds_data(path.name) or kinds.holds_data(path.parent.name):
            return False
        return self._has_source(path.parent) and len(self._glance(path.parent)) < _GLANCE

    def _may_hold_code(self, folder: Path) -> bool:
        if folder.name in _NOT_THE_PROJECTS or any(os.path.exists(folder / name) for name in _INSTALLED):
            return False
        is_settings = any(map(kinds.configures, folder.parts[-3:-1]))  # as in configs/dataset/
        return (
            is_settings
            or not kinds.holds_data(folder.name)
            or self._has_source(folder)
            or self._is_project(folder)
        )

    def _is_project(self, folder: Path) -> bool:
        return git.is_repository(folder) or os.path.isdir(folder / "src")

    def _is_installed(self, folder: Path) -> bool:
        """Whether a folder belongs to an environment or to the image, and so not to the project."""
        if not folder.is_relative_to(self._home) and str(folder).startswith(_THE_IMAGES):
            return True
        above = [x for x in (folder, *folder.parents) if not self._home.is_relative_to(x)]
        return "site-packages" in folder.parts or any(
            os.path.exists(x / y) for x in above for y in _INSTALLED
        )

    def _has_source(self, folder: Path) -> bool:
        return any(kinds.is_source(Path(name)) for name in self._glance(folder))

    def _glance(self, folder: Path) -> list[str]:
        if folder not in self._glances:
            self._glances[folder] = []
            with suppress(OSError), os.scandir(folder) as entries:
                self._glances[folder] = [entry.name for entry in islice(entries, _GLANCE)]
        return self._glances[folder]

    def _add_named(self, option: str, path: Path) -> None:
        """Add a file that the command names, even if git ignores it or it lies outside the project."""
        if self._is_installed(path.parent):
            return
        if kinds.suffix(path) == ".ipynb":
            if path not in self.sizes and self._add(path):
                for name in re.findall(rb'%run +([^\s"\\]+)', _read(path)):
                    self._add_named("", _real(path.parent / os.fsdecode(name)))
            return
        is_data = (
            kinds.holds_data(option) or kinds.holds_data(path.name) or kinds.holds_data(path.parent.name)
        )
        is_text = b"\0" not in (start := _read(path, 1024))
        if (
            self._is_code(path)
            or start.startswith(b"#!")
            or (kinds.configures(option) and is_text)
            or (kinds.suffix(path) in kinds.EITHER and kinds.configures(path.name))
            or (kinds.suffix(path) == ".json" and not is_data)
        ):
            self._add(path)
            self._add(Path(os.path.realpath(path)))

    def _add(self, path: Path) -> bool:
        """Add a file, unless it is configuration as large as data. False if it cannot be read."""
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return False
        size, is_program = os.path.getsize(path), kinds.is_source(path) or kinds.suffix(path) == ".ipynb"
        if path not in self.sizes and (is_program or size <= _LARGEST_CONFIGURATION):
            self.sizes[path] = size
            self._total += size
            if self._total > MOST_BYTES or len(self.sizes) > MOST_FILES:
                raise self._too_large()
        return True

    def _too_large(self) -> CannotSubmit:
        by_size, folders = self._total > MOST_BYTES, Counter[Path]()
        for path, size in self.sizes.items():
            folders[path.parent] += size if by_size else 1
        limit = f"{MOST_BYTES // 1000**2} MB" if by_size else f"{MOST_FILES:,} files"
        return CannotSubmit(
            f"A snapshot may hold {limit} of source and configuration, and this one is larger, "
            f"with the most in {folders.most_common(1)[0][0]}; {_ADVICE}."
        )
