"""What the scheduler does to a department reaches its reports as capacity, lending and waiting."""

from types import SimpleNamespace

from gpuspawner.controller.recording import Recorder
from gpuspawner.ledger.store import Store
from gpuspawner.model.times import HOUR
from gpuspawner.model.usage.queries import read_query
from gpuspawner.sandbox.nodes import A100, gpu_node

from .department import Department


def test_a_group_lends_what_it_would_have_to_take_back_and_only_waits_for_gpus_count(tmp_path):
    lab, entries = Department({"a": 4}, groups={"vision": {"guaranteed": {"A100": 3}}}), {}
    view = SimpleNamespace(not_ready=None)
    admission = SimpleNamespace(allocator=lab.allocator, inventory=lab.inventory, view=view, not_ready=None)
    recorder = Recorder(admission, SimpleNamespace(put=lambda entry: entries.update({entry.id: entry})))

    def hours_pass(hours):
        recorder.record(lab.now)
        lab.now += hours * HOUR

    borrower = lab.ask("guest", 2)  # which leaves two free of the three
    hours_pass(5)
    lab.ask("large", 4)
    assert lab.ask("guest", 4, job=True).place  # behind its owner's own server
    hours_pass(2)
    lab.end(*lab.waiting, borrower)
    lab.inventory.add(gpu_node("b", A100, 4))
    hours_pass(1)

    store = Store(f"sqlite:///{tmp_path}/ledger", "hub")
    store.save(list(entries.values()))
    (lender,) = store.report(read_query({"by": "group,type"}), lab.now).rows
    assert (lender["group"], lender["gpu_type"], lender["lent_hours"]) == ("vision", "A100 40 GB", 7)
    (demand,) = store.report(read_query({"by": "type", "report": "demand"}), lab.now).rows
    assert (demand["capacity_hours"], demand["waited_hours"], demand["waited_gpu_hours"]) == (4 * 7 + 8, 2, 8)
