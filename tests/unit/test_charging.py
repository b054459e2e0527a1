"""Which group pays, what the form says an hour costs, and budgets that follow the calendar."""

import time
from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from gpuspawner.hub.pods import site_code
from gpuspawner.hub.pods.paying import Paying
from gpuspawner.hub.views.charges import Charges, hourly_price
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.model.policy.text import PolicyError, read_policy
from gpuspawner.model.reasons import Refused
from gpuspawner.model.times import HOUR
from gpuspawner.model.usage.records import Record, Usage
from gpuspawner.scheduler.admission.budgets import charged_to, in_order_of_charge, measure
from gpuspawner.scheduler.admission.charging import payers
from gpuspawner.scheduler.admission.profiles import ANY_GPU

from .builders import GPU, person, policy

A100 = GpuType(GPU, "NVIDIA-A100-SXM4-40GB", 40960, "none")
LARGE = GpuType(GPU, "nvidia-a100", 81920, "none")
SHARE = GpuType(GPU, "Tesla-T4", 15360, "time-slicing", 4)


def at(text):
    return datetime.fromisoformat(text).timestamp()


def held(start, hours, who=None, group=None):
    owner, end = (who or person()).owner, start + hours * HOUR
    names = f"{start}{group}", owner.user, str(owner.account), "", group, "p", "A100", "A100"
    return Record(*names, 1, 1, "n", "ns/p", start, end, end)


def usage_of(*records):
    usage = Usage()
    for record in records:
        usage.put(record)
    return usage


@pytest.mark.parametrize(
    ("granting", "rules", "expected"),
    [
        ([], {}, ["all-staff", "course", "nlp"]),
        (["NLP", "vision"], {"limits": {"groups": {"course": {"total_gpu_hours": 9}}}}, ["nlp"]),
        ([], {"limits": {"groups": {"nlp": {}}}, "queue": {"priorities": {"all-staff": 1}}}, ["nlp"]),
        ([], {"profiles": [{"slug": "other", "groups": ["nlp"]}]}, ["nlp"]),
        ([], {"limits": {"groups": {"course": {"gpus": 1}, "nlp": {}}}}, ["course", "nlp"]),
        ([], {"limits": {"groups": {"course": {"gpus": "1/7"}, "nlp": {}}}}, ["nlp"]),
        ([], {"limits": {"groups": {"course": {"gpus_by_model": {"A100": 0}}}}}, ["all-staff", "nlp"]),
        ([], {"limits": {"groups": {"course": {"gpus_by_model": {"T4": 0}}}}}, ["course"]),
    ],
)
def test_a_group_pays_if_it_grants_the_profile_or_the_policy_names_it(granting, rules, expected):
    assert (
        payers(person(groups=["all-staff", "course", "nlp"]), granting, [A100], policy(**rules)) == expected
    )


def test_a_choice_comes_first_while_it_has_hours_and_nobody_drifts_to_a_group_with_no_budget():
    now, groups = at("2026-12-15T12:00Z"), ["free", "poor", "rich"]
    rules = policy(limits={"groups": {"poor": {"total_gpu_hours": 2}, "rich": {"total_gpu_hours": 5}}})

    def first(chosen, *spent):
        usage = usage_of(*(held(now - 9 * HOUR, 6, group=group) for group in spent))
        return in_order_of_charge(groups, chosen, rules, usage, now)[0]

    assert (first([]), first(["left", "poor", "rich"]), first(["free"])) == ("rich", "poor", "free")
    assert first(["poor"], "poor") == "rich"
    assert first([], "poor", "rich") != "free"


def test_a_budget_follows_a_renamed_user_and_spares_a_new_one_of_the_same_name():
    now, ada, rules = at("2026-12-15T12:00Z"), person(), policy(limits={"default": {"gpu_hours": 2}})
    later = replace(ada.owner.account, created=ada.owner.account.created + timedelta(days=9))
    usage = usage_of(held(now - 5 * HOUR, 3))

    def is_spent(**changes):
        return bool(
            charged_to(
                None, replace(ada, owner=replace(ada.owner, **changes)), rules, usage, now
            ).out_of_budget
        )

    assert is_spent(user="lovelace") and not is_spent(account=later)


