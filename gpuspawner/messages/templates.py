"""The sentence for each reason: the fact, a semicolon, and what to do next.

In a template, `{name:style}` is a parameter written in one of the styles in `reasons.py`, and `{kind}` is
"server" or "job". A parameter that is itself a reason gives its fact, or with `:advice` its advice.
"""

_ADMIN = "tell your administrator"
ASK = "ask your administrator"
_LATER = "choose another profile, or try again later"
_CLOUD_LATER = "try again later, or choose another profile"
_OTHER_IMAGE = f"choose another image, or {_ADMIN}"
_OTHER_PROFILE = f"choose another profile, or {_ADMIN}"
_NEEDS = "This needs {wanted:cards} but "
_OWN_LIMIT = _NEEDS + "your limit is {limit:limit}"
_GROUP_LIMIT = _NEEDS + "your group {group} has a limit of {limit:limit} in total"
_EVERY = "Every {gpu:gpu}{scope:scope} is "
_ACTION = "send a JSON object with an action, its ids or else a user with a server or job, and any reason"
_QUOTA = "The cluster's quota {quota} has too little left of {amounts:quota}; try again later, or "
_NO_NODE = "Your {kind} did not start in {waited:duration}, as "
_HOME_CHANGED = "Your home {home} changed while your {kind} was starting; try again"
_UNBOOKABLE = "{count:cards} of the profile {profile} cannot be kept free from {start:moment}"
_BAD_POLICY = f"The hub's GPU policy has a mistake, so no GPU can be granted; {_ADMIN}"

