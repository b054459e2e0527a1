"""Read a policy, and name every mistake in it with its line and its fix."""

import re
import time
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..devices.gpu_types import is_gpu
from ..documents import Loader, Unreadable, check_yaml_size, decode, yaml_error
from ..wording import listing, quoted, suggestion
from .promises import Path, mistakes_in, warnings_about
from .schema import Policy, Section

MAX_POLICY_BYTES = 2**20
MAX_MISTAKES = 200  # finding the fix for one can take milliseconds

_FIXES = {
    "string_type": "write text",
    "int_type": "write a whole number",
    "bool_type": "write true or false",
    "bool_parsing": "write true or false",
    "list_type": "write a list, such as [a, b]",
    "dict_type": "write keys with values, or {} for none",
    "model_type": "write keys with values, or {} for none",
    "too_short": "list at least one",
}
_KEEPERS_KEYS = {"gpu_hours", "total_gpu_hours", "max_run_time", "orphan_grace"}
_MAPPING_SETTINGS = {"node_selector", "extra_resource_limits", "extra_resource_guarantees", "environment"}
_MAPPING_SETTINGS |= {"extra_pod_config", "pod_security_context", "container_security_context"}


@dataclass(frozen=True, order=True)
class Mistake:
    """One error or warning, with its place in the policy."""

    file: str
    line: int  # 0 in a policy that was given as a dictionary
    key: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, [place, self.key, self.message]))


class PolicyError(ValueError):
    """All the mistakes that make a policy invalid."""

    def __init__(self, mistakes: list[Mistake]) -> None:
        super().__init__("\n".join(map(str, mistakes)))
        self.mistakes = mistakes


@dataclass(frozen=True)
class Reading:
    """A valid policy, with any warnings about it."""

    policy: Policy
    warnings: list[Mistake]
    at: Callable[[Path, str], Mistake]  # puts a later finding at its key's line


