"""Reach a cluster as kubectl would."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import urllib3
import yaml
from kubernetes import client, config

from ..model.cluster.decoding import decode
from ..model.scheduling import Json

_TIMEOUT = (5, 60)


@contextmanager
def cluster() -> Iterator[tuple[Any, str]]:
    """The core API and the current namespace. Failures inside become one-line errors."""
    settings = client.Configuration()
    try:
        try:
            config.load_kube_config(client_configuration=settings)
            namespace = config.list_kube_config_contexts()[1]["context"].get("namespace")
        except config.ConfigException as error:
            try:
                config.load_incluster_config(client_configuration=settings)
            except config.ConfigException:
                raise error from None
            with open("/var/run/secrets/kubernetes.io/serviceaccount/namespace") as file:
                namespace = file.read().strip()
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        raise click.ClickException(
            f"No cluster is configured ({error}); set KUBECONFIG as for kubectl."
        ) from None
    settings.retries = False
    try:
        yield client.CoreV1Api(client.ApiClient(settings)), namespace or "default"
    except client.ApiException as error:
        raise click.ClickException(f"The cluster said no: {message_of(error)}") from None
    except urllib3.exceptions.HTTPError as error:
        raise click.ClickException(f"Cannot reach {settings.host} ({error}); check KUBECONFIG.") from None


def message_of(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return str(error.reason)


def call(method: Callable[..., Any], *args: Any, **options: Any) -> Json:
    """One request's reply, as JSON. Raises ApiException."""
    response = method(*args, **options, _preload_content=False, _request_timeout=_TIMEOUT)
    if response.status >= 400:
        error = client.ApiException(status=response.status, reason=response.reason)
        error.body = response.data
        raise error
    return dict(decode(response.data))


def listed(method: Callable[..., Any], *args: str) -> Iterator[Json]:
    """Every object, as JSON, a page at a time."""
    token = None
    while True:
        page = call(method, *args, limit=500, _continue=token)
        kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
        yield from (kind | item for item in page.get("items") or ())
        if not (token := page["metadata"].get("continue")):
            return
