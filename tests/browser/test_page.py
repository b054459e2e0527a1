"""/hub/gpu in a real browser, as a researcher, an admin and a group's leader."""

import csv
import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from gpuspawner.model.usage.marks import Mark
from gpuspawner.model.usage.records import Record
from gpuspawner.sandbox.nodes import A100, gpu_node
from tests.support import wait_for
from tests.support.bills import BILLING, ledger_of, past_lease, past_prices
from tests.support.gpus import make_busy, running, set_load, unhealthy, until_state
from tests.support.homes import CPU, delete_user, measure
from tests.support.jobs import ended, home, jobs, submit, until
from tests.support.manifests import add_tenant, mounts_of, pod_of, remove_pod
from tests.support.pages import part, visiting
from tests.support.queueing import cli, join, line, queue, usage
from tests.support.scene import BIG, CONFIG, GROUP, MARKUP, NODES, SMALL, policy

ZONE = ZoneInfo("Asia/Tokyo")


@pytest.fixture(scope="module")
def hub(start_module_hub):
    hub = start_module_hub(policy(), CONFIG, nodes=NODES)
    assert hub.spawn(MARKUP, SMALL).ready and hub.spawn("member", BIG | {"gpus": 2}).ready
    make_busy(hub, "member", percent=80)
    until_state(hub, MARKUP, "idle")
    return hub


@pytest.fixture
def visit(hub, browser):
    yield from visiting(browser, hub)


def test_a_researcher_follows_their_servers_and_learns_no_other_name(hub, visit):
    assert hub.spawn("ada", BIG).ready
    make_busy(hub, "ada", percent=60)
    page = visit("ada")
    card = page.get_by_role("article", name="Default server")
    expect(card).to_contain_text(
        re.compile(r"Busy.*1 × A100 40 GB on a100.*60%.*19.2 of 40 GB.*Time left7 h 5")
    )
    expect(part(page, "Free now")).to_contain_text(re.compile("5 of 8 free.*<i>T40 of 1 free"))
    expect(part(page, "Your limits")).to_contain_text(re.compile("1 of 4.*of 100 GPU-hours left"))
    expect(page.get_by_role("link", name="Cluster")).to_have_count(0)

    join(hub, "ahead", SMALL)
    join(hub, "ada", SMALL, "second")
    expect(page.get_by_role("article", name="Server second")).to_contain_text("Number 2 in line")
    assert not [name for name in ("member", "ahead", "onerror") if name in page.content()]
    page.get_by_role("button", name="Leave the line").click()
    page.get_by_role("dialog").get_by_role("button", name="Leave the line").click()
    wait_for(lambda: line(hub) == ["ahead"])
    hub.stop("ahead")

    card.get_by_role("button", name="Pause").click()  # which a stub cannot do
    expect(page.locator("#gpu-said .alert-danger")).to_contain_text("cannot save its variables")
    card.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("dialog")).to_contain_text("variables are lost")
    page.get_by_role("button", name="Stop the server").click()
    expect(page.get_by_text("You have no server running.")).to_be_visible()
    expect(part(page, "History").get_by_role("row").nth(1)).to_contain_text(
        re.compile("Default server.*A100 40 GB.*stopped")
    )


def test_a_warning_shows_and_keep_it_calls_off_the_stop(hub, visit):
    page = visit(MARKUP)
    hub.set_policy(policy(idle={"enforce": True, "window": "1s", "window_when_wanted": "1s", "grace": "1h"}))
    warning = page.get_by_role("alert").filter(has_text="Your default server will be stopped in")
    warning.get_by_role("button", name="Keep it").click()
    expect(page.get_by_text("Your server is kept for")).to_be_visible()
    expect(warning).to_have_count(0)
    assert running(hub, MARKUP)["keeps_left"] == 1
    hub.set_policy(policy())