def test_a_monthly_budget_starts_afresh_at_the_hubs_midnight():
    rules = policy(budgets={"window": "Month"}, timezone="Europe/Berlin")
    records = [held(at("2026-09-30T20:00Z"), 12), held(at("2026-10-31T21:00Z"), 3)]

    october = measure(records, 10, rules, at("2026-10-31T22:30Z"))
    assert (october.used, october.left, october.recovers_in) == (10 + 1.5, 0, 1800)
    assert october.text.endswith("per calendar month, with 0 left; the next month begins in 30 minutes.")
    assert measure(records, 10, rules, at("2026-11-02T00:00Z")).used == 1
    assert october.windows(at("2026-10-31T22:00Z"), [at("2026-10-31T23:30Z")]) == [
        (at("2026-09-30T22:00Z"), at("2026-10-31T23:00Z")),
        (at("2026-10-31T23:00Z"), at("2026-11-30T23:00Z")),
    ]


@pytest.mark.parametrize(
    ("types", "counts", "text"),
    [
        ([A100], [1], "1.20 EUR an hour"),
        ([LARGE], [1, 2], "2.00 EUR an hour for each GPU"),
        ([SHARE], [1], "0.0875 EUR an hour"),
        ([A100, SHARE], [1], "0.0875 to 1.20 EUR an hour"),
        ([GpuType(GPU, "NVIDIA-A10")], [1], None),
    ],
)
def test_the_form_gives_the_price_of_the_closest_key_for_the_share_of_a_card(types, counts, text):
    price = hourly_price(
        types, counts, policy(prices={"NVIDIA-A100": 1.2, "A100 80GB": 2, "T4": 0.35}, currency="EUR")
    )
    assert (price and price["text"]) == text


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("prices: {A100: $1.20}", "write a number with no currency"),
        ("prices: {A100: -1}", "write a number with no currency"),
        ("currency: =cmd", "such as EUR"),
        ("timezone: Berlin", "such as Europe/Berlin"),
        ("budgets: {window: monthly}", "or write month"),
    ],
)
def test_a_mistake_in_these_keys_says_what_to_write(text, fix):
    with pytest.raises(PolicyError, match=fix):
        read_policy(text.encode(), "policy.yaml")


def paying(spawner, rules, usage):
    admission = SimpleNamespace(policy=rules, inventory=Inventory(), history=SimpleNamespace(usage=usage))
    spawner.user = SimpleNamespace(orm_spawners={})
    found = Paying(spawner, person(groups=["free", "nlp"]), admission)
    found._sizes = {}
    return found


def test_the_form_does_not_pick_a_way_round_a_spent_budget():
    rules = policy(limits={"groups": {"free": {}, "nlp": {"total_gpu_hours": 1}}})
    usage = usage_of(held(time.time() - 5 * HOUR, 2, group="nlp"))
    choices = (charges := Charges(paying(SimpleNamespace(), rules, usage))).choices(ANY_GPU)
    assert [(one["name"], one["available"], one["selected"]) for one in choices] == [
        ("free", True, False),
        ("nlp", False, True),
    ]
    assert charges.payer(ANY_GPU).charged_group == "free"  # so the card is open


def test_a_sites_own_form_may_mean_something_else_by_account_but_a_job_cannot(monkeypatch):
    monkeypatch.setattr(site_code, "has_own_form", lambda spawner: True)
    assert paying(SimpleNamespace(job=None), policy(), Usage()).person_for(ANY_GPU, "npl").charged_group
    with pytest.raises(Refused, match="no_such_account"):
        paying(SimpleNamespace(job=object()), policy(), Usage()).person_for(ANY_GPU, "npl")
