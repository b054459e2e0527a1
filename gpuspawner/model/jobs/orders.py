"""What a user may ask of a job: a command and a profile, and nothing of the pod."""

import json
import math
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gpuspawner_client.protocol import RESERVED, is_notebook

from ..policy.values import Millicores, Size
from ..quantities import MIB
from ..reasons import Reason, Refused
from ..scheduling import Json
from ..times import parse_duration
from .sources import Source
from .sweeps import KEY, MOST_RUNS, Value, check_sweep
from .typed import words_of

MAX_BYTES = 32 * 1024
_MOST_RETRIES = 100
MOST_NODES = 128
_MOST_DEPENDENCIES = 100
_LEAST = {"memory": 64 * MIB, "cpus": 10}  # with less, not even its runner would start

_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Order(BaseModel):
    """The body of a request to run a job."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    command: list[_Text]
    profile: Any = ""  # this and the next four are spawn options, which admission checks
    gpus: Any = ""
    image: Any = ""
    account: Any = ""
    size_name: Any = Field("", alias="size")
    memory: Size | None = None  # this and the next are for each of its nodes
    cpus: Millicores | None = None
    time_limit: float | None = Field(None, alias="time")
    cwd: _Text = "~"  # absolute, or beginning with ~
    env: dict[_Variable, _Text] = Field({}, repr=False)
    live: bool = False  # whether it runs the files as they are when it starts, and not a snapshot
    source: Source | None = None  # from a client that has taken the snapshot itself
    server: _Text | None = None  # whose home and image it uses; None from outside any server
    wait: bool = False  # whether someone sits waiting for it
    preemptible: bool = False  # it may pass its owner's limit, and is the first to be taken back
    requeue: bool = True  # whether it waits again after being taken back
    name: Annotated[str, Field(pattern=r"^\w[\w.+=@:-]*$", max_length=64)] | None = None
    request_id: Annotated[_Text, Field(min_length=1, max_length=64)] | None = None
    each: dict[str, list[Value]] = {}  # makes it a sweep
    max_running: Annotated[int, Field(ge=1, le=MOST_RUNS)] | None = None
    after: Annotated[list[_Text], Field(max_length=_MOST_DEPENDENCIES)] = []  # ids or names
    after_any: Annotated[list[_Text], Field(max_length=_MOST_DEPENDENCIES)] = []
    retries: Annotated[int, Field(ge=0, le=_MOST_RETRIES)] = 0
    signal_before: float | None = None
    nodes: Annotated[int, Field(ge=1, le=MOST_NODES)] = 1  # `gpus` is for each of them
    interactive: bool = False  # its command waits for a client to attach, and the job ends when that leaves

    @property
    def options(self) -> Json:
        given = {"profile": self.profile, "gpus": self.gpus, "size": self.size_name, "image": self.image}
        given["account"] = self.account
        return {name: value for name, value in given.items() if value != ""}

    @property
    def size(self) -> dict[str, int]:
        return {name: value for name, value in (("cpu", self.cpus), ("memory", self.memory)) if value}

    @field_validator("memory", "cpus")
    @classmethod
    def _is_enough(cls, value: int | None, info: ValidationInfo) -> int | None:
        if value is not None and value < _LEAST[str(info.field_name)]:
            raise ValueError("too little")
        return value

    @model_validator(mode="before")
    @classmethod
    def _words(cls, given: Json) -> Json:
        command, each = given.get("command"), given.get("each")
        if not isinstance(command, str):
            return given
        try:
            return {**given, "command": words_of(command, each if isinstance(each, dict) else ())}
        except ValueError:
            raise Refused(Reason("job_open_quote")) from None

    @field_validator("env")
    @classmethod
    def _may_be_set(cls, env: dict[str, str]) -> dict[str, str]:
        if reserved := [name for name in env if name.startswith(RESERVED)]:
            raise Refused(Reason("job_env_forbidden", value=reserved[0]))
        return env

    @field_validator("command")
    @classmethod
    def _can_run(cls, command: list[str]) -> list[str]:
        if not command or not command[0]:
            raise ValueError("no program")
        if is_notebook(command) and len(command) > 1:
            raise Refused(Reason("job_notebook_arguments"))
        return command

    @field_validator("name", "request_id", "memory", "cpus", mode="before")
    @classmethod
    def _unless_empty(cls, text: object) -> object:
        return None if text == "" else text

    @field_validator("each")
    @classmethod
    def _has_values(cls, each: dict[str, list[Value]]) -> dict[str, list[Value]]:
        for key, values in each.items():
            if not (re.fullmatch(KEY, key) and values and all(map(_is_value, values))):
                raise ValueError("not a key with values")
        return each

    @model_validator(mode="after")
    def _is_a_sound_sweep(self) -> "Order":
        if self.each:
            check_sweep(self.command, self.each, MAX_BYTES)
        elif self.max_running:
            raise Refused(Reason("max_running_needs_each"))
        return self

    @model_validator(mode="after")
    def _is_one_attempt_if_interactive(self) -> "Order":
        if self.interactive and (self.each or self.retries or self.nodes > 1 or is_notebook(self.command)):
            raise Refused(Reason("shell_is_plain"))
        return self

    @field_validator("time_limit", "signal_before", mode="before")
    @classmethod
    def _seconds(cls, time: object) -> float | None:
        return None if time == "" else parse_duration(time)

    @field_validator("cwd")
    @classmethod
    def _within_home(cls, path: str) -> str:
        return path if path == "~" or path.startswith(("/", "~/")) else f"~/{path}".rstrip("/")


def _is_value(value: Value) -> bool:
    if isinstance(value, str):
        return not re.search("[\0\ud800-\udfff]", value)
    return abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)


_HINTS = {
    "name": "use up to 64 letters, digits and any of _ . + = @ : -, beginning with a letter or digit",
    "request_id": "send text of up to 64 characters",
    "each": 'give each key a list of texts or numbers, such as {"lr": [0.1, 0.01]}',
    "max_running": f"give a number from 1 to {MOST_RUNS}",
    "after": f"give a list of up to {_MOST_DEPENDENCIES} ids or names",
    "after_any": f"give a list of up to {_MOST_DEPENDENCIES} ids or names",
    "memory": "write a size of at least 64M with its unit, such as 32G",
    "cpus": "give a number of at least 0.01, such as 8",
    "nodes": f"give a number from 1 to {MOST_NODES}",
    "retries": f"give a number from 0 to {_MOST_RETRIES}",
    "signal_before": "write a time above 0 with its unit, such as 5m",
}
_FIELDS = tuple(field.alias or name for name, field in Order.model_fields.items())


def read_order(body: bytes) -> Order:
    """Raises Refused."""
    if len(body) > MAX_BYTES:
        raise Refused(Reason("job_too_large"))
    try:
        given = {k: v for k, v in json.loads(body).items() if v is not None or k not in _FIELDS}
    except (AttributeError, RecursionError, ValueError):
        raise Refused(Reason("job_not_object")) from None
    try:
        return Order.model_validate(given)
    except ValidationError as error:
        # A misspelt field comes first, since it explains a missing one.
        raise Refused(_reason(min(error.errors(), key=lambda e: e["type"] != "extra_forbidden"))) from None


def _reason(error: Any) -> Reason:
    """Pydantic's finding as a reason, whose sentence says what to send instead."""
    value = error["input"]
    match error["loc"]:
        case ["command"]:
            return Reason("job_no_command")
        case ["time"]:
            return Reason("job_bad_time", value=value, hint=str(error["ctx"]["error"]))
        case ["wait"]:
            return Reason("job_bad_wait")
        case ["preemptible" | "requeue" | "live" | "interactive" as field]:
            return Reason("job_bad_flag", field=field)
        case ["env"]:
            return Reason("job_env_not_object")
        case ["env", _, "[key]"]:
            return Reason("job_env_forbidden", value=value)
        case ["env", name]:  # whose value may be a secret
            return Reason("job_env_bad_value", value=name)
        case ["source", *_]:
            return Reason("job_bad_source")
        case [field, *_] if field in _HINTS:
            return Reason("bad_field", field=field, value=value, hint=_HINTS[field])
        case [field, *_] if field in _FIELDS:
            return Reason("job_bad_text", field=field, value=value)
        case unknown:  # which is empty for a name that is not Unicode
            return Reason("job_unknown_field", value=unknown[0] if unknown else value, fields=_FIELDS)
