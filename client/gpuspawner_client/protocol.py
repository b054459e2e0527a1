"""What the job commands and the hub agree on."""

from enum import IntEnum

PAGE_BYTES = 1024 * 1024  # the most of a job's output that one answer holds
FIRST_CURSOR = "0-0"  # the start of a job's output

# What runs a typed command that needs a shell. Without pipefail, `train | tee` would always succeed.
SHELL = ("bash", "-o", "pipefail", "-c")

# The starts of names that only the hub and the cluster may set for a job.
RESERVED = ("CUDA_VISIBLE_DEVICES", "NVIDIA_", "JUPYTERHUB_", "JPY_", "KUBERNETES_", "GPUSPAWNER_")

# What selects a Python environment. With no server to keep a job's variables, only these can be set.
ENVIRONMENT = (
    "PATH",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
)

USERS_SHELL = ("shell",)  # as the command of an interactive job
MESSAGE_BYTES = 64 * 1024  # the most of one message of `jobs exec`
CHUNK_BYTES = 32 * 1024  # the most of input or output in one
SILENT_SECONDS = 60  # after which either end takes the other to have gone


class Channel(IntEnum):
    """The first byte of each message of `jobs exec`. The job's end is hub/jobs/scripts/exec_server.py."""

    STDIN = 0  # one for each MORE; an empty one ends the input
    STDOUT = 1
    STDERR = 2
    END = 3  # the job's last: {"exit_code", "message"}
    RESIZE = 4  # {"rows", "columns"}
    INTERRUPT = 5
    START = 6  # the client's first: {"command" or "attach", "terminal"}
    MORE = 7
    ALIVE = 8  # which the job echoes


def is_notebook(command: list[str]) -> bool:
    return command[0].lower().endswith(".ipynb")


def gap_notice(log: str) -> str:
    return f"Some output may be missing here, as the job's node no longer has it; all of it is in {log}."


def rank_log(log: str, rank: int) -> str:
    """Where a node of a job on several keeps its output, given the first's `log`."""
    return f"{log[: -len('.log')]}.rank{rank}.log" if rank else log


def rank_notice(rank: int) -> str:
    return f"Rank {rank} failed first. Its output ends:"
