"""Serves an agent's metrics over HTTP, or them and its report over TLS to the workspace alone."""

import logging
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from flowerbed.exposition import MetricsHandler, MetricsServer
from flowerbed.protocol import agent_report
from flowerbed.protocol.names import SCRAPER_NAME
from flowerbed_client.settings import Credentials, MetricsSettings

MOST_CONNECTIONS = 16
_HANDSHAKE_SECONDS = 10
_IDLE_SECONDS = 90  # above the usual scrape intervals, so that one handshake serves them all

_log = logging.getLogger(__name__)


class Endpoint(MetricsServer):
    """Gives each connection a thread, handshake included, so that none can hold up another."""

    allow_reuse_address = True
    request_queue_size = 64

    def __init__(
        self,
        settings: MetricsSettings,
        credentials: Credentials,
        render: Callable[[], bytes],
        report: Callable[[str, bool], agent_report.AgentReport] | None = None,
    ) -> None:
        self.render = render
        self.report = report if settings.tls else None
        self._tls = _tls_context(credentials) if settings.tls else None
        self._lock = threading.Lock()
        self._admitted: dict[socket.socket, bool] = {}  # oldest first
        self.address_family = socket.AF_INET6 if ":" in settings.address else socket.AF_INET
        super().__init__((settings.address, settings.port), _Handler)
        self.start()

    @property
    def port(self) -> int:
        return self.server_address[1]

    def close(self) -> None:
        super().close()
        with self._lock:
            for connection in self._admitted:
                _hang_up(connection)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._lock:
            # Making room, where refusing would let idle strangers lock the scraper out.
            if len(self._admitted) >= MOST_CONNECTIONS:
                oldest = min(self._admitted, key=self._admitted.__getitem__)
                del self._admitted[oldest]
                _hang_up(oldest)
            self._admitted[connection] = False
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):  # a failed handshake, or a peer that went away
            if self._tls:
                request.settimeout(_HANDSHAKE_SECONDS)
                request.do_handshake()
                # The authority signs the boards' certificates too.
                if request.getpeercert()["subject"].count((("commonName", SCRAPER_NAME),)) != 1:
                    return
            with self._lock:
                if request in self._admitted:
                    self._admitted[request] = True
            super().finish_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._admitted.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.exception("Could not serve metrics")


class _Handler(MetricsHandler):
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True
    server: Endpoint

    def do_GET(self) -> None:  # noqa: N802
        path, _, query = self.path.partition("?")
        if path != agent_report.PATH or self.server.report is None:
            super().do_GET()
            return
        asked = dict(parse_qsl(query))
        body = self.server.report(asked.get("after", ""), "ledger" in asked).model_dump_json()
        self.send_body(body.encode(), "application/json")


def _tls_context(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(credentials.authority)
    context.load_cert_chain(credentials.certificate, credentials.key)
    return context


def _hang_up(connection: socket.socket) -> None:
    """Wake the connection's thread. SSLSocket.shutdown would drop its TLS state under it."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
