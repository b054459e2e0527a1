"""Make the parts that all of a hub's spawners share, each with what it needs, and start their tasks."""

import asyncio
from dataclasses import dataclass
from functools import partial

from jupyterhub.app import JupyterHub

from ..controller.accounting import Accountant
from ..controller.activity import Activity
from ..controller.admission import Admission
from ..controller.bookkeeper import Bookkeeper
from ..controller.borrowing import Borrowing
from ..controller.claim_templates import ClaimTemplates
from ..controller.history import History
from ..controller.incidents import IncidentWatch
from ..controller.keeper_health import KeeperHealth
from ..controller.metrics import Metrics
from ..controller.notices import Notices
from ..controller.policy_source import PolicySource
from ..controller.problems import Problems
from ..controller.queue_reports import QueueReports
from ..controller.recording import Recorder
from ..controller.tasks import Supervisor, Turns
from ..controller.workloads import Workloads
from ..kube.api import Api
from ..kube.books import books_of
from ..kube.execs import Execs
from ..kube.records import RecordStore
from ..kube.view import View
from ..ledger.opening import open_ledger
from ..ledger.writer import Ledger
from ..model.annotations import HubIdentity, hub_of_labels
from ..model.homes.records import HOMES
from ..model.policy.text import Host
from .accounts import KEEPER, saved_outposts
from .bookings.names import current_names, on_name_changes
from .compat import skip_routes_of_stopping_servers
from .delivery.manifests import hub_label
from .delivery.supply import ClientSupply
from .enforcement.duties import Duties
from .homes.folders import Folders
from .homes.gauges import Gauges
from .homes.gifts import Gifts
from .homes.growth import Growth
from .homes.kept import KeptHomes
from .homes.register import Register
from .homes.storage import Storage
from .jobs.entrance import Entrance
from .jobs.measuring import Meter
from .jobs.registry import Jobs
from .pausing.countdown import Countdown
from .pausing.saver import Saver
from .pausing.server_api import ServerApi
from .pausing.switches import Switches
from .pods.configured import configured_slugs, site_of
from .roster import Roster
from .servers.resumption import Resumption
from .state import Spawner
from .views.form import Form
from .views.status import Status


@dataclass(frozen=True)
class Services:
    """The parts that the hub's two entrances use: the spawner and the routes. Nothing else sees this."""

    tasks: Supervisor
    api: Api
    ledger: Ledger
    recorder: Recorder
    roster: Roster
    admission: Admission
    workloads: Workloads
    activity: Activity
    notices: Notices
    keeper: KeeperHealth
    problems: Problems
    metrics: Metrics
    queue: QueueReports
    client: ClientSupply
    storage: Storage
    resumption: Resumption
    jobs: Jobs
    saver: Saver
    switches: Switches
    duties: Duties
    status: Status
    form: Form
    bookkeeper: Bookkeeper
    entrance: Entrance
    spawns: Turns


_by_loop: dict[asyncio.AbstractEventLoop, Services] = {}


def current_services() -> Services | None:
    return _by_loop.get(asyncio.get_running_loop())


def services_for(spawner: Spawner) -> Services:
    """They take their settings from the first spawner that is made, before any hook has changed it."""
    if (services := current_services()) is None:
        services = _by_loop[asyncio.get_running_loop()] = _wire(spawner)
    return services