def test_an_admin_sees_each_gpu_by_holder_and_state_and_what_is_wrong(hub, visit, cluster):
    page = visit("admin")
    expect(page.get_by_role("button", name="t4: 1 idle")).to_contain_text(MARKUP)
    expect(part(page, "Holders").get_by_role("row").nth(1)).to_contain_text(MARKUP)
    expect(part(page, "Policy")).to_contain_text(re.compile("In force since.*4 GPUs and 100 GPU-hours each"))

    add_tenant(cluster, "trainer", "a100", {"nvidia.com/gpu": 3})
    hub.set_policy("limits: {default: {gpuz: 1}}")
    with unhealthy(hub, "t4"):
        expect(part(page, "Problems")).to_contain_text(re.compile("gpuz.*t4: Its GPU 0 reports XID 79", re.S))
    expect(part(page, "Policy")).to_contain_text("a newer one has mistakes")
    page.get_by_role("button", name="a100: 2 busy · 3 other tenant · 3 free").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("(?=.*tenants/trainer).*memberBusy · 80%"))
    remove_pod(cluster, "tenants", "trainer")
    hub.set_policy(policy())


def test_an_admin_moves_removes_and_stops_by_keyboard(hub, visit):
    assert hub.spawn("bob", BIG).ready
    for name in ("first", "second"):
        join(hub, name, SMALL)
    page = visit("admin")
    forward = page.get_by_role("button", name="To front: second")
    forward.press("Enter")
    expect(part(page, "Queue").get_by_role("row").nth(1)).to_contain_text("second")
    assert line(hub) == ["second", "first"]
    expect(forward).to_be_focused()

    page.get_by_role("button", name="Remove: second").press("Enter")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Remove: first").press("Enter")
    page.keyboard.press("Enter")
    wait_for(lambda: line(hub) == ["second"])
    hub.stop("second")

    page.get_by_role("button", name="Stop bob").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Its variables are saved first")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(part(page, "Recent actions")).to_contain_text(f"admin stopped bob’s server, saying “{MARKUP}”")
    expect(visit("bob").get_by_role("article")).to_contain_text(f"an administrator asked for it (“{MARKUP}”)")


def test_a_job_is_submitted_with_no_server_followed_and_cancelled(hub, visit):
    page = visit("cy")
    page.get_by_role("link", name="Jobs").click()
    script = r"printf '<b>1%%\r<b>99%%\n'; while sleep 0.2; do echo tick $((n += 1)); done"
    page.get_by_label("Command or notebook").fill(f'sh -c "{script}"')
    page.get_by_label("Profile").select_option("a100")
    page.get_by_label("How many").select_option("2 GPUs")
    page.get_by_label("Time limit").fill("9h")
    page.get_by_role("button", name="Submit").click()
    expect(part(page, "New job").get_by_role("alert")).to_contain_text("may run for 8 hours at most")
    page.get_by_label("Time limit").fill("1h")
    page.get_by_label("Time limit").press("Enter")
    expect(part(page, "Running and waiting")).to_contain_text(re.compile("Running2 × A100 40 GB.* of 1 h"))
    assert not hub.server("cy")

    page.get_by_role("button", name="Output").click()
    output = page.get_by_role("dialog").get_by_label("Output")
    expect(output).to_contain_text("<b>99%\ntick 1")
    shown = output.inner_text()
    assert "1%" not in shown
    expect(output).not_to_have_text(shown)
    expect(page.get_by_role("dialog")).to_contain_text(f"gpuspawner jobs exec {jobs(hub)[0]['id']} opens")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Cancel your job").click()
    page.get_by_role("button", name="Cancel the job").click()
    expect(part(page, "Ended")).to_contain_text("You cancelled it.")
    assert [job["state"] for job in jobs(hub)] == ["cancelled"]


def test_an_admin_sees_jobs_hold_and_wait_and_moves_and_cancels_them(hub, visit):
    holding = submit(hub, "dan", **BIG)
    until(hub, holding, "running")
    first, second = submit(hub, "dan", **SMALL), submit(hub, "eve", **SMALL)
    page = visit("admin")
    expect(part(page, "Map")).to_contain_text(f"dan / job {holding}")
    wait_for(lambda: line(hub) == ["eve", "dan"])  # dan has had a turn
    page.get_by_role("button", name=f"To front: dan’s job {first}").click()
    wait_for(lambda: line(hub) == ["dan", "eve"])
    for section, job in [("Queue", first), ("Queue", second), ("Holders", holding)]:
        part(page, section).get_by_role("button", name=re.compile(f"Cancel .* {job}")).click()
        page.get_by_label("Reason").fill("Wrong data")
        page.get_by_role("button", name="Cancel the job").click()
        assert ended(hub, job)["message"] == "An administrator cancelled it (“Wrong data”)."
    expect(part(page, "Recent actions")).to_contain_text(f"admin cancelled dan’s job {holding}")
    assert f"GPU action: user 'admin' cancelled the job '{holding}' of 'dan'" in hub.log()
    wait_for(lambda: len(queue(hub)["running"]) == 2)