TEMPLATES = {
    # What was asked for.
    "options_not_object": 'Spawn options must be an object; send one such as {{"profile": "cpu"}}',
    "no_such_profile": "There is no profile called {value:quoted}; {choices:profiles}",
    "bad_gpu_count": "The number of GPUs cannot be {value:number_or_that}; ask for {counts:or}",
    "count_not_offered": "{profile} does not come with {count} GPUs; ask for {counts:or}",
    "profile_without_gpu": "The profile {profile} comes without a GPU; choose a profile that has one",
    "no_such_image": "The profile {profile} has no image called {value:quoted}; {choices:images}",
    "no_such_size": "The profile {profile} has no size {value:quoted} for you; {choices:images}",
    "image_not_allowed": "The profile {profile} cannot run the image {value:quoted}; "
    "type the full name of one that matches {patterns:or}",
    "image_by_link": "A link cannot start the image {value:quoted}, which would run with your files; "
    "if you trust it, type it on the form",
    "no_such_account": "{profile} cannot be charged to {value:quoted}; {choices:accounts}",
    "no_such_choice": "{option} cannot be {value:quoted}; {choices:choices}",
    "choice_not_typed": "{option} cannot be typed in; choose from its list",
    "bad_typed_choice": "{option} cannot be {value:quoted}; {hint:hint}",
    "one_share_only": "A server can hold only one share of a shared GPU; ask for 1",
    "request_withdrawn": "That request has been withdrawn; start the server again",
    "no_such_server": "You have no server called {server!r}; name one that you have",
    "job_time_too_long": "{profile} may run for {longest:duration} at most; ask for less time",
    "size_over_profile": "The profile {profile} gives a job at most {most}{count:with_gpus}; "
    "ask for less, or choose a larger profile or more GPUs",
    "job_withdrawn": "The job was cancelled while it was being submitted; submit it again",
    "job_too_large": "A job may be at most 32 KiB; put its arguments in a file",
    "job_not_object": 'A job must be a JSON object; send one such as {{"command": ["python", "train.py"]}}',
    "job_unknown_field": "A job has no field {value:quoted}; use {fields:every_or}",
    "job_bad_wait": "A job's wait cannot be that; send true or false",
    "job_bad_flag": "A job's {field} cannot be that; send true or false",
    "sweep_too_large": "A sweep may have at most {most} runs; split it into several",
    "sweep_key_unused": "The command has no {{{key}}}, so its runs would repeat each other; "
    "write that where the value belongs",
    "max_running_needs_each": "Only a sweep has a number of runs to throttle; add --each, or leave out "
    "--max-running",
    "no_such_dependency": "You have no job or sweep {value:quoted} to wait for; "
    "`gpuspawner jobs` lists yours",
    "signal_needs_time": "A signal before the time limit needs a time limit; add --time",
    "signal_too_early": "A signal {before:duration} before a time limit of {limit:duration} leaves no time "
    "to run; give a shorter --signal-before, or a longer --time",
    "nothing_to_retry": "{job} {why}, so there is nothing to retry; `gpuspawner run` submits a new job",
    "job_still_stopping": "{job} is still stopping; retry it in a moment",
    "job_node_silent": "The node {node} does not answer, and may still be running the job {job}; "
    "wait until it is back, or ask your administrator to mark it out of service",
    "job_bad_text": "A job's {field} cannot hold {value:quoted}; send text in UTF-8, without NUL",
    "job_open_quote": "The command has a quote or a backslash left open; close it",
    "job_no_command": "A job needs a command; give one such as python train.py",
    "job_notebook_arguments": "A notebook takes no arguments; give only its file",
    "job_bad_time": "The time limit cannot be {value:quoted}; {hint}",
    "job_env_not_object": 'A job\'s env must be an object; send one such as {{"PATH": "/usr/bin"}}',
    "job_env_forbidden": "A job cannot set {value:quoted}; leave it out",
    "job_env_bad_value": "The value of {value:quoted} is not text; send text in UTF-8, without NUL",
    "job_env_needs_server": "Without a server to keep it in your home, a job cannot set {value:quoted}; "
    "start your server, or set only {allowed:and}",
    "job_bad_source": "A job's source is made by `gpuspawner run`; leave it out",
    "job_source_refused": "{problem}; {advice}",
    "job_server_silent": "Your server did not answer when asked for a snapshot of your code; "
    "try again, or run the live files",
    "action_too_large": f"An action may be at most 64 KiB; {_ACTION}",
    "bad_action": "{field:field} is wrong ({problem}); " + _ACTION,
    "bad_report_key": "A report cannot be by {value:quoted}; "
    "use any of user, group, type, profile, day, week and month, or lease alone",
    "bad_demand_key": "Demand cannot be by {value:quoted}; use any of type, day, week and month",
    "month_and_range": "A report cannot have both a month and a range; leave out month, or since and until",
    "bad_report_period": "The report would end before it begins; swap since and until",
    "bad_report_date": "{field} cannot be {value:quoted}; write a date such as 2026-03-31",
    "keep_not_running": "That server is not running with a GPU; start it again from the hub",
    "keep_not_warned": "That server is not about to be stopped; you can keep it once it is",
    "keep_not_idle": "That server cannot be kept, because {cause}; save your work",
    "keep_used_up": "That server has no extensions left; use the GPU or save your work",
    # Pausing and switching.
    "pause_too_large": "The request may be at most 16 KiB; send fewer options",
    "pause_not_object": 'The request must be a JSON object; send one such as {{"force": true}}',
    "bad_flag": "{field} cannot be that; send true or false",
    "unknown_flag": "This request has no field {value:quoted}; use {fields:every_or}",
    "switch_needs_options": 'A switch needs spawn options; send some such as {{"profile": "cpu"}}',
    "pause_off": "This hub does not save variables; save your work in files, and stop the server",
    "pause_not_running": "That server is not running; start it first",
    "pause_unsupported": "That server cannot save its variables, as it lacks a lasting home or the hub's "
    "extension; save your work in files, and stop it",
    "pause_failed": "Your variables could not be saved and the server runs on, because {problem}; "
    "delete large variables or files, and try again",
    "pause_would_lose": "This cannot be saved: {losses:losses}; deal with it first, or use force to go ahead",
    "pause_under_way": "That server is being saved or stopped; try again in a moment",
    "still_busy": "A cell was still running after {waited:duration}, so the server stays as it is; "
    "ask again when the cell has ended",
    "stopped_unsaved": "The variables could not be saved before the stop, because {problem}; "
    "run your cells again",
    "not_paused": "That server is not paused; start it from the hub",
    "not_resuming": "That server is not being resumed; stop it from the hub if it runs",
    "too_late_for_fresh": "That server is already starting or running with its variables; "
    "restart its kernels to be rid of them",
    "no_switch": "That server is not waiting for a switch; ask for one first",
    "switch_other_home": "That profile has another home, where your variables would not be found; "
    "choose another profile",
    "switch_stalled": f"The hub did not manage to move your server in time; try again, or {_ADMIN}",
    # Reservations, maintenance and grants.
    "order_too_large": "The request may be at most 32 KiB; name a group in place of its members",
    "order_not_object": "The request must be a JSON object; send one with {fields:and}",
    "order_lacks_field": "The request has no {field}; add that",
    "bad_field": "The value of {field} cannot be {value:quoted}; {hint}",
    "no_such_name": "There is no {what} called {value:quoted}; {instead:instead}",
    "time_in_past": "The {field}, {moment:moment}, is in the past; give a time that is still to come",
    "ends_too_soon": "The end, {end:moment}, is not after the start, {start:moment}; give a later end",
    "order_too_long": "{what} may last for {longest:duration} at most; choose an earlier end",
    "order_too_far_ahead": "{what} may start at most {furthest:duration} ahead; choose an earlier start",
    "self_service_off": "Only administrators can reserve GPUs on this hub; "
    f"{ASK} to book for you, or to set bookings.self_service in its policy",
    "booking_for_others": "Only administrators can book for others, or with force; "
    "leave out users, groups and force",
    "booking_not_yours": f"That is not a reservation of your own; {ASK} to cancel it",
    "booked_to_limit": _OWN_LIMIT + " and you have already booked {used:number} for that time; "
    "cancel a reservation, or choose another time",
    "booked_to_total": _GROUP_LIMIT + " and has already booked {used:number} for that time; "
    "choose less, or another time",
    "booking_over_budget": "This needs {wanted:hours} GPU-hours but {budget} has {left:hours} left after "
    "what is used and booked; choose less, or a later time",
    "too_many_bookings": "You have {most} coming and recent reservations, the most allowed; cancel one first",
    "record_full": "The hub keeps no more {what} than it has now; cancel some, or try again in a few days",
    "no_such_booking": "There is no coming reservation or maintenance {value:quoted}; "
    "`gpuspawner reserve --list` shows them",
    "no_such_grant": "{value:quoted} has no grant; `gpuspawner grant --list` shows who has",
    "booking_repeats": "The reservation {name} repeats, so it is cancelled in the policy; "
    "add {day} to its `skip` there",
    "maintenance_needs_nodes": "The hub may not list nodes, so it cannot keep work off one; "
    "grant its service account list and watch on nodes",
    "reading_bookings": "The hub is still reading its reservations and grants; try again shortly",
    "record_denied": "The cluster does not let the hub store reservations, maintenance or grants; "
    f"{ASK} to let it list, create and delete Secrets in the namespace {{namespace}}",
    "record_damaged": "The hub's record of reservations and grants is damaged, so it cannot be changed; "
    f"{ASK} to look at the GPU page",
    "record_unreachable": "The hub cannot reach the cluster to store this; "
    "look at the list shortly, and try again if it has not changed",
    # Profiles that cannot work, for admins.
    "profile_for_nobody": "Nobody may use the profile {profile}; list some groups or users for it",
    "profile_over_limits": "Nobody can start the profile {profile}, as its smallest request, {count:cards}, "
    "is above every limit; raise one under `limits`",
    "pool_cannot_share": "The profile {profile} asks for part of a card, which autoscalers cannot plan for, "
    "so it never starts a node; keep one such node running, or offer whole cards",
    "pool_lacks_label": "The profile {profile} selects on {key}, which a node gets only after it has "
    "started, so it never starts one; use the profile's gpu key instead",
    # Access, limits and budgets.
    "profile_restricted": f"{{profile}} is only for {{groups:members}}; {ASK} for access",
    "no_gpu_profile": f"No GPU profile is open to you; {ASK} for one",
    "account_blocked": f"Your account is blocked; {ASK}",
    "account_gone": "Its account no longer exists; submit it again",
    "jobs_off": f"Jobs are off on this hub; {ASK} to set jobs.enabled in its policy",
    "jobs_need_one_namespace": "Jobs do not work where each user has a namespace; use a GPU server",
    "jobs_need_policy": _BAD_POLICY,
    "preemptible_off": "Preemptible jobs are off on this hub; "
    f"leave out --preemptible, or {ASK} to set preemption.over_limit in its policy",
    "cpu_jobs_off": "Jobs without a GPU are off on this hub; "
    f"choose a profile with one, or {ASK} to set jobs.max_cpu_jobs in its policy",
    "no_allowance": f"Your limit is {{limit:limit}}; {ASK} for access",
    "no_group_allowance": f"Your group {{group}} has a limit of {{limit:limit}} in total; {ASK} for access",
    "over_limit": f"{_OWN_LIMIT}; choose less, or {ASK} for more",
    "over_group_total": f"{_GROUP_LIMIT}; choose less, or {ASK} for more",
    "limit_in_use": _OWN_LIMIT + " and you already hold {used:number}; stop one of your GPU servers first",
    "limit_awaited": _OWN_LIMIT + " and you already hold or wait for {used:number}; "
    "stop or cancel one of your GPU servers first",
    "group_total_in_use": _GROUP_LIMIT + " and already holds {used:number}{kept:kept}; "
    "try again when a member has stopped a server",
    "budget_spent": "{budget:capital} is used up; {recovers_in:recovery}" + f"{ASK} for more",
    # Waiting for the user's own work.
    "jobs_use_limit": "Your limit is {limit:limit}, and your jobs are using it; cancel one, or let it end",
    "earlier_jobs_first": "Your limit is {limit:limit}, and your earlier jobs go first; "
    "cancel one, or let it end",
    "earlier_job_retries": "An earlier job of yours is about to be tried again; wait a moment",
    "waits_for_jobs": "It waits for {jobs:and} to end; cancel it if you no longer need it",
    "sweep_throttled": "Its sweep has at most {most} run{most:s} under way at a time; let one end",
    "earlier_runs_first": "The earlier runs of its sweep go first; let them start",
    "cpu_jobs_limit": "You may run {most} job{most:s} without a GPU at a time; cancel one, or let it end",
    "server_uses_limit": "Your limit is {limit:limit}, and your server leaves too little of it; "
    "stop the server",
    "server_has_gpus": "Your server has the GPUs that this needs{waits}; stop it",
    "waits_for_home": "{cause}{waits}; {cause:advice}",
    "waits_for_home_elsewhere": "{cause}, which cannot run this job{waits}; {cause:advice}",
    "wait_never_ends": "{cause:obstacle}, so --wait would never end; "
    "leave out --wait and stop the server, and the job starts by itself",
    "shell_never_starts": "{cause:obstacle}, so the shell would never start; "
    "switch that server to a profile without GPUs, or submit the work with `gpuspawner run` and stop it",
    # A look inside a job.
    "shell_is_plain": "An interactive job is one command on one node, and runs once; "
    "leave out each, nodes and retries, and give no notebook",
    "shell_not_retried": "An interactive job cannot be retried; run `gpuspawner shell` again",
    "exec_not_yours": "Only its owner can run a command in a job; read its log, or ask them",
    "exec_of_sweep": "A command runs in one job, and {job} is a sweep; name one of its runs, such as {run}",
    "exec_too_early": "The job {job} is still {state}; try again once it runs",
    "exec_job_ended": "The job {job} has ended ({cause}), and so has all that ran in it; "
    "see `gpuspawner jobs {id}`",
    "exec_requeued": "The job {job} was stopped, with all that ran in it, and waits for its next attempt; "
    "try again once it runs",
    "exec_job_too_old": "This job began before the hub could run commands in jobs; read its log instead",
    "exec_cut_off": "The connection to the job was lost, and that hangs up what you ran; try again",
    "exec_no_answer": "The job did not answer ({detail}); try again shortly",
    "exec_lacks_rights": "The hub may not run commands in jobs; "
    "ask your administrator to run `gpuspawner doctor`",
    "too_many_execs": "You have {most} commands open in your jobs, which is the most; end one first",
    "execs_full": "The hub has as many commands open in jobs as it allows; try again later",
    # No room just now.
    "gpus_in_use": f"{_EVERY}in use; {_LATER}",
    "gpus_out_of_service": f"{_EVERY}in use or out of service; {_LATER}",
    "too_few_free": "At most {free} {gpu:gpu}{free:s}{scope:scope} can be had on one node right now; "
    "ask for fewer, or try again later",
    "nodes_closed": f"{_EVERY}on a node that is {{state}}; {_LATER}",
    "nodes_full": "The nodes with an unused {gpu:gpu}{scope:scope} have too little {lacks:resource} left; "
    + _LATER,
    "pool_full": "Every GPU that the pool {pool} may have is in use; try again later",
    "pool_held": "The free GPUs of the pool {pool} are held for an earlier request; try again later",
    "pool_has_failed_gpu": "No node can be added to the pool {pool} while one with a failed GPU takes pods; "
    f"{ASK} to cordon that node",
    "pool_limit": "The pool {pool} has reached its limit; " + _CLOUD_LATER,
    "others_waiting": "Others are waiting for GPUs; try again later",
    "restored_go_first": "Those who waited before the hub restarted come first; try again later",
    "gpu_taken": "Another pod took the GPU first, so you are back at the front; wait a moment",
    "job_not_placed": "Its pod could not be placed, so it is back at the front; wait a moment",
    "no_room_near_gpus": "No node near a GPU has room; try again",
    "taking_back": "GPUs that others have borrowed, or have to give up, are being taken back for you; "
    "wait until they are free",
    "gpus_reserved": "The free GPUs are reserved for others, who have until {until:moment} to claim them; "
    + _LATER,
    "node_in_maintenance": "The free GPUs are on the node {node}, which is down for maintenance from "
    "{start:moment} until {end:moment}; run a job that ends before then, or try again later",
    "no_spare_gpus": "A preemptible job runs only on GPUs that nobody else wants, and there are none; "
    "wait, or submit it without --preemptible",
    # Bookings.
    "booking_clashes": _UNBOOKABLE + "; the next time that can be booked is {next:moment} ({next:iso})",
    "booking_too_large": _UNBOOKABLE + ", as the cluster has too few beside its guarantees and reservations; "
    "book fewer, or choose another time",
    "booking_blocked": _UNBOOKABLE + ", as work with no time limit was promised them; "
    "book fewer, or try again when it has ended",
    # No node would do.
    "no_gpus": f"This cluster has no working GPUs; start without one, or {_ADMIN}",
    "no_such_gpu": "This cluster has no {match:match}; " + _OTHER_PROFILE,
    "no_gpu_on_selected_nodes": "This cluster has no GPU on the nodes that {profile} may use; "
    + _OTHER_PROFILE,
    "nodes_tainted": "Every {gpu:gpu} is on a node reserved by the taint {taint}; choose another profile",
    "too_many_for_a_node": "No node{scope:scope} has {count} {gpu:gpu}s; ask for fewer",
    "nodes_too_small": "No {gpu:gpu} node{scope:scope} has as much {lacks:resource} as this needs; "
    "choose a smaller profile",
    "cloud_out_of_stock": "The cloud has no such GPU to give just now ({message}); " + _CLOUD_LATER,
    "image_needs_nvidia": "The image {image} is built for CUDA, which {vendor} GPUs do not run; "
    + _OTHER_IMAGE,
    "image_needs_driver": "The image {image} uses CUDA {cuda:version}, which needs driver {needs} or newer, "
    "but the {gpu} nodes have {has:version}; " + _OTHER_IMAGE,
    "image_needs_compute": "The image {image} needs compute capability {needs:version} or higher, "
    "but the {gpu} has {has:version}; " + _OTHER_IMAGE,
    "image_needs_arm_compute": "The image {image} has PyTorch for ARM, which needs compute capability 8.0 "
    "or higher, but the {gpu} has {has:version}; " + _OTHER_IMAGE,
    "image_needs_newer_cuda": "The image {image} uses CUDA {cuda:version}, "
    "but the {gpu} needs {needs:version} or newer; " + _OTHER_IMAGE,
    # The hub does not know enough.
    "reading_cluster": "The hub is still reading the cluster, so it cannot grant a GPU yet; "
    "try again shortly",
    "lost_cluster": "The hub has lost touch with the cluster, so it cannot grant a GPU; try again shortly",
    "cannot_list_pods": f"The hub may not list pods, so it cannot count GPUs; {_ADMIN}",
    "bad_policy": _BAD_POLICY,
    "budgets_unreadable": "The hub cannot check budgets just now, so it cannot grant a GPU; "
    "try again shortly",
    "restoring_queue": "The hub has just restarted and is putting everyone back in line; wait a moment",
    "cluster_unreachable": "The hub cannot reach the cluster; try again shortly",
    "home_unreadable": "The hub cannot reach the cluster to check your home; try again shortly",
    "profile_away": "No node offers the profile that you waited for just now; try again later",
    "reading_jobs": "The hub is still reading its jobs; try again shortly",
    "jobs_lack_rights": f"The hub lacks the rights that jobs need; {ASK} to grant them",
    # Jobs on several nodes.
    "too_few_nodes_free": "This needs {nodes} nodes with {count} {gpu:gpu}{count:s} free on each, and "
    "{free:have} that right now; ask for fewer, or try again later",
    "too_few_nodes": "This needs {nodes} running nodes with {count} {gpu:gpu}{count:s} each, and only "
    "{most:have} that, as no node is started for a job on several; "
    "ask for fewer nodes, or choose another profile",
    "too_few_nodes_near_volume": "{cause}, so this cannot have {nodes} nodes; "
    f"ask for fewer nodes, or {ASK} for storage that they can all reach",
    "home_on_one_node": "Your home can be mounted on only one node at a time, "
    "so a job cannot run on several; "
    f"ask for one node, or {ASK} for a ReadWriteMany home",
    "gang_needs_nodes": "The hub may not see the cluster's nodes, so it cannot run a job on several; "
    f"ask for one node, or {ASK} to grant that right",
    "gang_lacks_rights": "The hub may not make the Service and the NetworkPolicy "
    "that a job on several nodes needs; "
    f"ask for one node, or {ASK} to grant those rights",
    "gang_needs_gpus": "Only a job with GPUs can have several nodes; choose a profile that has some",
    "gang_of_notebook": "A notebook runs on one node; ask for one, or run a script with torchrun",
    # Homes and other volumes.
    "volume_elsewhere": "{claim:volume} is stored {place:place} {names:first_or}; "
    f"choose another profile, or {ASK} to move it",
    "home_attached": "Your {holder:holder} has your home attached to node {node}; {holder:release}",
    "home_serves_one_pod": "Your home can serve one pod at a time and your {holder:holder} has it; "
    "{holder:release}",
    "home_attaching": "Your {holder:holder} is starting with your home; {holder:release}",
    "node_avoided": f"A node has turned it away; {_ADMIN}",
    "no_gpu_near_volume": "{cause}, where there is no {gpu:gpu}; {cause:advice}",
    "home_changed": _HOME_CHANGED,
    "home_keeps_changing": _HOME_CHANGED,
    "home_being_deleted": f"Your home {{home}} is being deleted; {ASK} about it",
    "home_owner_in_doubt": "The home {home} was not made for this account, so it may be someone else's; "
    f"if it is yours, {ASK} to run `{{command}}`",
    "home_not_stamped": "The home {home} was adopted before your account existed, and the hub may not "
    f"stamp it; {ASK} to repeat `gpuspawner volumes adopt`",
    "anothers_home": "This {kind} would mount {claim}, which is another account's home; "
    f"{ASK} to check the hub's volume settings",
    "namesakes_home": "This {kind} would mount {claim}, which is another account's home; "
    f"{ASK} to remove it or, if it is yours, to run `{{command}}`",
    "no_such_home": "That home no longer exists; reload the list of homes",
    "gift_bad_path": "The files cannot appear at {value:quoted}; "
    "write a folder that is neither hidden nor the system's, such as from-ada or /data/ada",
    "gift_no_such_user": "The hub has no user called {value:quoted}; check the name, or add the user first",
    "gift_has_owner": "{home} is the home of {user}, who still has an account; "
    "if they have left, delete the account, which keeps the home, and give it then",
    "gift_not_a_home": "{home} is nobody's home; to share it, add it to the policy's mounts",
    "gift_being_deleted": "{home} is already being deleted; restore it from a backup to give it",
    "gift_adopted": "{home} is adopted for {user}, and will be their home; give another",
    "gift_already_given": "{home} is already given to {user}; take it back first",
    "gift_not_given": "{home} is not given to anyone; there is nothing to take back",
    "gift_path_taken": "The files of {user}, or another gift to them, are in the way of {value:quoted}; "
    "choose another folder",
    "gift_changed": "{home} changed meanwhile; look at it again",
    "gift_needs_patch": "The hub may not change claims, so it cannot record a gift; "
    "grant it patch on persistentvolumeclaims",
    "gift_needs_one_namespace": "Each user has their own namespace, where no other user's claim can be "
    "mounted; copy the files instead",
    "folder_unknown": f"The hub cannot check which folder is yours; {_ADMIN}",
    "shared_folder_missing": f"The shared folder {{claim}} does not exist; {ASK} to create it",
    # The queue.
    "queue_full": "{cause}, and the queue is full; try again later",
    "waited_too_long": "No GPU came free in {longest:duration}, the longest wait allowed; "
    "try again, or choose less",
    "left_queue": "Your request for GPUs ended, because you left the line; start again when you need them",
    "removed_from_queue": "Your request for GPUs ended, because an administrator took it out of line"
    "{note:note}; start again when you need them",
    "reservation_ended": "Your reservation ended before a GPU came free; start again if you still need one",
    "dependency_failed": "It was to run after {job}, which {how}; retry that, and then this",
    "dependency_lost": "It was to run after {job}, which the hub no longer knows; submit it again",
    "too_many_jobs": "You have {most} jobs waiting, the most allowed; let some run first",
    "job_queue_full": "The hub has as many jobs waiting as it allows; try again later",
    # The pod.
    "quota_in_use": f"{_QUOTA}{ASK} to raise it",
    "quota_too_small": f"{_QUOTA}{ASK} to raise it",
    "create_rejected": "The cluster would not create your {what} ({message}); " + _ADMIN,
    "cloud_quota": "The cloud's quota for this GPU is used up ({message}); " + _ADMIN,
    "cloud_error": "No node can be started for this {kind} ({message}); " + _ADMIN,
    "node_never_joined": f"{_NO_NODE}no new node joined; {ASK} to run `gpuspawner doctor`",
    "node_never_offered_gpu": f"{_NO_NODE}the new node never offered its GPU; "
    f"{ASK} to run `gpuspawner doctor`",
    "image_pull_failed": "The image {image} could not be downloaded ({message}); try again later, or "
    + _ADMIN,
    "image_unavailable": "The image {image} could not be downloaded ({message}); " + _OTHER_IMAGE,
    "node_rejected": "The node turned your {kind} away ({error}: {message}); try again, or " + _ADMIN,
    "exited_at_start": "Your {kind} exited as soon as it started ({message}); " + f"{ASK} for its log",
    "start_failed": "Your {kind} could not be started ({error}: {message}); " + _ADMIN,
    "never_scheduled": "No node had room for your {kind} in time ({message}); try again later, or " + _ADMIN,
    "no_scheduler": f"No scheduler has looked at its pod; {_ADMIN}",
    "several_gpu_kinds": "This {kind} asks for several kinds of GPU at once ({resources:and}), "
    f"which cannot be granted; {ASK} to correct the profile",
    "gpus_uncountable": "The hub cannot count GPUs in the namespace {namespace}; "
    f"{ASK} to let it list and watch the pods of all namespaces",
    "claim_missing": "This {kind} has a claim on devices, but {what} does not exist; " + _ADMIN,
    "claim_unreadable": "The hub may not read {what}, so it cannot count this {kind}'s GPUs; "
    f"{ASK} to upgrade the gpuspawner chart",
    "hooks_removed_gpus": "The hub's own settings leave this {kind} {left:cards} of the {asked} that you "
    f"asked for; {ASK} to check its hooks",
    "pod_name_taken": "Another server already has the pod name {name}; use a different server name, or "
    + _ADMIN,
    "pod_removed": "Your {kind}'s pod was removed while it was starting; try again",
    "pod_start_timeout": "Its pod did not start within {waited:duration}; " + _ADMIN,
    "hub_error": f"The hub failed while starting it; {ASK} to read the hub's log",
}
