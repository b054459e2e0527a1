"""Reservations, maintenance and grants, as the scheduler keeps them."""

import pytest

from gpuspawner.sandbox.nodes import T4, gpu_node, mig_node
from gpuspawner.scheduler.booking import shortfalls
from gpuspawner.scheduler.revision import MOST_PROMISES

from .builders import GPU, pod
from .department import DAY, GRACE, HOUR, MINUTE, Department

COURSE = {
    "name": "ml",
    "groups": ["course"],
    "profile": "class",
    "when": "Tue 10:00-12:00",
    "timezone": "UTC",
}
TEN = DAY + 10 * HOUR


def teaching(nodes, count, **rules):
    return Department(nodes, reservations=[COURSE | {"count": count}], **rules)


def test_forty_students_start_on_the_hour_and_every_job_runs_again_afterwards():
    lab = teaching({f"n{n}": 8 for n in range(5)}, 40)
    jobs = [lab.ask(f"u{n}", job=True, saves_in=GRACE * (n % 3) / 2) for n in range(40)]
    assert {lab.terms(job).borrowed for job in jobs} == {"lent"}
    lab.wait(TEN - GRACE - MINUTE)
    assert not any(job.stops for job in jobs)  # so the GPUs do not sit empty
    lab.wait(GRACE + MINUTE)
    assert not lab.running and lab.form("u0").code == "gpus_reserved"
    students = [lab.ask(f"course-{n}", profile="class") for n in range(40)]
    assert all(student.starts == [lab.now] for student in students)
    lab.wait(2 * HOUR + GRACE + 1)
    assert all(job.node and len(job.starts) == 2 for job in jobs)


def test_work_that_ends_in_time_is_not_borrowed_and_may_start_until_the_last_minutes():
    lab = teaching({"a": 2}, 2)
    short, long = lab.ask("u1", seconds=HOUR), lab.ask("u2", seconds=2 * DAY)
    assert (lab.terms(short).borrowed, lab.terms(long).borrowed) == (None, "lent")
    lab.wait(TEN - 5 * MINUTE)
    assert lab.ask("u3", seconds=10 * MINUTE).place and lab.ask("u4", seconds=2 * MINUTE).node


def test_only_as_many_are_cleared_as_are_reserved_and_not_free():
    lab = teaching({"a": 4}, 3)
    others = [lab.ask(f"u{n}") for n in range(3)]
    lab.wait(TEN)
    assert [bool(work.node) for work in others] == [True, False, False]


def test_unclaimed_gpus_are_lent_again_but_a_latecomer_gets_one_back():
    lab = teaching({"a": 2}, 2)
    lab.wait(TEN)
    lab.ask("course-1", profile="class")
    other = lab.ask("u1")
    lab.wait(15 * MINUTE)
    assert other.starts == [lab.now] and lab.terms(other).borrowed == "lent"
    late = lab.ask("course-2", profile="class")
    lab.wait(GRACE)
    assert late.node


def test_a_student_who_came_early_keeps_the_server():
    lab = teaching({"a": 2}, 2)
    lab.wait(TEN - HOUR)
    early = lab.ask("course-1", profile="class")
    assert lab.terms(early).borrowed == "lent"
    lab.wait(HOUR)
    assert lab.terms(early).borrowed is None and lab.ask("course-2", profile="class").node


def test_at_the_end_servers_become_borrowed_and_the_class_leaves_the_line():
    lab = teaching({"a": 1}, 1)
    lab.wait(TEN)
    first, second = (lab.ask(f"course-{n}", profile="class") for n in range(2))
    lab.wait(2 * HOUR)
    assert lab.terms(first).borrowed == "reservation" and second.refusal.code == "reservation_ended"
    lab.wait(HOUR)
    lab.restart()
    other = lab.ask("u1")
    lab.wait(GRACE)
    assert other.node and first.stops


def test_one_class_follows_another_on_the_same_gpus_and_keeps_them_to_its_end():
    lab = Department({"a": 1})
    assert not lab.book(HOUR, count=1) and not lab.book(3 * HOUR, count=1, groups=["next"])
    lab.wait(HOUR)
    first = lab.ask("course-1", profile="class")
    lab.wait(2 * HOUR - 1)
    assert first.node
    lab.wait(1)
    assert lab.ask("next-1", profile="class").node


def test_a_booking_that_cannot_be_kept_is_refused_with_the_next_time_that_can():
    lab = teaching({"a": 4}, 3)
    reason = lab.book(TEN + HOUR, count=2, groups=["other"])
    assert (reason.code, reason.params["next"]) == ("booking_clashes", lab.now + TEN + 2 * HOUR)
    assert not lab.book(TEN + 2 * HOUR, count=2, groups=["other"])
    assert not lab.book(TEN + HOUR, length=HOUR, count=1, groups=["other"])
    assert lab.book(DAY, count=5).code == "booking_too_large"


def test_a_booking_never_takes_what_was_promised():
    lab = Department({"a": 2})
    lab.ask("u1", seconds=3 * HOUR)
    assert lab.book(HOUR, count=2).params["next"] == lab.now + 3 * HOUR + MINUTE
    lab.ask("u2")
    assert lab.book(DAY, count=2).code == "booking_blocked"


