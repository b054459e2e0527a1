"""The kinds of value in a policy, each with the fix for a bad one."""

import re
from datetime import date
from fractions import Fraction
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
)

from ..devices.gpu_types import is_gpu
from ..devices.models import Version, parse_version
from ..quantities import amount, parse_size
from ..times import parse_duration, parse_zone
from .weekly import Weekly, parse_weekly

MAX_COUNT = 1024


def _cards(value: object) -> Fraction:
    if re.fullmatch(r"\d{1,7}(\.\d{1,9}|/[1-9]\d{0,3})?", str(value)):
        return Fraction(str(value))
    raise ValueError("write a number of GPUs that is 0 or more, such as 2, 0.5 or 1/7")


def _millicores(value: object) -> int:
    if re.fullmatch(r"\d{1,6}(\.\d{1,3}|m)?", str(value)) and (millicores := amount("cpu", str(value))):
        return millicores
    raise ValueError("write a number of CPUs above 0, such as 4, 0.5 or 500m")


def _decimal(fix: str) -> PlainValidator:
    def check(value: object) -> float:
        if re.fullmatch(r"\d{1,9}(\.\d+)?", str(value)):
            return float(str(value))
        raise ValueError(fix)

    return PlainValidator(check)


def _window(value: object) -> float | str:
    try:
        return "month" if folded(value) == "month" else parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error}, or write month") from None


def _percent(value: object) -> float:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?%?", str(value))
    if found and 0 < float(found[1]) <= 100:
        return float(found[1])
    raise ValueError("write a percentage above 0 and up to 100, such as 5")


def _version(value: object) -> Version:
    if version := parse_version(value):
        return version
    raise ValueError('write a version, such as "12.8"')


def _date(value: object) -> date:
    try:
        # A tool that rewrites YAML may add midnight to a date that has no quotes.
        day = date.fromisoformat(re.sub(r"[T ]00:00:00(Z|\+00:00)?$", "", str(value)))
    except ValueError:
        day = date.min
    if 2000 <= day.year < 2200:
        return day
    raise ValueError("write a date, such as 2027-03-31")


def _name(value: object) -> object:
    # YAML reads an unquoted 2024 or 4090 as a number.
    return str(value) if type(value) is int else value


def shaped(pattern: str, fix: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(fix)
        return value

    return AfterValidator(check)


def gpu_resource(value: str) -> str:
    if not is_gpu(value):
        raise ValueError(
            "write a GPU resource, such as nvidia.com/gpu, nvidia.com/mig-1g.10gb or amd.com/gpu"
        )
    return value


def folded(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_TEXT = WithJsonSchema({"type": "string"})
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"], "minimum": 0})
Cards = Annotated[Fraction, PlainValidator(_cards), _NUMBER_OR_TEXT]
Percent = Annotated[float, PlainValidator(_percent), _NUMBER_OR_TEXT]
Millicores = Annotated[int, PlainValidator(_millicores), _NUMBER_OR_TEXT]
VersionNumber = Annotated[Version, PlainValidator(_version), _NUMBER_OR_TEXT]
Size = Annotated[int, PlainValidator(parse_size), _TEXT]
Name = Annotated[
    str,
    Field(min_length=1, max_length=255),
    BeforeValidator(_name),
    WithJsonSchema({"type": ["string", "integer"]}),
]
ModelName = Annotated[
    Name, shaped(r"(?=.*[A-Za-z0-9])[ -~]{1,63}", "write a model, such as A100 or RTX 4090")
]
Slug = Annotated[
    Name, shaped(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", "use letters, digits and dashes, such as a100-big")
]
ObjectName = Annotated[
    Name, shaped(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "use lower-case letters, digits and dashes")
]
AbsolutePath = Annotated[str, shaped(r"/[^\n:]+", "write an absolute path, such as /data")]
Count = Annotated[int, Field(strict=True, ge=1, le=MAX_COUNT)]


Date = Annotated[date, PlainValidator(_date), _TEXT]
Zone = Annotated[ZoneInfo, PlainValidator(parse_zone), _TEXT]
WeeklyHours = Annotated[Weekly, PlainValidator(parse_weekly), _TEXT]
Amount = Annotated[
    float,
    _decimal("write a number that is 0 or more, such as 100 or 0.5"),
    WithJsonSchema({"type": "number", "minimum": 0}),
]
Seconds = Annotated[float, PlainValidator(parse_duration), _TEXT]
Price = Annotated[float, _decimal("write a number with no currency, such as 1.20"), _NUMBER_OR_TEXT]
Window = Annotated[float | Literal["month"], PlainValidator(_window), _TEXT]
Currency = Annotated[str, shaped(r"[^\s\d=+@-][^\s]{0,15}", "write a code, sign or word, such as EUR")]
