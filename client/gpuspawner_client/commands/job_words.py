"""Put a job or a sweep, as the hub describes it, into words."""

import re
import shlex
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ..clock import duration_text
from ..protocol import SHELL

Job = dict[str, Any]

_ENDS = ("succeeded", "failed", "cancelled")
_HEAD = 2  # words, such as `python train.py`


def is_sweep(job: Job) -> bool:
    return bool(job.get("each"))


def has_ended(job: Job) -> bool:
    return job["state"] in _ENDS


def label(job: Job) -> str:
    name = f" ({job['name']})" if job.get("name") and not job.get("sweep") else ""
    values = " ".join(f"{key}={value}" for key, value in (job.get("values") or {}).items())
    return f"{'sweep' if is_sweep(job) else 'job'} {job['id']}{f' ({values})' if values else name}"


def counts(sweep: Job) -> str:
    order = ("running", "starting", "waiting", *_ENDS)
    return ", ".join(f"{sweep['counts'][state]} {state}" for state in order if sweep["counts"].get(state))


def standing(job: Job) -> str:
    it, message = f"{label(job)[0].upper()}{label(job)[1:]}", job["message"] or ""
    if is_sweep(job):
        if has_ended(job):
            return f"{it} has ended: {counts(job)}."
        return f"{it} has {counts(job)}. {message if job['state'] == 'waiting' else ''}".strip()
    if job["place"]:
        estimate = "" if job["estimate"] == "unknown" else f" Estimated wait: {job['estimate']}."
        return f"{it} is number {job['place']} in line. {message}{estimate}"
    if job["cause"]:
        return f"{it} has ended. {message}"
    where = f" on {job['node']}" if job["node"] else ""
    again = f", in attempt {job['attempt']}" if job["attempt"] > 1 and job["state"] != "waiting" else ""
    return f"{it} is {job['state']}{where}{again}. {message}".strip()


def state(job: Job) -> str:
    if is_sweep(job):
        return counts(job)
    if job["cause"] == "failed":
        return f"failed ({job['exit_code']})"
    return str(f"waiting ({job['place']})" if job["place"] else job["cause"] or job["state"])


def gpus(job: Job) -> str:
    if job["units"] == 0:
        return "no GPU"
    nodes = job.get("nodes") or 1
    each = job["units"] // nodes if job["units"] and nodes > 1 else job["units"]
    return f"{each} x {job['profile']}" + (f" on each of {nodes} nodes" if nodes > 1 else "")


def usage(job: Job) -> str:
    """Its figures in a sentence, if it has any."""
    found = job.get("usage") or {}
    return str(found["text"]) if found.get("mean_utilisation") is not None else ""


def brief_usage(job: Job) -> str:
    if not usage(job):
        return ""
    peak, smaller = job["usage"]["peak_memory_mib"], job["usage"]["smaller_profile"]
    memory = "" if peak is None else f", {peak / 1024:.1f} GB"
    return f"{job['usage']['mean_utilisation']:.0f}%{memory}" + (f" (fits {smaller})" if smaller else "")


def request(job: Job) -> str:
    memory = job.get("memory") and f"{job['memory'] / 2**30:.4g} GB of memory"
    cpus = job.get("cpus") and f"{job['cpus']:g} CPU{'s' * (job['cpus'] != 1)}"
    size = f", with {' and '.join(filter(None, [cpus, memory]))}" if cpus or memory else ""
    return gpus(job) + size + (f", for up to {duration_text(job['time_limit'])}" if job["time_limit"] else "")


def command_words(job: Job) -> list[str]:
    """As they were typed."""
    words = job["command"]
    if tuple(words[: len(SHELL)]) != SHELL or len(words) == len(SHELL):
        return [re.sub(r"^'([\w@%+=:,./{}-]+)'$", r"\1", shlex.quote(word)) for word in words]
    text = words[len(SHELL)]
    for number, value in enumerate(words[len(SHELL) + 2 :], 1):
        text = text.replace(f'"${{{number}}}"', value).replace(f"${{{number}}}", value)
    return list(text.split())


def distinguished(commands: Sequence[list[str]], width: int) -> list[str]:
    """Each cut to about `width`, and then given the words in which it differs from those that read alike."""
    starts = [_start(words, width) for words in commands]
    shared: dict[tuple[str, ...], set[tuple[str, str]]] = {}
    for start, words in zip(starts, commands, strict=True):
        pairs = set(_pairs(words)[len(start) :])
        shared[start] = shared.get(start, pairs) & pairs
    return [
        _shortened(words, len(start), shared[start]) for start, words in zip(starts, commands, strict=True)
    ]


def _start(words: list[str], width: int) -> tuple[str, ...]:
    fitting = sum(end <= width + 1 for end in accumulate(len(word) + 1 for word in words))
    count = max(fitting, _HEAD)
    return tuple(words[: count - (_HEAD < count < len(words) and bool(_pairs(words)[count][0]))])


def _pairs(words: Sequence[str]) -> list[tuple[str, str]]:
    """Each word with the option that it is the value of."""
    return [
        (before if before.startswith("-") and "=" not in before and not word.startswith("--") else "", word)
        for before, word in zip(["", *words], words, strict=False)
    ]


def _shortened(words: list[str], start: int, shared: set[tuple[str, str]]) -> str:
    pairs = _pairs(words)
    differing = {index for index in range(start, len(words)) if pairs[index] not in shared}
    kept = {*range(start), *differing, *(index - 1 for index in differing if pairs[index][0])}
    return " ".join(word if i in kept else "..." for i, word in enumerate(words) if {i, i - 1} & kept)
