"""Damaged input gets an answer or a refusal from every reader, and never a traceback."""

import json
import math
import re
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

from gpuspawner.cli import main
from gpuspawner.hub.web.page.journal import read_action
from gpuspawner.keeper.sources import parse_exposition, samples_in
from gpuspawner.ledger.store import Store
from gpuspawner.messages.policy_summary import summary
from gpuspawner.messages.reasons import sentence
from gpuspawner.model.annotations import LEASE, HubIdentity, Lease
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.leases import lease_of
from gpuspawner.model.cluster.objects import read_pod
from gpuspawner.model.devices.dcgm import METRICS, Reading, readings_of
from gpuspawner.model.documents import DAMAGE, Unreadable
from gpuspawner.model.jobs.orders import read_order
from gpuspawner.model.policy.text import PolicyError, read_policy
from gpuspawner.model.reasons import Refused
from gpuspawner.model.usage.activity import use_of
from gpuspawner.model.usage.queries import read_query
from gpuspawner.model.usage.records import record_of
from gpuspawner.model.usage.reports import as_csv, file_name
from gpuspawner.sandbox.dumps import read_dump
from gpuspawner.scheduler.admission.profiles import options_from_fields, pick_count, pick_images, pick_profile

from . import test_dcgm as dcgm
from . import test_doctor as doctor
from .builders import person, policy
from .mutation import ODD_TEXTS, garbled, mutated

ROOT = Path(__file__).parents[2]
POLICY = b"""
profiles:
  - &big
    slug: big
    gpu: {model: A100, min_memory: 40Gi, counts: [1, 2], sharing: none, resource: nvidia.com/gpu}
    cpu_per_gpu: 500m
    memory: 8 GB
    max_run_time: 1h30m
    idle: {threshold: 5%, window: 1h, max_keeps: 1, exempt_groups: [staff]}
    images: [{name: torch, display_name: Torch, cuda: "12.4", min_compute_capability: 7.5}]
    kubespawner_override: {environment: {A: b}, tolerations: [{key: team}], node_selector: {zone: a}}
  - {<<: *big, slug: slice, gpu: {mig_profile: 1g.10gb}, groups: [vision], users: [ada], default: true}
limits:
  default: {gpus: 1/7, gpu_hours: 10.5}
  groups: {vision: {gpus: 4, total_gpus: 6, gpus_by_model: {A100: 2}, total_gpu_hours: 100}}
pools: [{name: l4, model: L4, labels: {pool: l4}, max_gpus: 8, gpus_per_node: 2, cpu: 8, memory: 32Gi}]
queue: {max_wait: 2d, priorities: {vision: 1}}
budgets: {window: 7d, weights: {H100: 3}}
mounts: [{path: "/shared/{group}", claim: data, sub_path: "{group}"}]
"""
POLICIES = [POLICY, *(path.read_bytes() for path in sorted(ROOT.glob("hub-config/policies/*.yaml")))]

NODES = [json.loads(path.read_text()) for path in sorted(ROOT.glob("tests/unit/data/nodes/*-*.json"))]
POOL = yaml.safe_load((ROOT / "hub-config/platforms/karpenter/nodepool.yaml").read_text())
OWNER = person().owner
SERVER = doctor.notebook()
SERVER["metadata"]["annotations"] |= OWNER.annotations() | {
    LEASE: Lease("l", OWNER, 1, dcgm.WHOLE).annotation()
}
DUMPS = [
    doctor.cluster(SERVER, POOL, doctor.policy(**yaml.safe_load(POLICY))),
    [doctor.gpu_node("a100", taints=[doctor.OTHER_TAINT]), SERVER, POOL],
    *([node] for node in NODES),
]
SAVED = [write({"kind": "List", "items": DUMPS[1]}).encode() for write in (json.dumps, yaml.safe_dump)]