class _Places:
    """Where each key of a policy stands in its file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[Path, int] = {}

    def mistake(self, path: Path, message: str) -> Mistake:
        line = next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), 0)
        return Mistake(self.file, line, key_text(path), message)


def key_text(path: Path) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{_shown(part)}" for part in path)
    return key.removeprefix(".")


def _shown(key: object) -> str:
    return key if isinstance(key, str) and len(key) <= 255 and key.isprintable() else quoted(key)


@dataclass(frozen=True)
class Host:
    """What is known of the hub that the policy is for."""

    settings: Collection[str] | None = None  # the names that `kubespawner_override` may use
    has_keeper: bool = True
    profile_list: Collection[str] | None = None  # the slugs in it


ANY_HOST = Host()


def read_policy(data: bytes, filename: str, host: Host = ANY_HOST) -> Reading:
    places = _Places(filename)
    mistakes: list[Mistake] = []
    text = ""
    try:
        if len(data) > MAX_POLICY_BYTES:
            raise Unreadable("a policy may be at most 1 MiB; give limits to groups, not to each user")
        text = decode(data)
        check_yaml_size(text, max_values=200_000)
        loader = Loader(text)
        root = loader.get_single_node()
        places.lines[()] = 1
        content = _build(loader, root, (), places, mistakes) if root else None
        if content is None:  # as a failed edit leaves it, and the defaults would lift every limit of 0
            raise Unreadable("the file is empty; write {} for the defaults")
    except (Unreadable, yaml.YAMLError) as error:
        cause = error if isinstance(error, Unreadable) else yaml_error(error, text)
        raise PolicyError([Mistake(filename, cause.line, "", str(cause))]) from None
    return _validate(content, places, mistakes, host)


def read_policy_dict(content: Mapping[str, Any], name: str, host: Host = ANY_HOST) -> Reading:
    return _validate(content, _Places(name), [], host)


def _build(loader: Loader, node: yaml.Node, path: Path, places: _Places, mistakes: list[Mistake]) -> Any:
    if isinstance(node, yaml.SequenceNode):
        places.lines.update({(*path, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
        return [_build(loader, item, (*path, i), places, mistakes) for i, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return loader.construct_object(node)
    result: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key_node, value in node.value:
        line = key_node.start_mark.line + 1
        if not isinstance(key_node, yaml.ScalarNode):
            raise Unreadable("a key must be plain text; put quotes round values that start with {", line)
        key = key_node.value  # as typed: a user called 007 or no is neither a number nor false
        if key_node.tag.endswith(":merge"):
            for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(part, yaml.MappingNode):
                    raise Unreadable("<< merges keys with values; point it at an anchor that has them", line)
                for name, inherited in _build(loader, part, path, _Places(""), []).items():
                    merged.setdefault(name, inherited)
            continue
        first, places.lines[(*path, key)] = places.lines.get((*path, key)), line
        if key in result and len(mistakes) <= MAX_MISTAKES:
            mistakes.append(
                places.mistake((*path, key), f"this key is already on line {first}; keep one of them")
            )
        result[key] = _build(loader, value, (*path, key), places, mistakes)
    return merged | result


def _validate(content: Any, places: _Places, mistakes: list[Mistake], host: Host) -> Reading:
    policy = None
    try:
        policy = Policy.model_validate(content)
    except ValidationError as error:
        for detail in error.errors(include_url=False)[: MAX_MISTAKES + 1]:
            path = tuple(part for part in detail["loc"] if part != "[key]")
            mistakes.append(places.mistake(path, _explain(detail, path)))
    mistakes += [
        places.mistake(*found) for found in islice(_conflicts(content, host.settings), MAX_MISTAKES + 1)
    ]
    if policy:
        mistakes += [places.mistake(*found) for found in mistakes_in(policy, host.profile_list)]
    if policy and not host.has_keeper:
        fix = "only the keeper can enforce this; add gpuspawner.configure(c) to the hub's configuration"
        mistakes += [places.mistake(path, fix) for path in _for_the_keeper(policy)]
    if mistakes or policy is None:
        mistakes = sorted(set(mistakes))
        if len(mistakes) > MAX_MISTAKES:
            more = Mistake(places.file, 0, "", "there are more mistakes; correct these, and check again")
            mistakes[MAX_MISTAKES:] = [more]
        raise PolicyError(mistakes)
    warnings = islice(chain(_risks(policy), warnings_about(policy, time.time())), MAX_MISTAKES)
    return Reading(policy, [places.mistake(*found) for found in warnings], places.mistake)


def _explain(detail: ErrorDetails, path: Path) -> str:
    kind, value = detail["type"], detail["input"]
    if kind == "extra_forbidden":
        keys = _keys_beside(path)
        return "unknown key; " + (suggestion(str(path[-1]), keys) or f"use {listing(keys, 'or', most=20)}")
    if kind == "missing":
        return "this key is required; add it"
    fix = _FIXES.get(kind) or detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if kind == "value_error" and isinstance(value, dict):
        return fix
    return f"{'an empty value' if value is None else quoted(value)} is not valid here; {fix}"


def _keys_beside(path: Path) -> list[str]:
    section: type[Section] = Policy
    entry_follows = False
    for part in path[:-1]:
        if entry_follows:
            entry_follows = False
            continue
        annotation = section.model_fields[str(part)].annotation
        entry_follows = typing.get_origin(annotation) in (list, dict)
        inner = (annotation, *typing.get_args(annotation))
        section = next(
            a for a in inner if not typing.get_origin(a) and isinstance(a, type) and issubclass(a, Section)
        )
    return list(section.model_fields)


def _conflicts(content: Any, settings: Collection[str] | None) -> Iterator[tuple[Path, str]]:
    """Keys that contradict each other, found in the raw content so as to be listed with other mistakes."""
    content = content if isinstance(content, Mapping) else {}
    for section, noun in (("pools", "pool"), ("reservations", "reservation")):
        entries, firsts = content.get(section), dict[str, int]()
        for index, entry in enumerate(entries if isinstance(entries, list) else []):
            name = str(entry["name"]) if isinstance(entry, dict) and "name" in entry else None
            if name and firsts.setdefault(name, index) < index:
                yield (section, index, "name"), f"another {noun} is called {quoted(name)}; rename one of them"
    profiles = content.get("profiles")
    slugs: set[str] = set()
    has_default = False
    for index, profile in enumerate(profiles if isinstance(profiles, list) else []):
        if not isinstance(profile, dict):
            continue
        here: Path = ("profiles", index)
        if "slug" in profile and str(profile["slug"]) in slugs:
            yield (*here, "slug"), f"another profile is called {quoted(profile['slug'])}; rename one of them"
        slugs.add(str(profile.get("slug")))
        if profile.get("default") is True and has_default:
            yield (*here, "default"), "another profile is the default; keep one"
        has_default |= profile.get("default") is True
        if "gpu" in profile and profile["gpu"] is None:
            yield (*here, "gpu"), "this is empty; write `gpu: {}` for any GPU, or remove the key for none"
        for key in ("groups", "users"):
            if key in profile and profile[key] is None:
                yield (
                    (*here, key),
                    "this is empty; list who may use the profile, or remove the key for everyone",
                )
        overrides = profile.get("kubespawner_override")
        for key, value in overrides.items() if isinstance(overrides, dict) else ():
            there = (*here, "kubespawner_override", key)
            if settings is not None and key not in settings:
                advice = suggestion(str(key), settings) or "remove it"
                yield there, f"KubeSpawner has no such setting; {advice}"
            if fix := _wrong_shape(key, value):
                yield there, f"{quoted(value)} is not valid here; {fix}"
            if (
                str(key).startswith("extra_resource_")
                and isinstance(value, dict)
                and any(map(is_gpu, map(str, value)))
            ):
                yield there, "GPUs cannot be asked for here; use the profile's gpu key"


def _wrong_shape(setting: str, value: Any) -> str | None:
    """Check the overrides that decide where a pod fits, which KubeSpawner would do only at a spawn."""
    if value is None or callable(value):
        return None
    if setting in _MAPPING_SETTINGS and not isinstance(value, Mapping):
        return _FIXES["dict_type"]
    if setting in ("tolerations", "node_affinity_required"):
        entries = list(value.values()) if isinstance(value, Mapping) else value
        if not isinstance(entries, list | tuple) or not all(isinstance(e, Mapping | None) for e in entries):
            return "write a list whose entries have keys with values"
    if setting in ("mem_limit", "mem_guarantee") and not re.fullmatch(r"[0-9.e+]+ ?[KMGT]?", str(value)):
        return "write a size as JupyterHub does, such as 4G, or use the profile's memory key"
    return None


def _risks(policy: Policy) -> Iterator[tuple[Path, str]]:
    for index, profile in enumerate(policy.profiles):
        here: Path = ("profiles", index, "kubespawner_override")
        overrides = profile.kubespawner_override
        if overrides.get("privileged"):
            yield (*here, "privileged"), "a privileged server sees every GPU on its node; remove this"
        if (
            isinstance(environment := overrides.get("environment"), dict)
            and "NVIDIA_VISIBLE_DEVICES" in environment
        ):
            yield (
                (*here, "environment"),
                "NVIDIA_VISIBLE_DEVICES is ignored, as it would expose other GPUs; remove it",
            )


def _for_the_keeper(policy: Policy) -> Iterator[Path]:
    """The keys in use that only the keeper can enforce."""
    if policy.jobs.enabled:
        yield "jobs", "enabled"
    yield from (
        (key,) for key in ("preemption", "reservations") if getattr(policy, key) != getattr(Policy(), key)
    )
    yield from (
        ("limits", "groups", name, "guaranteed") for name, g in policy.limits.groups.items() if g.guaranteed
    )
    limits = policy.limits
    sections: list[tuple[Path, Section]] = [((), policy), (("limits", "default"), limits.default)]
    sections += [(("limits", "groups", name), entry) for name, entry in limits.groups.items()]
    sections += [(("limits", "users", name), entry) for name, entry in limits.users.items()]
    sections += [(("profiles", index), profile) for index, profile in enumerate(policy.profiles)]
    for path, section in sections:
        if (idle := getattr(section, "idle", None)) and idle.enforce:
            yield (*path, "idle", "enforce")
        for key in section.model_fields_set & _KEEPERS_KEYS:
            if getattr(section, key) is not None:
                yield (*path, key)
