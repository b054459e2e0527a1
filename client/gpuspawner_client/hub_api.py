"""Call the hub's API with what it puts in the environment of a notebook."""

import json
import os
import ssl
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, Request, build_opener


class HubError(Exception):
    """The message is fit to show. `details` is the whole of the hub's answer, if it gave one."""

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class Unreachable(HubError):
    """The hub is down, or not ready."""


class Slow(Unreachable):
    """The request was sent, and not answered in time."""


class HubApi:
    """It uses only the standard library, since the hub delivers all that the client imports."""

    def __init__(self) -> None:
        self.url = os.environ.get("JUPYTERHUB_API_URL", "").strip().rstrip("/")
        self.token = os.environ.get("JUPYTERHUB_API_TOKEN", "").strip()
        if not (self.url.startswith(("http://", "https://")) and self.token):
            raise HubError(
                "This needs JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN, as every notebook has; elsewhere, "
                "set them to https://your.hub/hub/api and a token from the hub's Token page."
            )
        self.tls: ssl.SSLContext | None = None
        if certificate := os.environ.get("JUPYTERHUB_SSL_CERTFILE"):  # the hub's internal_ssl
            self.tls = ssl.create_default_context(cafile=os.environ.get("JUPYTERHUB_SSL_CLIENT_CA"))
            self.tls.load_cert_chain(certificate, os.environ.get("JUPYTERHUB_SSL_KEYFILE"))
        self._opener = build_opener(*[HTTPSHandler(context=self.tls)] if self.tls else [])

    def content(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        timeout: float = 30,
        body: Any = None,
    ) -> bytes:
        request = Request(f"{self.url}/{path}" + (f"?{urlencode(query)}" if query else ""), method=method)
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with self._opener.open(request, timeout=timeout) as response:
                return bytes(response.read())
        except HTTPError as error:
            raise refusal(error, path) from None
        except TimeoutError:
            raise Slow("The hub did not answer in time; try again shortly.") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", type(error).__name__)
            raise Unreachable(f"Cannot reach the hub at {self.url} ({cause}); try again shortly.") from None

    def text(self, method: str, path: str, query: dict[str, str] | None = None, **options: Any) -> str:
        return self.content(method, path, query, **options).decode()

    def json(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Any = None,
        timeout: float = 30,
    ) -> Any:
        try:
            return json.loads(self.text(method, path, query, body=body, timeout=timeout))
        except ValueError:
            raise HubError(f"{self.url} is not a hub's API; it should end in /hub/api.") from None


def refusal(error: HTTPError, path: str) -> HubError:
    details = _details(error)
    kind = Unreachable if error.code >= 502 else HubError
    return kind(_explained(error, details.get("message"), path), details)


def _details(error: HTTPError) -> dict[str, Any]:
    try:
        return dict(json.loads(error.read()))
    except (ValueError, TypeError):
        return {}


def _explained(error: HTTPError, message: object, path: str) -> str:
    if error.code == 404 and path.startswith("gpu/") and message in (None, "Not Found"):
        return "No GPU API is there; check JUPYTERHUB_API_URL, and that the hub has gpuspawner.configure(c)."
    return str(message or f"The hub answered {error.code} {error.reason}.")