def test_a_booking_too_soon_to_warn_borrowers_is_refused_unless_the_gpus_are_free():
    lab = Department({"a": 2}, preemption={"over_limit": True})
    lab.ask("u1", preemptible=True)
    assert lab.book(0, count=2).params["next"] == lab.now + GRACE + MINUTE
    assert not lab.book(0, count=1) and lab.ask("course-1", profile="class").node


def test_a_booking_leaves_guarantees_whole_and_one_persons_gpus_are_on_one_node():
    lab = Department({"a": 4, "b": 4}, groups={"vision": {"guaranteed": {"A100": 4}}})
    assert lab.book(DAY, count=5).code == "booking_too_large"
    assert not lab.book(DAY, count=4, profile="a100", users=["ada"], groups=[])
    for n in range(8):
        lab.ask(f"u{n}")
    lab.wait(DAY)
    assert lab.ask("ada", 4).node


def test_maintenance_warns_at_once_signals_jobs_late_and_requeues_them():
    lab = Department({"a": 2})
    server, job = lab.ask("u1"), lab.ask("u2", job=True)
    lab.book(3 * DAY, node="a")
    assert {lab.deadline(work).reason for work in (server, job)} == {"maintenance"}
    lab.wait(3 * DAY - GRACE - MINUTE)
    assert server.node and job.signalled is None
    lab.wait(GRACE + MINUTE)
    assert not lab.running and job.code == "node_in_maintenance"
    lab.wait(2 * HOUR)
    assert job.starts[1:] == [lab.now]


def test_a_node_with_maintenance_ahead_is_used_last_and_on_the_last_day_only_by_what_fits():
    lab = Department({"a": 3, "b": 1})
    lab.book(3 * DAY, node="a")
    first, second = lab.ask("u1"), lab.ask("u2")
    assert (first.node, second.node, lab.terms(second).borrowed) == ("b", "a", "lent")
    lab.wait(2 * DAY)
    assert lab.ask("u3").code == lab.ask("u4", seconds=2 * DAY).code == "node_in_maintenance"
    short = lab.ask("u5", seconds=HOUR)
    assert short.node == "a" and not lab.deadline(short) and lab.terms(short).borrowed is None


def test_cancelled_maintenance_withdraws_its_warnings():
    lab = Department({"a": 1})
    server = lab.ask("u1")
    lab.book(HOUR, node="a")
    lab.allocator.book([], [])
    lab.wait(DAY)
    assert server.node


def test_maintenance_spares_a_class_on_the_day_before_and_is_reported_if_it_does_not():
    lab = teaching({"a": 1}, 1)
    lab.book(TEN + 5 * HOUR, node="a")
    assert not shortfalls(lab.allocator.granted())
    lab.wait(TEN)
    assert lab.ask("course-1", profile="class").node
    lab.book(7 * DAY, node="a")
    assert [short.out_of_service for short in shortfalls(lab.allocator.granted())] == [{"a"}]


def test_a_grant_is_outside_the_groups_total_and_what_is_over_the_limit_becomes_borrowed():
    lab = Department({"a": 4}, gpus=1, groups={"lab": {"total_gpus": 2}})
    lab.grant("lab-ada", 3, 3 * DAY)
    hers = []
    for _ in range(3):
        hers.append(lab.ask("lab-ada"))
        lab.wait(1)
    assert lab.ask("lab-ada").code == "limit_in_use" and lab.ask("lab-bob").node
    other = lab.ask("u1")
    lab.wait(3 * DAY - 3)
    assert [lab.terms(work).borrowed for work in hers] == [None, "grant", "grant"]
    lab.wait(GRACE)
    assert other.node and [bool(work.node) for work in hers] == [True, True, False]
    lab.end(hers[0])
    assert lab.terms(hers[1]).borrowed is None


def test_a_grant_can_put_its_user_first_in_line():
    lab = Department({"a": 1})
    holder, earlier = lab.ask("u1"), lab.ask("u2")
    lab.wait(10 * DAY)
    ada = lab.ask("ada")
    lab.grant("ada", 1, DAY, first=True)
    lab.end(holder)
    assert ada.node and earlier.place


def test_a_restart_while_a_large_class_is_being_cleared_for_restarts_no_grace():
    lab = teaching({f"n{n}": 8 for n in range(4)}, 32)
    for n in range(32):
        lab.ask(f"u{n}")
    lab.wait(TEN - GRACE / 2)
    lab.restart()
    lab.wait(GRACE / 2)
    assert not lab.running


def test_work_runs_on_unwarned_into_its_owners_next_booking():
    lab = Department({"a": 1})
    for start in (HOUR, 3 * HOUR):
        assert not lab.book(start, count=1, users=["ada"], groups=[])
    lab.wait(HOUR)
    job = lab.ask("ada", profile="class", job=True)
    lab.wait(3 * HOUR)
    assert not job.stops and lab.terms(job).reservation == "b1"


