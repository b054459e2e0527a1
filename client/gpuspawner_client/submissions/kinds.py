"""Tell source and configuration from data and results, by their names."""

import re
from pathlib import PurePath

SOURCE = {
    ".py", ".pyi", ".pyx", ".pxd", ".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".r", ".jl", ".lua", ".pl",
    ".m", ".js", ".ts", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".rs", ".go", ".java", ".scala",
    ".sql", ".cmake", ".mk", ".smk", ".j2", ".jinja", ".jinja2",
}  # fmt: skip
CONFIGURATION = {
    ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config", ".gin", ".jsonnet", ".libsonnet", ".json5",
    ".hjson", ".hocon", ".args", ".flags", ".env", ".properties", ".prototxt", ".pbtxt",
}  # fmt: skip
EITHER = {".json", ".txt", ".xml"}  # as often data or results

_CONFIGURES = re.compile(r"conf(?![a-z])|confs|config|cfg|param|setting|args|option|deepspeed|recipe", re.I)
_HOLDS_DATA = re.compile(
    r"(?<![a-z])(data(set)?|out(put)?|result|metric|log|run|multirun|mlrun|wandb|checkpoint|ckpt|cache|score"
    r"|pred(iction)?|annotation|label|history|input)s?(?![a-z])",
    re.I,
)


def suffix(path: PurePath) -> str:
    return path.suffix.lower()


def is_source(path: PurePath) -> bool:
    return suffix(path) in SOURCE or path.name in ("Makefile", "Snakefile")


def configures(name: str) -> bool:
    """Whether the name of a file, a folder or an option speaks of configuration."""
    return bool(_CONFIGURES.search(name))


def holds_data(name: str) -> bool:
    return bool(_HOLDS_DATA.search(name)) and not configures(name)
