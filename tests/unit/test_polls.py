"""Which requests leave their token's last use alone."""

from types import SimpleNamespace

import pytest
from jupyterhub import orm
from tornado.httputil import HTTPHeaders, HTTPServerRequest, RequestStartLine

from gpuspawner.hub.compat import PolledHandler


@pytest.mark.parametrize(
    ("method", "query", "headers", "is_noted"),
    [
        ("GET", "live=1", {}, False),
        ("GET", "", {}, True),
        ("POST", "live=1", {}, True),
        ("DELETE", "live=1", {}, True),
        ("GET", "live=1", {"Upgrade": "websocket"}, True),  # a command in a job
    ],
)
def test_only_a_poll_that_reads_goes_unnoted(method, query, headers, is_noted):
    handler, token = object.__new__(PolledHandler), orm.APIToken()
    handler.application = SimpleNamespace(settings={})
    line = RequestStartLine(method, f"/?{query}", "HTTP/1.0")
    handler.request = HTTPServerRequest(start_line=line, headers=HTTPHeaders(headers))
    handler._record_activity(token)
    assert bool(token.last_activity) == is_noted
