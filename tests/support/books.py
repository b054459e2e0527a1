"""A hub's record of bookings, as the cluster has it and a restarted hub would find it."""

from gpuspawner.hub.delivery.manifests import hub_label
from gpuspawner.kube.books import books_of

from .cluster import plain_items

SERIES = books_of(hub_label("jupyterhub"))


def secrets(hub):
    found = plain_items(hub.core.list_namespaced_secret, hub.namespace)
    return [one for one in found if one["type"] == "gpuspawner/bookings"]


def stored_books(hub):
    return SERIES.read(SERIES.newest(secrets(hub)))
