"""The GPU that a job gets by default, and the CPU and memory that it may ask for."""

import json
from dataclasses import replace

import pytest

from gpuspawner.messages.reasons import sentence
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.jobs.orders import read_order
from gpuspawner.model.quantities import GIB
from gpuspawner.model.reasons import Refused
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, mig_node, node
from gpuspawner.scheduler.admission import asked_size
from gpuspawner.scheduler.admission.choosing import choose
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.admission.profiles import CPU, default_profiles, pick_count
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, as_job, pod, policy, request

NODES = [
    gpu_node("a100", A100, 4, cpu=40, memory="400Gi"),
    gpu_node("t4", T4, 1, replicas=10),
    mig_node("h100", {"1g.10gb": 4, "3g.40gb": 1}),
]


def cluster(*more, gpus=4):
    return Snapshot(policy(limits={"default": {"gpus": gpus}}), Inventory.of([*NODES, *more]))


def chosen(snapshot):
    """The shares are offered first, as they are to someone whose server has one."""
    profiles = [one for one in reversed(default_profiles(snapshot.inventory, {}, True)) if one.gpu]
    return choose([as_job(replace(request(), profile=one), "j") for one in profiles], snapshot)


def test_a_whole_card_is_chosen_even_if_it_must_be_waited_for():
    busy = pod("busy", "a100", {GPU: 4})
    for snapshot in (cluster(), cluster(busy)):
        assert chosen(snapshot).text == "The hub chose A100 40 GB; name a profile to get another GPU."
    assert chosen(cluster(busy, gpu_node("whole", T4, 1))).request.profile.slug == "t4"


def test_someone_who_may_not_have_a_whole_card_gets_the_largest_part_and_is_told():
    choice = chosen(cluster(gpus=0.5))
    assert choice.request.profile.slug == "h100-3g-40gb" and "only part of a card" in choice.text


def test_a_profile_of_any_gpu_is_kept_off_its_shares():
    snapshot = cluster(pod("busy", "a100", {GPU: 4}))
    assert decide(request(), snapshot).node != "a100"
    assert decide(choose([request()], snapshot).request, snapshot).code == "gpus_in_use"


def refusal(asked, job, snapshot):
    resized = replace(job, profile=asked_size.resized(job.profile, asked))
    reason = asked_size.refusal(asked, job.profile, job.spec, resized, snapshot)
    return reason and sentence(reason, "job")


def test_a_job_may_ask_for_its_gpus_share_of_a_node_and_gets_what_it_asks():
    job, asked = request(count=2, model="A100"), {"memory": 180 * GIB, "cpu": 3000}
    assert refusal(asked, job, cluster()) is None
    size = decide(replace(job, profile=asked_size.resized(job.profile, asked)), cluster()).size
    assert (size.requests, size.limits) == (asked, {"memory": 180 * GIB})
    assert "at most 180 GB of memory with 2 GPUs;" in refusal({"memory": 181 * GIB}, job, cluster())
    assert "at most 18 CPUs with 2 GPUs;" in refusal({"cpu": 18_001}, job, cluster())


def test_what_the_profile_or_the_hub_states_is_the_bound():
    job = request(count=2, model="A100")
    written = replace(job, profile=job.profile.model_copy(update={"memory_per_gpu": 8 * GIB}))
    assert "at most 16 GB" in refusal({"memory": 17 * GIB}, written, cluster())
    limited = replace(job, spec={"containers": [{"resources": {"limits": {"cpu": "1"}}}]})
    assert "at most 1 CPU with" in refusal({"cpu": 2000}, limited, cluster())


def test_a_job_without_a_gpu_cannot_take_a_gpu_nodes_memory():
    job, only_a100 = replace(request(), profile=CPU, count=0), Snapshot(policy(), Inventory.of(NODES[:1]))
    assert refusal({"memory": 73 * GIB}, job, only_a100).startswith(
        "The profile cpu gives a job at most 72 GB"
    )
    assert refusal({"memory": 900 * GIB}, job, cluster(node("big", memory="1000Gi"))) is None


@pytest.mark.parametrize(
    "fields",
    [{"memory": x} for x in (32, "32", "1M", "lots", [])] + [{"cpus": x} for x in (0, -1, 0.001, True, "x")],
)
def test_a_bad_size_is_refused_with_an_example(fields):
    with pytest.raises(Refused) as refused:
        read_order(json.dumps({"command": "x", **fields}).encode())
    assert refused.value.reason.code == "bad_field" and "such as" in sentence(refused.value.reason)


def test_sizes_are_read_as_a_policy_writes_them():
    assert read_order(b'{"command": "x", "memory": "32G", "cpus": 2.5}').size == {
        "cpu": 2500,
        "memory": 32 * GIB,
    }
    assert read_order(b'{"command": "x", "memory": "", "cpus": null}').size == {}


def test_the_profile_called_no_gpu_is_named_by_its_slug():
    with pytest.raises(Refused) as refused:
        pick_count({"gpus": 1}, CPU)
    assert sentence(refused.value.reason).startswith("The profile cpu comes without a GPU;")
