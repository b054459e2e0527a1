"""Mount the homes that a pod's owner was given, beside their own."""

from ...kube.api import NETWORK_ERRORS, ApiError
from ...messages.homes import gift_left_out
from ...model.cluster.objects import Claim
from ...model.homes.gifts import Gift, former_user, is_path_free, mount_path
from ...model.homes.mounts import HOME, add_mounts, is_within, storage_variables
from ...model.homes.records import FOLDER
from ...model.policy.schema import Mount
from ...model.scheduling import Json
from ...scheduler.pods.extra_volumes import bring_along
from .builder import PodBuilder


async def confirmed_gifts(builder: PodBuilder) -> list[tuple[Claim, Gift]]:
    """One that cannot be read afresh may have been taken back, and is left out."""
    gifts, owner, found = builder.homes.gifts, builder.request.person.owner, []
    for seen, _ in gifts.given_to(owner):
        try:
            home = await gifts.current(seen)
        except (ApiError, ValueError, *NETWORK_ERRORS) as error:
            builder.spawner.log.warning("Cannot read the given home %s: %r", seen.name, error)
            continue
        if home and not home.deleting and (gift := Gift.of(home)) and gift.is_for(owner):
            found.append((home, gift))
    return found


def add_gifts(builder: PodBuilder, spec: Json, gifts: list[tuple[Claim, Gift]]) -> list[str]:
    """Comes after the pod is placed. Returns a note for each gift that it has to go without."""
    notes = []
    for home, gift in gifts:
        if why := _add(builder, spec, home, gift):
            notes.append(gift_left_out(former_user(home), gift.shown_path, why))
            builder.spawner.log.warning("To %s: %s", builder.spawner.full_name, notes[-1])
    return notes


def _add(builder: PodBuilder, spec: Json, home: Claim, gift: Gift) -> str | None:
    """Why it is left out, if it is."""
    homes, request, assignment = builder.homes, builder.request, builder.assignment
    own_path = storage_variables(spec, builder.home.name if builder.home else None).get(HOME)
    own_path = own_path or homes.folder_path or builder.spawner.home_mount_path
    path = mount_path(gift, own_path)
    if not is_path_free(
        path, own_path, (m["mountPath"] for m in spec["containers"][0].get("volumeMounts", ()))
    ):
        return "path"
    own = homes.gauged(builder.home)
    if own and homes.gauges.is_in_the_way(own, own_path, path):
        return "own_files"
    # A container does not start if its runtime cannot make the folder to mount on.
    if is_within(path, own_path) and own and (found := homes.gauges.of(own)) and found.is_full:
        return "full"
    if home.name.startswith(FOLDER):
        return None if homes.mount_folder(spec, home.name, path) else "no_folders"
    key, now = (builder.spawner.namespace, home.name), builder.admission.allocator.granted()
    if why := bring_along(spec, home, homes.gifts.held_on(key, request.pod), request, assignment, now):
        return why
    homes.gifts.expect(key, request.pod, assignment.node, builder.driver)
    add_mounts(spec, [Mount.model_construct(path=path, claim=home.name)], frozenset())
    return None
