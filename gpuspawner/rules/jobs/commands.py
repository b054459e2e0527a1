"""What `gpuspawner run` and the hub agree on. It imports nothing, as a notebook lacks the hub's packages."""

# What selects a Python environment. They reach the command, and never the pod's own variables.
ENVIRONMENT = (
    "PATH",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
)


def is_notebook(command: list[str]) -> bool:
    return command[0].lower().endswith(".ipynb")
