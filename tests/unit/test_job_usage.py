"""A job's figures of GPU use, and when it gets none."""

import json
from dataclasses import astuple, replace

import pytest

from gpuspawner.model.annotations import job_name, job_of_pod
from gpuspawner.model.devices.dcgm import GPU_UTIL, Reading, Sample, readings_of
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.model.jobs.endings import SUCCEEDED
from gpuspawner.model.jobs.records import JobRecord
from gpuspawner.model.jobs.sweeps import RunOutcome, SweepRecord
from gpuspawner.model.jobs.usage import Smaller, Tally, Usage, of_sweep, share_that_fits, tallied, usage_of

from .builders import GPU

A100 = GpuType(GPU, "NVIDIA-A100-SXM4-40GB", 40960, "none", 1)
T4 = GpuType(GPU, "Tesla-T4", 15360, "none", 1)
SHARED = replace(T4, sharing="time-slicing", replicas=10)
SLICE = GpuType("nvidia.com/mig-1g.10gb", "NVIDIA-H100-80GB-HBM3", 9984, "mig", 1, "1g.10gb")
EVERY = 30


def reading(at, load=50, mib=1024, card="a", **more):
    return Reading(card, at, utilisation=load, mean_utilisation=load, memory_used_mib=mib, **more)


def tally(rounds, units=1):
    found = Tally(0, 0)
    for devices in rounds:
        found = tallied(found, devices, units, EVERY, 4 * EVERY)
        found = Tally(*json.loads(json.dumps(astuple(found))))  # as it outlasts a restart
    return found


def usage(rounds, ended=600, gpu=A100, units=1):
    return usage_of([tally(rounds, units)], gpu, units, ended, EVERY)


def steady(until=600, **fields):
    return [[reading(at, **fields)] for at in range(EVERY, until + 1, EVERY)]


def test_the_mean_is_over_time_and_the_peak_is_the_highest_reading():
    rounds = [[reading(at, 100, 8192)] for at in (30, 60, 90)] + [[reading(at, 0)] for at in (180, 270, 360)]
    assert usage(rounds, 360).text == "Mean GPU use was 25%, and peak GPU memory 8 GB."


def test_what_the_last_holder_left_on_the_card_is_not_counted():
    assert usage([[reading(5, 100, 39000)], *steady()]) == Usage(mean=50, peak_mib=1024)


@pytest.mark.parametrize(
    ("rounds", "more", "missing"),
    [
        ([], {}, "unread"),
        (steady(load=None), {}, "unread"),
        (steady(), {"units": 2}, "unread"),
        (steady(90), {"ended": 100}, "short"),
        ([], {"ended": 5}, "short"),
        ([[reading(30)]] * 20, {}, "gaps"),
        (steady(300), {}, "gaps"),
        (steady()[:4] + steady()[-4:], {}, "gaps"),
        (steady(), {"gpu": SHARED}, "shared"),
        ([*steady(), [reading(601, shared=True)]], {}, "shared"),
    ],
)
def test_there_is_no_figure_that_the_readings_do_not_support(rounds, more, missing):
    found = usage(rounds, **more)
    assert found == Usage(missing=missing) and found.text.startswith("Its GPU use is unknown, because")


def test_memory_that_was_not_always_read_is_not_stated():
    found = usage([*steady(570), [reading(600, mib=None)]])
    assert found.text == "Mean GPU use was 50%." and share_that_fits(found, A100, T4) is None


def test_every_pod_of_a_gang_counts_and_unused_gpus_are_named():
    def pod(name, load):
        return tally(
            [[reading(at, load, card=name), reading(at, 0, card="x")] for at in range(30, 601, 30)], 2
        )

    found = usage_of([pod("a", 80), pod("b", 40)], A100, 4, 600, EVERY)
    assert found.mean == 30 and "2 of its GPUs did no work." in found.text
    assert usage_of([pod("a", 80), Tally(0, 0)], A100, 4, 600, EVERY).missing == "gaps"


def test_prometheus_gives_the_mean_of_its_scrapes_beside_their_peak():
    samples = [Sample(GPU_UTIL, {"UUID": "a"}, load, at) for at, load in ((10, 90), (20, 0), (30, 0))]
    (found,) = readings_of(samples, 30)
    assert (found.utilisation, found.mean_utilisation) == (90, 30)


@pytest.mark.parametrize(
    ("mean", "peak_gb", "fitting"),
    [(10, 4, [T4, SLICE]), (30, 4, [T4]), (10, 9, [T4]), (10, 13, []), (90, 1, [])],
)
def test_a_smaller_gpu_needs_room_for_both_figures(mean, peak_gb, fitting):
    used = Usage(mean=mean, peak_mib=peak_gb * 1024)
    assert [gpu for gpu in (A100, T4, SHARED, SLICE) if share_that_fits(used, A100, gpu)] == fitting


def test_a_sweep_names_a_smaller_profile_only_if_it_suits_every_run():
    def run(mean, profile, share):
        return Usage(
            mean=mean, peak_mib=100 * mean, smaller=Smaller(profile=profile, gpu_type="", share=share)
        )

    runs = [run(10, "slice", 0.14), run(30, "t4", 0.4)]
    assert (of_sweep(runs).mean, of_sweep(runs).peak_mib, of_sweep(runs).smaller.profile) == (20, 3000, "t4")
    partly = of_sweep([*runs, Usage(missing="short"), None])
    assert partly.text == "Mean GPU use was 20% over 2 measured runs, and peak GPU memory 2.9 GB."
    assert of_sweep([None, Usage(missing="shared")]).missing == "shared" and of_sweep([None]) is None


def test_a_runs_figures_outlast_its_record_and_go_with_a_retry():
    job = JobRecord(id="s", command=["{n}"], cwd="~", env={}, options={}, time_limit=None, submitted=0)
    sweep, used = SweepRecord(job=job, each={"n": [1]}), Usage(mean=0, peak_mib=0)
    ended = sweep.run(1).model_copy(update={"ending": SUCCEEDED, "usage": used})
    assert sweep.run(1, RunOutcome.model_validate_json(RunOutcome.of(ended).text())).usage == used
    assert ended.retried(1)["usage"] is None


@pytest.mark.parametrize("job_id", ["abc234", "abc234-12", "run234", "run234-1"])
@pytest.mark.parametrize("suffix", ["x7k2p", "24567", "12-x7k2p", "0-24567"])
def test_a_lease_is_known_as_a_jobs_or_a_runs_by_its_pod_whatever_its_rank(job_id, suffix):
    assert job_of_pod(f"ns/{job_name(job_id)}-{suffix}") == job_id
    assert job_of_pod(f"ns/jupyter-{job_name(job_id)}-{suffix}") is None
