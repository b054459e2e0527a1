"""A short soak. benchmarks/soak runs the long ones."""

import pytest

from benchmarks.soak.history import History
from benchmarks.soak.run import Plan, soak

SHORT = {
    "users": 16,
    "longest_fault": 3,
    "longest_job": 1,
    "ledger_slack": 2,
    "grace": 1,
    "kill_every": 0,
    "loss_every": 0,
    "has_kernel": False,
}


@pytest.mark.timeout(240)  # its checks wait two minutes for a queue that has stalled
def test_the_promises_hold_through_every_kind_of_fault(cluster, start_hub):
    plan = Plan(seed=2, operations=120, rate=8, fault_every=11, **SHORT)
    result = soak(cluster, start_hub, plan, History())
    assert {check: found for check, found in result.findings.items() if found} == {}
    assert list(result.faults.values()) == [1] * 10
    assert any(ask.in_line and pods for ask, pods in result.history.answers() if not ask.job)
