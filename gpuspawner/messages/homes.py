"""What users are told about their homes."""

from ..model.homes.fullness import Fullness
from ..model.quantities import size_text

# JupyterLab's file browser moves files to a trash that is in the home too.
_MAKE_ROOM = "delete files with rm in a terminal, including ~/.local/share/Trash and ~/.cache"
_OR_ASK = "or ask your administrator for more room"

LEFT_OUT = {
    "path": "something else is mounted there; ask your administrator to give it again at another path",
    "own_files": "you have a file or folder of that name; rename it, wait a minute, and start again",
    "no_volume": "their claim has no volume; tell your administrator",
    "full": "your home is too full to make that folder in; make room, and start again",
    "in_use": "another server or job has it on another node; stop that one, and start again",
    "elsewhere": "it is stored where this cannot run; try a server without a GPU, or a new named server",
    "no_folders": "this has no folder on the same volume; try another profile",
}


def fullness_text(found: Fullness) -> str | None:
    if found.used is None:
        return None
    if found.percent is None or found.limit is None:
        return f"Your home holds {size_text(found.used)}."
    return f"Your home is {found.percent}% full, with {size_text(found.used)} of {size_text(found.limit)}."


def fullness_warning(found: Fullness, warn_at: float) -> str | None:
    if found.out_of_inodes:
        fact = "Your home has as many files as it can hold, so nothing can be saved"
    elif found.is_full:
        what = "The disk that your home shares" if found.shares_disk else "Your home"
        fact = f"{what} is full, so nothing can be saved"
    elif found.is_over(warn_at):
        fact = str(fullness_text(found)).removesuffix(".")
    elif found.is_disk_low:
        fact = f"The disk that your home shares has only {size_text(found.free)} left"
    else:
        return None
    return f"{fact}; {_MAKE_ROOM}, {_OR_ASK}."


def new_home_note(size: int | None) -> str:
    of = f" of {size_text(size)}" if size else ""
    return f"This server gets a new, empty home{of}, without the files of your other servers."


def gift_text(former: str, path: str) -> str:
    return f"The files of {former} are yours to use, in {path}."


def gift_left_out(former: str, path: str, why: str) -> str:
    return f"The files of {former} are not in {path} this time, because {LEFT_OUT[why]}."