def test_a_sweep_and_its_dependent_are_typed_in_opened_cancelled_and_retried(hub, visit):
    page = visit("gil")
    page.get_by_role("link", name="Jobs").click()
    form, current = part(page, "New job"), part(page, "Running and waiting")
    expect(form).to_contain_text("no snapshot can be taken")
    form.get_by_label("Command or notebook").fill("echo {lr} {seed} {tag} && test {seed} != 0 && sleep 600")
    form.get_by_label("Name").fill("lr")
    form.get_by_text("More options").click()
    form.get_by_label("Values").fill(f"lr=0.1,[1,2]\nseed={','.join(map(str, range(500)))}\ntag=<b>")
    expect(form).to_contain_text("This makes 1,000 runs.")
    form.get_by_label("Runs at a time").fill("1")
    form.get_by_label("Memory").fill("2G")
    form.get_by_label("Signal before the limit").fill("3h")
    form.get_by_label("Time limit").fill("2h30m")
    form.get_by_role("button", name="Submit").click()
    expect(form.get_by_role("alert")).to_contain_text("give a shorter “Signal before the limit”")
    form.get_by_label("Signal before the limit").fill("")
    with page.expect_response(lambda response: response.request.method == "POST") as first:
        form.get_by_role("button", name="Submit").click()
    form.get_by_role("button", name="Submit", exact=True).click()  # the slower half of a double click
    sweep = first.value.json()["id"]
    expect(page.locator("#gpu-said")).to_contain_text("with 1,000 runs. The hub chose A100 40 GB")
    expect(current).to_contain_text(re.compile("1 running, 998 waiting, 1 failed.*No snapshot"))
    assert [row["id"] for row in jobs(hub, hub.token("gil"))] == [sweep]

    submit(hub, "gil", after=["lr"], profile="cpu")
    expect(current).to_contain_text(re.compile(rf"It waits for lr \({sweep}\) to end.*BlockedNo GPU"))
    current.get_by_role("button", name="lr", exact=True).click()
    runs = part(page, f"Runs of sweep lr ({sweep})")
    expect(runs).to_contain_text(re.compile("2 GB of memory.*2 h 30 min for each run"))
    expect(runs.get_by_role("columnheader")).to_have_text(
        ["Run", "lr", "seed", "State", "GPU use", "Time", "Actions"]
    )
    expect(runs.get_by_role("row")).to_have_count(11)
    runs.get_by_role("button", name="Last runs").click()
    expect(runs.get_by_role("row").last).to_contain_text(f"{sweep}-1000[1,2]499")
    runs.get_by_role("button", name="Failed 1").click()
    runs.get_by_role("button", name=f"Output of job {sweep}-1", exact=True).click()
    expect(page.get_by_role("dialog").get_by_label("Output")).to_have_text("0.1 0 <b>")
    page.keyboard.press("Escape")

    current.get_by_role("button", name="Cancel your sweep").click()
    page.get_by_role("button", name="Cancel the sweep").click()
    expect(part(page, "Ended")).to_contain_text("which was cancelled")
    runs.get_by_role("button", name=f"Retry your job {sweep}-1", exact=True).click()
    page.get_by_role("button", name="Run it again").click()
    expect(runs).to_contain_text("Failed attempt 2")


def test_an_ended_job_says_what_it_used_and_which_profile_would_have_done(hub, visit, cluster):
    job_id = submit(hub, "hal", **BIG)
    until(hub, job_id, "running")
    for percent in (10, 20) * 3:  # each takes a new reading
        set_load(hub, "hal", percent)
        wait_for(lambda percent=percent: running(hub, "hal", None).get("utilisation") == percent)
    (home(hub, cluster, "hal") / job_id).touch()
    used = ended(hub, job_id)["usage"]
    assert 0 < used["mean_utilisation"] < 20 and used["smaller_profile"] == "t4"
    assert used["text"].endswith(
        "6.4 GB. By these figures, the smaller profile t4 (T4 16 GB) would have done."
    )
    assert cli(hub, hub.token("hal"), "jobs", "logs", job_id).stdout.endswith(f"gpuspawner: {used['text']}\n")
    page = visit("hal")
    page.get_by_role("link", name="Jobs").click()
    expect(part(page, "Ended")).to_contain_text("mean, 6.4 GB peakWould fit t4")
    page.get_by_role("button", name="Output").click()
    expect(page.get_by_role("dialog").get_by_label("Output")).to_contain_text(used["text"])