def as_json(value):
    return json.dumps(value).encode()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command, in which bytes stand for a file that holds them."""
    folder = tmp_path_factory.mktemp("fuzzing")

    def ran(*command):
        words = list(command)
        for index, word in enumerate(command):
            if isinstance(word, bytes):
                (folder / str(index)).write_bytes(word)
                words[index] = str(folder / str(index))
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code in (0, 1) and result.output and "\x1b" not in result.output
        return result

    return ran


def assert_plain(refused):
    text = sentence(refused.reason)
    assert "; " in text and text.endswith(".") and text.isprintable() and len(text) < 400


@given(mutated([yaml.safe_load(text) for text in POLICIES]).map(as_json) | garbled(POLICIES))
@example(b"queue: {max_length: 0x" + b"f" * 5000 + b"}")
@example(b"a: !%ed%a0%80 b")
def test_a_policy_is_valid_and_usable_or_has_its_mistakes_named(run, data):
    checked = run("check", data)
    try:
        found = read_policy(data, "p").policy
    except PolicyError as error:
        assert checked.exit_code == 1 and all(
            mistake.line and str(mistake).isprintable() for mistake in error.mistakes
        )
    else:
        assert summary(found)
        examined = run("doctor", "--from", SAVED[0], "--policy", data)
        # What is inside an override is KubeSpawner's to check.
        overrides = [p.kubespawner_override for p in found.profiles if p.kubespawner_override]
        assert examined.stdout or any(each != PROFILES[0].kubespawner_override for each in overrides)


@given((mutated(DUMPS[:2]) | mutated(DUMPS[2:])).map(as_json) | garbled(SAVED))
@example(as_json([doctor.gpu_node("n", taints=[{"effect": "NoSchedule"}])]))
@example(as_json([doctor.gpu_node("n", cpu="9e999999Ki")]))
@example(b"kind: Node\nmetadata: {name: !!bool n, uid: !!timestamp x}")
def test_a_dump_is_read_or_refused_in_one_line(run, data):
    for command in ("inventory", "doctor"):
        result = run(command, "--from", data)
        if not result.stdout:
            assert result.exit_code == 1 and result.stderr.splitlines()[-1].startswith("Error: ")
    try:
        dump = read_dump(data)
    except Unreadable as error:
        assert len(str(error).splitlines()) == 1
    else:
        sent = json.loads(json.dumps(asdict(dump)))  # as the API server gets it
        names = {node["metadata"]["name"] for node in sent["nodes"]}
        assert names or sent["pools"]
        assert {pod["spec"]["nodeName"] for pod in sent["pods"]} <= names


@given(
    mutated([json.loads(SERVER["metadata"]["annotations"][LEASE])]).map(json.dumps),
    st.sampled_from(ODD_TEXTS),
)
@example("[" * 5000, "9" * 5000)
@example(SERVER["metadata"]["annotations"][LEASE].replace('"cards": "1"', '"cards": "1e999999999"'), "1")
def test_whatever_a_tenant_writes_in_our_annotations_its_pod_is_counted(lease, account):
    notes = {LEASE: lease, "gpuspawner/account": f"{account}@2026-01-01"}
    metadata = {**SERVER["metadata"], "annotations": SERVER["metadata"]["annotations"] | notes}
    pod = read_pod({**SERVER, "metadata": metadata, "status": {"startTime": "2026-01-01T00:00:00Z"}})
    assert pod.gpus == {doctor.GPU: 1}
    owner = pod.notebook and pod.notebook.owner
    outposts = {("hub", owner.account.id if owner.account else owner.user)} if owner else ()
    if found := lease_of(("hub", "p"), pod, HubIdentity("hub", "hub", None), Inventory(), outposts):
        assert hash(record_of(("hub", "p"), pod, found, now=0)) and hash(found)


def assert_sound(samples):
    """As the keeper hands them to the hub."""
    fresh = [reading for reading in readings_of(samples, 30) if reading.at >= dcgm.NOW - 120]
    readings = [Reading(**json.loads(json.dumps(asdict(reading), allow_nan=False))) for reading in fresh]
    use = use_of(dcgm.LEASE, dcgm.WHOLE, readings, threshold=5)
    assert use.at <= dcgm.NOW + 0.01
    assert use.state == "unknown" or 0 <= use.utilisation <= 100


EXPOSITION = dcgm.text(
    *((metric, dcgm.HERS, "1 990000") for metric in METRICS), (dcgm.ENGINE, dcgm.HER_SLICE, 0)
)
LABELS = next(parse_exposition(EXPOSITION, dcgm.NOW)).labels
RESULT = [{"metric": {"__name__": m, **LABELS}, "values": [[970, "0"], [990.5, "1"]]} for m in METRICS]


@given(garbled([EXPOSITION.encode()]))
def test_an_exporters_text_gives_sound_readings_or_none(data):
    assert_sound(parse_exposition(data.decode(errors="replace"), dcgm.NOW))


@given(mutated([RESULT, RESULT[:1]]))
@example([{**RESULT[0], "values": [[math.inf, "0"]]}])
@example([{**RESULT[0], "metric": {**RESULT[0]["metric"], "pod": ["a"]}}])
def test_an_answer_of_prometheus_gives_sound_readings_or_is_refused(result):
    try:
        samples = samples_in(result, dcgm.NOW, dcgm.NOW)
    except DAMAGE:
        return
    assert_sound(samples)


PROFILES = policy(**yaml.safe_load(POLICY)).profiles
OPTIONS = {"profile": "big", "gpus": 2, "image": "Torch"}
FIELDS = st.dictionaries(
    st.sampled_from(
        ["profile", "opt-gpus", "gpus--big", "image--big", "profile-option-big--a--unlisted-choice"]
    ),
    st.lists(st.sampled_from(["big", "2", "unlisted-choice", *ODD_TEXTS]), max_size=2),
)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@given(mutated([[OPTIONS]]).map(lambda found: found and found[0]) | FIELDS.map(options_from_fields))
def test_spawn_options_pick_what_the_policy_offers_or_are_refused(options):
    try:
        profile = pick_profile(options, PROFILES, person())
        assert pick_count(options, profile) in profile.gpu.counts
        assert set(pick_images(options, profile)) <= set(profile.images)
    except Refused as refusal:
        assert_plain(refusal)


def test_an_option_that_is_too_deep_to_print_is_refused_like_any_other():
    with pytest.raises(Refused, match="no_such_profile") as refused:
        pick_profile({"profile": nested(5000)}, PROFILES, person())
    assert_plain(refused.value)


ORDER = {
    "command": ["python", "a.py"],
    **OPTIONS,
    "time": "4h",
    "cwd": "a",
    "env": {"PATH": "/"},
    "wait": True,
}
ORDERS = [ORDER, {"command": "sh -c 'echo a'", "server": "lab"}]


@given(mutated(ORDERS).map(as_json) | garbled(list(map(as_json, ORDERS))))
def test_a_job_order_can_be_run_or_is_refused(body):
    try:
        order = read_order(body)
    except Refused as refusal:
        assert_plain(refusal)
    else:
        assert order.command[0] and b"\0" not in "".join([*order.command, order.cwd]).encode()


ACTIONS = [
    {"action": "stop", "user": "ada", "server": "lab", "reason": "Why"},
    {"action": "cancel", "user": "ada", "job": "abc"},
    {"action": "undo", "ids": ["abc", "def"], "move": "ghi"},
]


@given(mutated(ACTIONS).map(as_json) | garbled(list(map(as_json, ACTIONS))))
@example(as_json(dict.fromkeys(range(5000))))
def test_an_action_names_one_target_or_is_refused(body):
    try:
        action = read_action(body)
    except Refused as refusal:
        assert_plain(refusal)
    else:
        assert bool(action.user) != bool(action.ids) and not (action.server and action.job)
        assert action.note.isprintable()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    made = Store(f"sqlite:///{tmp_path_factory.mktemp('ledger')}/ledger", "hub")
    made.save([replace(dcgm.LEASE, start=0, end=7200)])
    return made


QUERIES = [
    {"by": "user,day", "since": "1970-01-01", "until": "2026-03-31T12:00Z", "user": "ada"},
    {"by": "lease"},
    {"by": "week,type", "report": "demand", "month": "1970-01"},
]


@given(mutated(QUERIES))
def test_a_usage_query_counts_no_more_than_there_is_or_is_refused(store, arguments):
    # Tornado hands over only text, in valid UTF-8.
    arguments = {name: str(value).encode(errors="replace").decode() for name, value in arguments.items()}
    try:
        query = read_query(arguments)
    except Refused as refusal:
        assert_plain(refusal)
    else:
        report = store.report(query, now=10_000)
        assert 0 <= sum(row["gpu_hours"] for row in report.rows) <= 2
        assert as_csv(report, query).count("\r\n") == 1 + len(report.rows)
        assert re.fullmatch(r"[\w-]+\.csv", file_name(query), re.ASCII)