def _wire(settings: Spawner) -> Services:
    app, log = JupyterHub.instance() if JupyterHub.initialized() else None, settings.log
    has_keeper = bool(app and any(service.get("name") == KEEPER for service in app.services))
    namespace = None if settings.enable_user_namespaces else settings.namespace
    hub = HubIdentity(settings.hub_name, hub_of_labels(settings.common_labels), namespace)
    can_run_jobs = has_keeper and namespace is not None

    tasks, api = Supervisor(log), Api(settings.api.api_client)
    db_url, db_kwargs = (app.db_url, app.db_kwargs) if app else ("sqlite://", {})
    ledger = open_ledger(settings.ledger_url, f"{namespace or ''}/{hub.name}", db_url, db_kwargs, log)
    host = Host(
        dir(settings), has_keeper, None if callable(settings.profile_list) else configured_slugs(settings)
    )
    source = PolicySource(settings.policy_file, settings.policy, host, ledger.notes, log)
    view, history = View(api, namespace, log), History(ledger, source)
    admission = Admission(hub, view, source, history, settings.jobs_by_default if can_run_jobs else None)
    workloads = Workloads(admission, tasks)
    accountant = Accountant(admission, workloads, ledger, api, log)
    activity = Activity(settings.sources(), view.inventory, accountant, workloads, ledger, log)
    notices = Notices(settings.notice_url, settings.notice_urls, tasks)
    keeper, client = KeeperHealth(has_keeper, settings.keeper_interval), ClientSupply(api, hub.name, log)
    problems = Problems(admission, activity, keeper, ledger, notices)
    metrics = Metrics(admission, activity, problems, configured_slugs(settings), log)
    queue = QueueReports(admission, accountant)
    recorder, roster = Recorder(admission, ledger), Roster(app.db if app else None, ledger)

    own_namespace = namespace or settings.hubs_namespace
    books = RecordStore(api, own_namespace, books_of(hub_label(hub.name)))
    bookkeeper = Bookkeeper(admission, api, books, partial(current_names, app), log)
    incidents = IncidentWatch(admission, workloads, accountant, activity, bookkeeper, log)
    store = RecordStore(api, own_namespace, HOMES)
    folders, kept_homes = Folders(admission, api, store, log), KeptHomes(admission, api, store, log)
    register, gauges = Register(admission, store), Gauges(admission, ledger.notes, notices)
    growth = Growth(admission, api, register, log)
    gifts = Gifts(admission, api, register, gauges, notices, settings.home_mount_path, log)
    storage = Storage(register, folders, kept_homes, growth, gauges, gifts)
    problems.others.append(lambda: growth.problem)
    resumption = Resumption(app.db if app and has_keeper else None, admission.allocator, keeper.interval)
    meter = Meter(admission, activity, log)
    jobs = Jobs(admission, workloads, api, client, notices, metrics, meter, tasks, keeper.interval)
    problems.others += [lambda: jobs.problem_text, lambda: client.problem, lambda: bookkeeper.problem]
    saver = Saver(ServerApi(log), admission, tasks, log)
    switches = Switches(
        app.db if app and has_keeper else None, saver, resumption, client, admission, notices, tasks
    )
    countdown = Countdown(saver, admission, workloads, activity, tasks)
    duties = Duties(
        admission, workloads, accountant, activity, resumption, saver, switches, countdown, notices,
        ledger.notes, bookkeeper, api, tasks, log,
    )  # fmt: skip
    status = Status(admission, workloads, accountant, activity, queue, resumption, saver, switches)
    form = Form(admission, workloads, problems, is_live=has_keeper)

    admission.allocator.idle_since, admission.allocator.calendars.site = (
        activity.idle_since,
        site_of(settings),
    )

    templates = ClaimTemplates(admission, api, hub_label(hub.name), log)

    view.start()
    tasks.keep_running("watch claim templates", templates.watch.run)
    tasks.keep_running("remove claim templates", templates.keep_tidy)
    tasks.keep_running("serve the GPU queue", admission.serve_queue)
    tasks.keep_running("follow the policy", admission.follow_policy)
    tasks.keep_running("keep account of leases", accountant.run)
    tasks.keep_running("record what is borrowed", Borrowing(admission, accountant, ledger).keep_recording)
    tasks.keep_running("write the ledger", ledger.keep_writing)
    tasks.keep_running("keep the ledger's totals", lambda: ledger.keep_summing(source.stated_zone))
    tasks.keep_running("record capacity and waiting", recorder.run)
    tasks.keep_running("record prices", recorder.follow_prices)
    tasks.keep_running("keep the ledger's names current", roster.keep_current)
    tasks.keep_running("keep the record of bookings", bookkeeper.run)
    tasks.keep_running("notice failed GPUs and lost nodes", incidents.run)
    if app:
        on_name_changes(bookkeeper.put_in_force)
        on_name_changes(roster.note_change)
        tasks.start("record whose the folders are", folders.enrol_everyone())
        tasks.keep_running("grow homes", growth.keep_growing)
        tasks.keep_running("answer gifts of homes", gifts.keep_answering)
    if has_keeper:
        tasks.keep_running("warn of preemptions", duties.warn_of_preemptions)
    if app and settings.delete_pvc:
        tasks.keep_running("delete expired homes", kept_homes.keep_sweeping)
    if app and getattr(app, "proxy", None):  # which the hub makes after it has opened its database
        admission.allocator.outposts = saved_outposts(app.db, namespace)
        skip_routes_of_stopping_servers(app.proxy)
    if can_run_jobs:
        jobs.start()
    return Services(
        tasks, api, ledger, recorder, roster,
        admission, workloads, activity, notices, keeper, problems, metrics, queue,
        client, storage, resumption, jobs, saver, switches, duties, status, form, bookkeeper,
        Entrance(api, Execs(settings.api.api_client.configuration)), Turns(),
    )  # fmt: skip