def test_usage_is_charted_and_its_csv_is_the_ledgers(hub, visit):
    wait_for(lambda: usage(hub, user="member")[0]["used_hours"])
    page = visit("admin")
    page.get_by_role("link", name="Usage").click()
    assert page.locator(".gpu-column .is-busy").first.bounding_box()["height"] > 0
    page.get_by_label("Period").select_option("Last 7 days")
    expect(page.locator(".gpu-column")).to_have_count(7)
    expect(part(page, "By user").get_by_role("row").filter(has_text=MARKUP)).to_contain_text("0%")
    expect(part(page, "By group")).to_contain_text(GROUP)
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV by user").click()
    rows = {row["user"]: row for row in csv.DictReader(download.value.path().read_text().splitlines())}
    assert float(rows["member"]["used_hours"]) > 0 == float(rows[MARKUP]["used_hours"])


def test_usage_shows_what_was_borrowed_and_taken_back_once_there_is_any(hub, visit):
    page, ended = visit("admin"), time.time() - 3600
    page.get_by_role("link", name="Usage").click()
    expect(part(page, "By user")).not_to_contain_text("Borrowed")
    lease = Record(
        "lent",
        "guest",
        None,
        "",
        None,
        "p",
        "T4",
        "T4",
        1,
        1,
        "n",
        "ns/p",
        ended - 7200,
        ended,
        ended,
        "preempted",
    )
    ledger_of(hub).save([lease, Mark.of("lent", ended - 1800, "lent")])

    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()

    cells = part(page, "By user").get_by_role("row").filter(has_text="guest").locator("td")
    expect(cells.nth(-2)).to_contain_text("0.5")
    expect(cells.last).to_have_text("1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_admin_and_a_leader_get_the_same_bill_for_a_month_and_a_range(hub, visit):
    gone, member = "99@2025-01-01T00:00:00+00:00", usage(hub, user="member")[0]["user_id"]
    ledger_of(hub).save(
        [
            past_prices("09-01T00:00+02:00", A100=2),
            past_lease("leaver", gone, GROUP, "A100", 1, "10-25T12:00+02:00", "10-26T12:00+01:00"),
            past_lease("member", member, GROUP, "A100", 1, "10-31T23:00+01:00", "11-01T05:00+01:00"),
            past_lease("member", member, "earlier", "A100", 4, "10-02T00:00+02:00", "10-02T01:00+02:00"),
        ]
    )
    hub.set_policy(policy(**BILLING))
    assert usage(hub)  # which puts it in force
    admin, leader = visit("admin", timezone_id="Asia/Tokyo"), visit("leader")
    for page in (admin, leader):
        page.get_by_role("link", name="Usage").click()
        page.get_by_label("Period").select_option("October 2025")
    expect(part(admin, "By group").get_by_role("row").filter(has_text="earlier")).to_contain_text("8.00 EUR")
    admin.get_by_label("Group", exact=True).select_option(GROUP)

    for page in (admin, leader):
        page.reload()
        expect(part(page, f"GPU-hours charged to {GROUP}")).to_contain_text("52.00EUR")
        expect(page.get_by_text("2025-10-01 to 2025-10-31, Europe/Berlin time")).to_be_visible()
        expect(page.locator(".gpu-column")).to_have_count(31)
        expect(part(page, "By user")).to_contain_text(
            re.compile("leaver deleted.*50.00 EUR.*member.*2.00 EUR")
        )
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV by user").click()
        assert download.value.suggested_filename == "gpu-usage-2025-10-b-vision-by-user.csv"
        rows = csv.DictReader(download.value.path().read_text().splitlines())
        assert [(row["cost"], row["period"]) for row in rows] == [
            (cost, "2025-10-01 to 2025-10-31") for cost in ("50.0", "2.0")
        ]

    leader.get_by_label("Period").select_option("From and to…")
    leader.get_by_label("From", exact=True).fill("2025-10-26")
    leader.get_by_label("To", exact=True).fill("2025-11-01")
    leader.get_by_role("button", name="Show", exact=True).click()
    expect(part(leader, "By group")).to_contain_text("38.00 EUR")  # 13 hours of the long day, and 6
    assert "since=2025-10-26&until=2025-11-01" in leader.url
    hub.set_policy(policy())


def test_an_admin_sees_which_gpus_were_waited_for(hub, visit):
    join(hub, "wanting", SMALL)
    wait_for(lambda: any(row["waited_hours"] for row in usage(hub, report="demand")))
    page = visit("admin")
    page.get_by_role("link", name="Usage").click()
    small = part(page, "Do we need more GPUs?").get_by_role("group", name="T4 16 GB")
    expect(small).to_contain_text(re.compile("Requests waited.*held idle.*Week of"))
    hub.stop("wanting")


def next_week(day, hour):
    today = datetime.now(ZONE).replace(hour=hour, minute=0, second=0, microsecond=0)
    return today + timedelta(7 + day - today.weekday())


def fill_times(dialog, start, end):
    dialog.get_by_label("From").fill(f"{start:%Y-%m-%dT%H:%M}")
    dialog.get_by_label("Until").fill(f"{end:%Y-%m-%dT%H:%M}")


def test_a_researcher_books_the_next_time_that_can_be_kept_and_cancels_it(hub, visit):
    hub.set_policy(policy(bookings={"self_service": True}))
    night = {"start": next_week(1, 22).isoformat(), "end": next_week(2, 6).isoformat()}
    others = hub.api("POST", "gpu/reservations", json={"users": ["member"], "count": 8, **BIG, **night})
    assert others.status_code == 201, others.text
    page = visit("ada", timezone_id=ZONE.key, locale="en-GB")
    page.get_by_role("link", name="Calendar").click()
    expect(part(page, "Calendar")).to_contain_text("Times are in Asia/Tokyo.")
    page.get_by_role("button", name="Next week").click()
    expect(page.locator(".gpu-day .gpu-entry")).to_contain_text(["from 22:00", "until 6:00"])

    page.get_by_role("button", name="Book GPUs").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("What for").fill(MARKUP)
    fill_times(dialog, next_week(2, 5), next_week(2, 7))
    dialog.get_by_role("button", name="Book", exact=True).click()
    dialog.get_by_role("alert").get_by_role("button", name=re.compile("Book Wed.*6:00.*8:00")).click()
    own = page.get_by_role("button", name="yours, 1 × a100")
    expect(own).to_contain_text(MARKUP)
    listed = hub.api("GET", "gpu/reservations", params={"until": next_week(6, 0).isoformat()}).json()
    [booked] = [one for one in listed["reservations"] if one["users"] == ["ada"]]
    assert datetime.fromisoformat(booked["start"]) == next_week(2, 6)

    own.click()
    dialog.get_by_role("button", name="Cancel the reservation").click()
    page.get_by_role("button", name="Cancel the reservation", exact=True).click()
    expect(own).to_have_count(0)
    expect(dialog).to_have_count(0)
    assert hub.api("DELETE", f"gpu/reservations/{others.json()['id']}").ok
    hub.set_policy(policy())


def test_a_week_keeps_to_the_wall_clock_and_puts_overlaps_side_by_side(hub, visit):
    script = """async ([url, times]) => {
      const { layOut, mondayOf } = await import(url);
      const entries = times.map(([start, end]) => ({ start, end }));
      return layOut(mondayOf(new Date(times[0][0])), entries).slice(5).map((day) =>
        [day.added, day.pieces.map((piece) => [piece.top / 60, piece.bottom / 60, piece.lane, piece.lanes])]);
    }"""
    # The clocks go forward at 01:00 UTC on this Sunday.
    times = [
        ("2027-03-27T21:00Z", "2027-03-28T04:00Z"),
        ("2027-03-28T03:00Z", "2027-03-28T05:00Z"),
        ("2027-03-28T08:00Z", "2027-03-28T22:00Z"),
    ]
    page = visit("ada", timezone_id="Europe/Berlin")
    expect(part(page, "Your servers")).to_be_visible()
    assert page.evaluate(script, [f"{hub.url}/hub/gpu/static/week.js", times]) == [
        [0, [[22, 24, 0, 1]]],
        [-60, [[0, 6, 0, 2], [5, 7, 1, 2], [10, 24, 0, 1]]],
    ]


def test_an_admin_plans_maintenance_and_its_holder_is_warned_until_it_is_cancelled(hub, visit):
    page, holder = visit("admin", timezone_id="UTC"), visit("member")
    node = page.get_by_role("button", name="a100: 2 busy")
    node.click()
    page.get_by_role("button", name="Plan maintenance").click()
    start = datetime.now(UTC) + timedelta(hours=3)
    fill_times(page.get_by_role("dialog", name="Maintenance of a100"), start, start + timedelta(hours=4))
    page.get_by_role("button", name="Plan it").click()
    expect(page.get_by_role("dialog", name="Node a100")).to_contain_text("Kept for maintenance")
    expect(node).to_contain_text("Maintenance: ")
    warning = holder.get_by_role("alert").filter(has_text="down for maintenance")
    expect(warning).to_be_visible()
    expect(warning.get_by_role("button")).to_have_count(0)

    page.get_by_role("button", name="Cancel the maintenance of a100").click()
    page.get_by_role("button", name="Cancel the maintenance", exact=True).click()
    expect(node).to_have_accessible_name(re.compile("6 free, member"))
    expect(warning).to_have_count(0)


def test_an_admin_sees_what_is_lent_and_makes_and_ends_a_grant(hub, visit):
    rules = policy(preemption={"over_limit": True})
    rules["limits"]["groups"] = {GROUP: {"guaranteed": {"A100": 8}}}
    hub.set_policy(rules)
    hub.add_user("fay")
    page = visit("admin")
    expect(part(page, "Policy")).to_contain_text("8 A100 GPUs guaranteed")
    borrower = visit("fay")
    borrower.get_by_role("link", name="Jobs").click()
    borrower.get_by_label("Command or notebook").fill("sleep 600")
    borrower.get_by_label("Preemptible").check()
    borrower.get_by_label("Run it again").uncheck()
    borrower.get_by_role("button", name="Submit").click()
    expect(part(borrower, "Running and waiting")).to_contain_text(re.compile("anyone who waits.*Preemptible"))
    [job] = [job for job in jobs(hub) if job["user"] == "fay"]
    assert (job["preemptible"], job["requeue"]) == (True, False)
    expect(part(page, "Map")).to_contain_text(re.compile(f"fay / job {job['id']}preemptible"))
    expect(part(page, "Guarantees")).to_contain_text(re.compile(f"{GROUP}: 8 × A100.* 1 lent · 5 free"))
    wait_for(lambda: usage(hub, by="lease", user="fay"))
    borrower.get_by_role("link", name="Yours").click()
    expect(part(borrower, "History")).to_contain_text(re.compile(f"Job {job['id']}.*still running"))
    assert hub.api("DELETE", f"gpu/jobs/{job['id']}").ok

    page.get_by_role("button", name="New grant").click()
    page.get_by_role("dialog").get_by_label("User").fill("fay")
    page.get_by_label("GPUs at once").fill("6")
    page.keyboard.press("Enter")
    expect(part(page, "Grants")).to_contain_text("fay may hold 6 GPUs")
    page.get_by_role("button", name="End fay’s grant").click()
    page.get_by_role("button", name="End the grant").click()
    expect(part(page, "Grants")).to_contain_text("Nobody has a grant.")
    hub.set_policy(policy())
    wait_for(lambda: len(queue(hub)["running"]) == 2)


def test_a_leader_gets_their_group_on_a_phone_in_the_dark(hub, visit):
    page = visit("leader", viewport={"width": 360, "height": 700}, color_scheme="dark")
    expect(page.get_by_role("button", name="t4: 1 held")).to_contain_text("Someone else")
    expect(page.get_by_role("button", name="Stop member")).to_be_visible()
    expect(part(page, "Policy")).to_have_count(0)
    for tab, last in [
        ("Cluster", "Holders"),
        ("Yours", "History"),
        ("Jobs", "New job"),
        ("Calendar", "Calendar"),
        ("Usage", "By GPU type"),
    ]:
        page.get_by_role("link", name=tab).click()
        expect(part(page, last)).to_be_visible()
        assert "onerror" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_says_when_it_is_out_of_date_and_recovers(hub, visit):
    page = visit("admin")
    expect(part(page, "Map")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_text("The hub is not answering")).to_have_count(1)
    expect(part(page, "Holders")).to_contain_text("member")
    page.context.set_offline(False)
    expect(page.get_by_text("The hub is not answering")).to_have_count(0)


def test_many_nodes_become_tiles_that_arrows_and_search_reach(hub, visit, cluster):
    more = [gpu_node(f"node-{number:02}", A100, 8) for number in range(40)]
    more[7]["status"]["allocatable"]["nvidia.com/gpu"] = "7"
    cluster.set_nodes([*NODES, *more])
    page = visit("admin")
    expect(page.locator(".gpu-tile")).to_have_count(42)
    page.get_by_role("button", name="a100: 2 busy").focus()
    for key in ("ArrowRight", "ArrowDown", "ArrowUp", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Node node-01")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="t4: 1")).to_be_focused()

    page.get_by_role("searchbox").fill("MEMB")
    expect(page.locator(".gpu-node")).to_have_text([re.compile("a100member")])
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="Unhealthy 1").click()
    expect(page.locator(".gpu-node")).to_have_text([re.compile("node-07")])


def test_an_admin_sees_homes_fill_and_grow_and_gives_a_leavers_to_someone_else(hub, visit):
    for user in ("leaver", "heir"):
        assert hub.spawn(user, CPU).ready and measure(hub, user, 9.5 if user == "heir" else 2).ok
        hub.stop(user)
    delete_user(hub, "leaver")
    page = visit("admin")
    page.get_by_role("link", name="Homes").click()
    fullest = part(page, "Homes").get_by_role("row").nth(1)
    expect(fullest).to_contain_text(re.compile("heir.*10 GB.*95%.*Low on room.*<1 min ago"))
    hub.set_policy(policy(homes={"users": {"heir": "20Gi"}}))
    expect(fullest).to_contain_text(re.compile(r"heir.*20 GB47%9\.5 GB"))
    hub.set_policy(policy())

    kept = part(page, "Kept homes").get_by_role("row").filter(has_text="claim-leaver")
    expect(kept).to_contain_text(re.compile("Deleted on.*20%.*Will be deleted on"))
    kept.get_by_role("button", name="Give").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("User").fill(MARKUP[:10])
    dialog.get_by_role("button", name="Give the files").click()
    expect(dialog.get_by_role("alert")).to_contain_text(f"no user called '{MARKUP[:10]}'")
    dialog.get_by_label("User").fill("heir")
    dialog.get_by_role("button", name="Give the files").click()
    expect(kept).to_contain_text("Given to heir~/from-leaver")
    assert hub.spawn("heir", CPU).ready and "/home/jovyan/from-leaver" in mounts_of(pod_of(hub, "heir"))
    hub.stop("heir")

    own = visit("heir")
    expect(part(own, "Your files")).to_contain_text(re.compile("9.5 GB of 20 GB.*leaver.*in ~/from-leaver"))
    expect(own.get_by_role("link", name="Homes")).to_have_count(0)

    kept.get_by_role("button", name="Take back").click()
    page.get_by_role("button", name="Take it back").click()
    expect(kept).to_contain_text("Will be deleted on")


def test_a_leader_sees_only_their_members_homes_and_can_give_none(hub, visit):
    assert hub.spawn("dropout", CPU).ready
    delete_user(hub, "dropout")
    page = visit("leader")
    page.get_by_role("link", name="Homes").click()
    expect(part(page, "Homes").get_by_role("row").filter(has_text="claim-member")).to_be_visible()
    assert not [
        name for name in ("dropout", "onerror", "Kept homes", "Give") if name in page.inner_text("main")
    ]
    home = next(one for one in hub.api("GET", "gpu/homes").json()["homes"] if one["user"] == "dropout")
    order = {"id": home["id"], "user": "member"}
    assert hub.api("POST", "gpu/homes/gifts", hub.token("leader"), json=order).status_code == 403
