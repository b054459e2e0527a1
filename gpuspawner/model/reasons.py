"""Why a request is refused or has to wait, as data. `messages/templates.py` has its sentence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Category(NamedTuple):
    """What follows from a reason, whatever its parameters are."""

    label: str  # in the metric `refusals{reason}`
    status: int = 409  # of the HTTP response
    retryable: bool = False  # it ends when other work does, so the request can join the queue
    is_own: bool = False  # the request waits for its own user, and so is in nobody else's way
    job_retries: bool = False  # a later try may not meet it, so a job tries again where a server is refused
    keeps_place: bool = False  # a request that already waits stays in the queue


_TABLE = {
    Category("options", 400): """
        options_not_object no_such_profile bad_gpu_count count_not_offered profile_without_gpu no_such_image
        no_such_size image_not_allowed image_by_link no_such_account
        no_such_choice choice_not_typed bad_typed_choice one_share_only request_withdrawn no_such_server
        job_time_too_long job_withdrawn job_too_large job_not_object job_unknown_field
        job_bad_wait job_bad_flag
        sweep_too_large sweep_key_unused max_running_needs_each no_such_dependency
        signal_needs_time signal_too_early gang_needs_gpus gang_of_notebook size_over_profile
        shell_is_plain
        job_env_bad_value job_env_needs_server job_bad_source job_source_refused
        job_bad_text job_open_quote job_no_command job_notebook_arguments job_bad_time
        job_env_not_object job_env_forbidden action_too_large bad_action bad_report_key bad_report_period
        bad_demand_key month_and_range
        bad_report_date profile_for_nobody profile_over_limits pool_cannot_share pool_lacks_label
        order_too_large order_not_object order_lacks_field bad_field no_such_name time_in_past ends_too_soon
        order_too_long order_too_far_ahead
        pause_too_large pause_not_object bad_flag unknown_flag switch_needs_options""",
    Category("options"): """
        keep_not_running keep_not_warned keep_not_idle keep_used_up booking_clashes booking_too_large
        nothing_to_retry job_still_stopping job_node_silent shell_not_retried
        exec_of_sweep exec_job_ended exec_too_early exec_requeued exec_job_too_old exec_cut_off exec_no_answer
        too_many_execs execs_full
        record_full too_many_bookings booking_repeats maintenance_needs_nodes booking_blocked
        pause_off pause_not_running pause_unsupported pause_failed pause_would_lose pause_under_way
        still_busy stopped_unsaved not_paused not_resuming no_switch switch_other_home switch_stalled
        too_late_for_fresh""",
    Category("home", 400): "gift_bad_path gift_no_such_user",
    Category("home", 404): "no_such_home",
    Category("access"): "gang_needs_nodes gang_lacks_rights exec_lacks_rights",
    Category("options", 404): "no_such_booking no_such_grant",
    Category("unknown", 503): "record_denied record_damaged record_unreachable",
    Category("access", 403): """
        self_service_off booking_for_others booking_not_yours exec_not_yours
        profile_restricted no_gpu_profile account_blocked account_gone jobs_off jobs_need_one_namespace
        jobs_need_policy preemptible_off cpu_jobs_off""",
    Category("limit", 403): """
        no_allowance no_group_allowance over_limit over_group_total limit_in_use limit_awaited
        booked_to_limit booked_to_total""",
    Category("budget", 403): "budget_spent booking_over_budget",
    Category("group", 403, retryable=True, keeps_place=True): "group_total_in_use",
    Category("busy", retryable=True, keeps_place=True): """
        gpus_in_use gpus_out_of_service too_few_free nodes_closed nodes_full pool_full pool_held pool_limit
        others_waiting restored_go_first gpu_taken job_not_placed no_room_near_gpus
        pool_has_failed_gpu taking_back gpus_reserved node_in_maintenance too_few_nodes_free""",
    Category("turn", retryable=True, is_own=True, keeps_place=True): """
        jobs_use_limit earlier_jobs_first earlier_job_retries no_spare_gpus
        waits_for_jobs sweep_throttled earlier_runs_first cpu_jobs_limit""",
    Category("own", retryable=True, is_own=True, keeps_place=True): """
        server_uses_limit server_has_gpus waits_for_home waits_for_home_elsewhere wait_never_ends
        shell_never_starts""",
    Category("none", job_retries=True, keeps_place=True): """
        no_gpus no_such_gpu no_gpu_on_selected_nodes nodes_tainted too_many_for_a_node nodes_too_small
        cloud_out_of_stock image_needs_nvidia image_needs_driver image_needs_compute image_needs_arm_compute
        image_needs_newer_cuda too_few_nodes""",
    Category("unknown", job_retries=True, keeps_place=True): """
        reading_bookings
        reading_cluster lost_cluster cannot_list_pods bad_policy budgets_unreadable restoring_queue
        cluster_unreachable home_unreadable reading_jobs jobs_lack_rights profile_away
        job_server_silent""",
    Category("home", keeps_place=True): """
        volume_elsewhere home_attached home_serves_one_pod home_attaching node_avoided no_gpu_near_volume
        home_changed home_keeps_changing home_being_deleted home_owner_in_doubt home_not_stamped
        anothers_home namesakes_home folder_unknown shared_folder_missing""",
    Category("home"): """
        home_on_one_node too_few_nodes_near_volume
        gift_has_owner gift_not_a_home gift_being_deleted gift_adopted gift_already_given gift_not_given
        gift_path_taken gift_changed gift_needs_patch gift_needs_one_namespace""",
    Category("queue"): """
        queue_full waited_too_long left_queue removed_from_queue too_many_jobs job_queue_full
        reservation_ended dependency_failed dependency_lost""",
    Category("pod", job_retries=True): """
        quota_in_use cloud_quota image_pull_failed node_rejected no_scheduler""",
    Category("pod"): """
        quota_too_small create_rejected image_unavailable exited_at_start start_failed never_scheduled
        cloud_error node_never_joined node_never_offered_gpu several_gpu_kinds gpus_uncountable
        claim_missing claim_unreadable
        hooks_removed_gpus pod_name_taken pod_removed pod_start_timeout hub_error""",
}
CODES = {code: category for category, codes in _TABLE.items() for code in codes.split()}
LABELS = tuple(dict.fromkeys(category.label for category in _TABLE))


@dataclass(frozen=True, init=False)
class Reason:
    """A code from the table above, with the values that its sentence names. Codes are part of the API."""

    code: str
    params: Mapping[str, Any] = field(hash=False)
    personal: bool  # whether someone with other limits might get another answer

    # From the code's category.
    label: str = field(compare=False, repr=False)
    status: int = field(compare=False, repr=False)
    retryable: bool = field(compare=False, repr=False)
    is_own: bool = field(compare=False, repr=False)
    job_retries: bool = field(compare=False, repr=False)
    keeps_place: bool = field(compare=False, repr=False)

    def __init__(self, code: str, /, personal: bool = False, **params: Any) -> None:
        vars(self).update(zip(Category._fields, CODES[code], strict=True))
        vars(self).update(code=code, params=params, personal=personal)

    def but(self, **changes: Any) -> "Reason":
        """A copy with other parameters, or another value of `personal`."""
        return Reason(self.code, **{"personal": self.personal, **self.params, **changes})

    @property
    def total(self) -> tuple[str, str | None] | None:
        """The group, and any model, whose total the request waits for."""
        return (self.params["group"], self.params["limit"][1]) if self.label == "group" else None


class Refused(Exception):
    """Carries a reason out of code that cannot return it."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.code)
        self.reason = reason
