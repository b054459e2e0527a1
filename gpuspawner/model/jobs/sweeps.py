"""A sweep: one command, run for each combination of some values, and kept in one ConfigMap.

The format is permanent. A run has a record of its own only from shortly before it starts until some
time after its end. Its outcome is copied into the sweep's ConfigMap before that record is removed.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from gpuspawner_client.protocol import is_notebook

from ..annotations import SWEEP, Owner, read_owner
from ..reasons import CODES, Reason, Refused
from ..scheduling import Json
from .endings import Ending
from .records import OUTCOME, JobRecord
from .usage import Usage

MOST_RUNS = 1000
_LEFT_OUT = {"output", "ending", "node_names", "failed_rank", "failed_output"}
_OUTCOME_BYTES = 900  # so that all of them, and the order, fit in a ConfigMap's 1 MiB
_MESSAGE_BYTES = 320
_KEY, _RUN = "sweep.json", "run."
KEY = r"[A-Za-z_][A-Za-z0-9_.-]{0,63}"
_PLACEHOLDER = re.compile(rf"\{{({KEY})\}}")

Value = str | int | float
Each = Mapping[str, Sequence[Value]]


def size_of(each: Each) -> int:
    return math.prod(map(len, each.values()))


def values_of(each: Each, number: int) -> dict[str, Value]:
    """Runs are numbered from 1, in the order of nested loops with the last key innermost."""
    found, rest = {}, number - 1
    for key in reversed(list(each)):
        rest, index = divmod(rest, len(each[key]))
        found[key] = each[key][index]
    return dict(reversed(found.items()))


def filled(command: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    """In one pass, so that braces in a value stay as they are. A value never splits a word."""
    return [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in command]


def check_sweep(command: Sequence[str], each: Each, most_bytes: int) -> None:
    """Refuse a sweep that is too large, that would repeat itself, or that has a run with no program."""
    if size_of(each) > MOST_RUNS:
        raise Refused(Reason("sweep_too_large", most=MOST_RUNS))
    used = [key for word in command for key in _PLACEHOLDER.findall(word) if key in each]
    if unused := next((key for key in each if key not in used), None):
        raise Refused(Reason("sweep_key_unused", key=unused))
    longest = {key: max(len(str(value).encode()) for value in each[key]) for key in each}
    if sum(longest[key] for key in used) + sum(len(word.encode()) for word in command) > most_bytes:
        raise Refused(Reason("job_too_large"))
    in_program = {key: each[key] for key in _PLACEHOLDER.findall(command[0]) if key in each}
    for number in range(1, size_of(in_program) + 1):
        program = filled(command[:1], values_of(in_program, number))
        if not program[0]:
            raise Refused(Reason("job_no_command"))
        if is_notebook(program) and len(command) > 1:
            raise Refused(Reason("job_notebook_arguments"))


def run_id(sweep_id: str, number: int) -> str:
    """The same after a restart, so that the API server refuses a second record of one run."""
    return f"{sweep_id}-{number}"


def number_of(job_id: str) -> int | None:
    found = re.fullmatch(r"[^-]+-([1-9][0-9]{0,5})", job_id)
    return int(found[1]) if found else None


def sweep_name(sweep_id: str) -> str:
    return f"gpusweep-{sweep_id}"


class RunOutcome(BaseModel, extra="allow"):
    """What the sweep keeps of a run's record. With no ending, the run waits to be made again."""

    attempt: int = 1
    ending: Ending | None = None
    usage: Usage | None = None
    was_made: bool = True  # if not, the number of its attempt is still unused

    @classmethod
    def of(cls, record: JobRecord) -> "RunOutcome":
        assert record.ending
        fields = record.model_dump(include={"attempt", *OUTCOME} - _LEFT_OUT, exclude_none=True)
        outcome = cls(**fields, ending=shortened(record.ending))
        if len(outcome.text().encode()) > _OUTCOME_BYTES:
            outcome = cls(attempt=record.attempt, ending=outcome.ending, usage=outcome.usage)
        return outcome

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def reopened(self) -> "RunOutcome":
        return RunOutcome(attempt=self.attempt + self.was_made)


def shortened(ending: Ending) -> Ending:
    message = ending.message
    while len(json.dumps(message, ensure_ascii=False).encode()) > _MESSAGE_BYTES:
        message = message[: len(message) * 3 // 4] + "..."
    return ending.model_copy(update={"message": message})


def dooms_the_rest(ending: Ending) -> bool:
    """Whether a run was refused for a reason that each later run would meet too."""
    category = CODES.get(ending.code or "")
    is_lasting = category and category.label in ("options", "access", "limit", "budget")
    return bool(is_lasting) or ending.code in ("waited_too_long", "image_unavailable")


class SweepRecord(BaseModel):
    """A sweep's order. `job` is what its runs have in common, and has the sweep's own id and ending."""

    version: Literal[1] = 1
    job: JobRecord
    each: dict[str, list[Value]]
    max_running: int | None = None
    cancelled: Ending | None = None  # stored before its running runs are stopped

    def run(self, number: int, outcome: RunOutcome | None = None) -> JobRecord:
        """The record of a run: a new one, or as its outcome has it."""
        job, values = self.job, values_of(self.each, number)
        own = {"id": run_id(job.id, number), "command": filled(job.command, values), "values": values}
        shared = job.model_dump(exclude={*OUTCOME, "awaited", "request_id", "attempt", "queued_at"})
        ended = outcome.model_dump(exclude={"was_made"}) if outcome else {}
        return JobRecord.model_validate({**shared, **own, "sweep": job.id, **ended})

    def data(self) -> Json:
        return {_KEY: self.model_dump_json()}

    def config_map(self, owner: Owner) -> Json:
        name, labels = sweep_name(self.job.id), {SWEEP: self.job.id}
        metadata = {"name": name, "labels": labels, "annotations": owner.annotations()}
        return {"metadata": metadata, "data": self.data()}


def outcomes_data(outcomes: Mapping[int, RunOutcome]) -> Json:
    return {f"{_RUN}{number}": outcome.text() for number, outcome in outcomes.items()}


def read_sweep(config_map: Json) -> tuple[SweepRecord, Owner, dict[int, RunOutcome]]:
    """The sweep in a ConfigMap, its owner, and its runs' outcomes. Raises ValueError if it is damaged."""
    data, metadata = config_map.get("data") or {}, config_map["metadata"]
    record, owner = SweepRecord.model_validate_json(data.get(_KEY, "")), read_owner(metadata)
    if owner is None or owner.account is None or metadata["name"] != sweep_name(record.job.id):
        raise ValueError("its name or its owner's stamp has been changed")
    outcomes = {
        int(key.removeprefix(_RUN)): RunOutcome.model_validate_json(text)
        for key, text in data.items()
        if key.startswith(_RUN)
    }
    return record, owner, outcomes