def test_the_end_of_one_reservation_turns_away_nobody_who_asks_within_another():
    lab = Department({"a": 1})
    assert not lab.book(HOUR, count=1) and not lab.book(3 * HOUR + MINUTE, count=1, groups=["next"])
    lab.wait(2 * HOUR)
    lab.ask("u1")
    lab.wait(HOUR - MINUTE)
    both = lab.ask("course-next-1", profile="class")
    lab.wait(GRACE)
    assert both.node


def test_the_form_offers_a_student_the_reserved_gpu_between_a_nodes_change_and_the_next_cycle():
    lab = teaching({"a": 1}, 1)
    lab.wait(TEN)
    lab.inventory.add(gpu_node("t", T4, 1))
    assert lab.form("course-1", profile="class").node == "a"


def test_a_large_class_is_cleared_over_several_cycles_beside_a_guarantee():
    lab = Department({"a": 8, "b": 8, "c": 8}, groups={"vision": {"guaranteed": {"A100": 12}}})
    assert not lab.book(DAY, count=12)
    for n in range(24):
        lab.ask(f"u{n}")
    lab.wait(DAY - MINUTE)
    lab.restart()  # which must not begin anyone's grace again
    lab.wait(MINUTE)
    assert len(lab.running) == 12
    assert all(lab.ask(f"course-{n}", profile="class").node for n in range(12))


def test_the_check_after_a_wait_moves_no_grant_to_a_reserved_slice_of_the_same_card():
    profiles = [{"slug": "class", "gpu": {"mig_profile": "1g.10gb"}}, {"slug": "any", "gpu": {}}]
    nodes = {"m": mig_node("m", {"1g.10gb": 4, "3g.40gb": 1})}
    lab = teaching(nodes, 4, profiles=profiles, preemption={"over_limit": True})
    lab.wait(TEN)
    asked = lab.request("u1", profile="any", preemptible=True)
    granted = lab.allocator.join(asked, lambda: None, lab.now).outcome
    assert lab.allocator.confirm(asked, granted)[0].type.mig_profile == "3g.40gb"


def test_a_class_cannot_book_more_shares_than_the_node_has_memory_for():
    profiles = [{"slug": "class", "gpu": {"model": "T4"}, "memory": "16Gi"}]
    nodes = {"t": gpu_node("t", T4, 2, replicas=8, memory="128Gi")}
    lab = Department(nodes, profiles=profiles)
    assert lab.book(DAY, count=9).code == "booking_too_large" and not lab.book(DAY, count=8)
    lab.wait(DAY)
    assert all(lab.ask(f"course-{n}", profile="class").node for n in range(8))
    (short,) = shortfalls(teaching(nodes, 16, profiles=profiles).allocator.granted())
    assert (short.missing, short.is_structural) == (8, True)


def test_with_nothing_reserved_a_jobs_time_limit_does_not_change_why_it_waits():
    lab = Department({"a": 1}, groups={"lab": {"total_gpus": 1}})
    lab.ask("lab-ada"), lab.ask("u1")
    assert lab.ask("lab-bob", seconds=HOUR).code == lab.ask("lab-eve", job=True).code


def test_a_reservation_that_no_node_can_take_whole_is_still_cleared_gpu_by_gpu():
    lab = Department({"n1": 4, "n2": 2, "n3": 2})
    assert not lab.book(HOUR, profile="a100", count=4, users=["ada"], groups=[])
    lab.inventory.add(pod("of-another-tenant", "n1", {GPU: 4}))
    borrowers = [lab.ask(user, 2) for user in ("u1", "u2")]
    assert {lab.terms(one).borrowed for one in borrowers} == {"lent"}
    lab.wait(HOUR)
    assert not lab.running and lab.ask("ada", 2).pod and lab.ask("ada", 2).pod


def test_many_borrowers_are_promised_their_gpus_in_steps_and_no_newcomer_gets_ahead_of_them():
    def called_off():
        lab = teaching({"n1": 8, "n2": 8, "n3": 8}, 24)
        borrowers = [lab.ask(f"u{n}") for n in range(20) if not lab.wait(1)]
        lab.set_policy(reservations=[COURSE | {"count": 6}])
        assert lab.allocator.serve() < lab.now + 0.1
        assert [lab.terms(one).borrowed for one in borrowers].count(None) == MOST_PROMISES
        return lab

    in_steps, asked = called_off(), called_off()
    in_steps.settle()
    in_steps.wait(0.1)
    place = asked.allocator.join(asked.request("newcomer"), lambda: None, asked.now)
    assert place.outcome.lease.terms.borrowed == "lent"
    for lab in (in_steps, asked):
        assert [lab.terms(one).borrowed for one in lab.running] == [None] * 18 + ["lent"] * 2


@pytest.mark.parametrize(("delay", "node"), [(MINUTE, "a"), (HOUR, "b")])
def test_a_grant_that_is_slow_to_become_a_pod_does_not_start_in_maintenance(delay, node):
    lab = Department({"a": 1, "b": 2})
    asked = lab.request("ada")
    granted = lab.allocator.join(asked, lambda: None, lab.now).outcome
    assert granted.assignment.node == "a"
    lab.book(HOUR, node="a")
    lab.wait(delay)
    assert lab.allocator.confirm(asked, granted)[0].node == node
