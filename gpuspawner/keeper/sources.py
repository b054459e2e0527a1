"""Fetch dcgm-exporter's samples, from an exporter or from Prometheus."""

import json
import math
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
from prometheus_client.parser import text_string_to_metric_families

from ..model.devices.dcgm import METRICS, Sample, origin_of
from ..model.documents import DAMAGE

_TIMEOUT = 10
MAX_EXPORTER_MIB = 32
MAX_PROMETHEUS_MIB = 256
MAX_LINE = 2**15  # parsing labels takes quadratic time, and they are kept


class SourceError(Exception):
    """A source could not be read. The message gives the cause, and never a password."""


def without_password(url: str) -> str:
    scheme, slashes, rest = url.partition("://")
    return scheme + slashes + rest.rpartition("@")[2] if slashes else url.rpartition("@")[2]


def _fetch(url: str, most_mib: int, token_file: str = "", ca_file: str = "") -> bytes:
    """The body of an answer, with no proxy and no redirects: these are addresses inside the cluster."""
    headers = {"Accept-Encoding": "identity"}  # so that the limit on its size is one on memory
    try:
        scheme = httpx.URL(url).scheme
        if scheme not in ("http", "https"):
            raise SourceError("its address must start with http:// or https://")
        if token_file:
            url = without_password(url)
            headers["Authorization"] = f"Bearer {''.join(Path(token_file).read_text().split())}"
        # Loading the authorities costs more than a scrape, and plain HTTP has no use for them.
        tls = scheme == "https" and ssl.create_default_context(cafile=ca_file or None)
        with httpx.stream(
            "GET", url, headers=headers, verify=tls, timeout=_TIMEOUT, trust_env=False
        ) as reply:
            return _body(reply, most_mib)
    except (httpx.ProtocolError, httpx.InvalidURL, ValueError):  # their words may quote a secret
        raise SourceError("its address or its answer is not HTTP") from None
    except (httpx.HTTPError, OSError) as error:
        raise SourceError(str(error)) from None


def _body(reply: httpx.Response, most_mib: int) -> bytes:
    if not reply.is_success:
        raise SourceError(f"it answered {reply.status_code}")
    data, give_up = bytearray(), time.monotonic() + 3 * _TIMEOUT
    try:
        for chunk in reply.iter_raw():
            data += chunk
            if len(data) > most_mib * 2**20:
                raise SourceError(f"its answer is over {most_mib} MiB")
            if time.monotonic() > give_up:
                raise SourceError("timed out")
    except httpx.RemoteProtocolError:
        raise SourceError("its answer was cut off") from None
    return bytes(data)


@lru_cache(maxsize=2**15)
def _labels(text: str) -> Mapping[str, str]:
    """A series' labels. They are cached, since parsing them is most of the cost of a scrape."""
    (family,) = text_string_to_metric_families(f"series{{{text}}} 0")
    return family.samples[0].labels


def parse_exposition(text: str, now: float) -> Iterator[Sample]:
    """The DCGM samples in Prometheus's text format, read line by line so that a bad line spoils no other."""
    for line in text.split("\n"):
        name, _, rest = line.partition("{")
        if (metric := name.strip()) in METRICS and len(line) <= MAX_LINE:
            labels, _, numbers = rest.rpartition("}")
            with suppress(*DAMAGE):
                value, *stamp = map(float, numbers.split())
                yield Sample(metric, _labels(labels), value, min(stamp[0] / 1000, now) if stamp else now)


def from_exporter(url: str) -> list[Sample]:
    asked = time.time()
    return list(parse_exposition(_fetch(url, MAX_EXPORTER_MIB).decode("utf-8-sig", "replace"), asked))


def from_prometheus(settings: Mapping[str, Any], max_age: float) -> list[Sample]:
    """Recent samples with their own times. An instant query would show a five-minute-old one as new."""

    def query(**arguments: Any) -> Any:
        url = f"{settings['url'].strip().rstrip('/')}/api/v1/query?{urlencode(arguments)}"
        answer = _fetch(url, MAX_PROMETHEUS_MIB, settings["token_file"], settings["ca_file"])
        return json.loads(answer)["data"]["result"]

    matchers = ",".join(f"{name}={json.dumps(value)}" for name, value in settings["labels"].items())
    try:
        ours, theirs = time.time(), float(query(query="time()")[1])  # the two clocks may differ
        # One query for each metric, since Google's Managed Prometheus takes no pattern for a name.
        results = (query(query=f"{name}{{{matchers}}}[{round(max_age)}s]", time=theirs) for name in METRICS)
        return _whole_scrapes(samples_in(result, theirs, ours) for result in results)
    except DAMAGE:
        raise SourceError("its answer is not Prometheus's") from None
    except MemoryError:
        raise SourceError("its answer does not fit in memory") from None


def _whole_scrapes(answers: Iterable[list[Sample]]) -> list[Sample]:
    """Merge the answers, leaving out a scrape that arrived between queries and so is incomplete."""
    samples: list[Sample] = []
    ends: dict[tuple[str | None, ...], float] = {}  # by device, its last scrape in its first answer
    for answer in answers:
        found = [(origin_of(sample.labels), sample) for sample in sorted(answer, key=lambda s: s.at)]
        ends = {origin: sample.at for origin, sample in found} | ends
        samples += [sample for origin, sample in found if sample.at <= ends[origin]]
    return samples


def samples_in(result: Any, theirs: float, ours: float) -> list[Sample]:
    """The samples of a range query, timed by our clock. Raises any of DAMAGE.

    `theirs` is the moment that was asked about, by Prometheus's clock, and `ours` is the same moment by ours.
    """
    samples = []
    for series in result:
        labels = series["metric"]
        if not all(isinstance(value, str) for value in labels.values()):
            raise TypeError("labels are text")
        # One from the future would never grow old, and would pass for a reading after any deadline.
        samples += [
            Sample(labels["__name__"], labels, float(value), ours - (theirs - at))
            for at, value in series["values"]
            if 0 <= theirs - at + 0.001 < math.inf  # Prometheus rounds to milliseconds
        ]
    return samples
