"""Runs the service: the web server, and beside it the scheduler and the notices."""

import ipaddress
import logging
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.files import locked, write_atomically
from flowerbed_server.fleet.network.addresses import with_port
from flowerbed_server.web import notices, users
from flowerbed_server.web.alerts import AlertWatch
from flowerbed_server.web.app import create_app
from flowerbed_server.web.guard import LOOPBACK_NAMES
from flowerbed_server.web.lab import OWNER, Lab
from flowerbed_server.web.queue.scheduler import Scheduler
from flowerbed_server.web.tls import Certificate, own_certificate

SCHEDULE_SECONDS = 0.5
SEND_SECONDS = 2.0
POLL_SECONDS = 5.0
ALERT_SECONDS = 15.0
SHUTDOWN_SECONDS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    names: tuple[str, ...] = ()
    certificate: Path | None = None
    key: Path | None = None

    def secured(self, lab: Lab) -> Certificate | None:
        """Return the certificate to serve with. Only loopback goes without one."""
        if bool(self.certificate) != bool(self.key):
            raise InputError("Give --certificate and --key together.")
        for name in (self.host, *self.names):
            if not (_address(name) or re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}", name)):
                raise InputError(f"{name[:80]!r} is not a host's name. Give one without a port.")
        if self.certificate and self.key:
            return Certificate.read(self.certificate.expanduser(), self.key.expanduser())
        address = _address(self.host)
        if self.host == "localhost" or (address and address.is_loopback):
            return None
        return own_certificate(lab, self.called)

    @property
    def called(self) -> tuple[str, ...]:
        """The names that were given for it."""
        address = _address(self.host)
        return self.names if address and address.is_unspecified else (*self.names, self.host)

    def publish(self, lab: Lab, certificate: Certificate | None, port: int) -> str:
        """Record its address, for the links that log people in."""
        certified = [n for n in certificate.names if "*" not in n] if certificate else []
        name = next(iter([*self.names, *(certified if self.key else ()), *self.called, *certified]))
        url = f"{'https' if certificate else 'http'}://{with_port(name, port)}"
        write_atomically(lab.state / "address", url.encode())
        return url


def serve(lab: Lab, endpoint: Endpoint, say: Callable[[str], None], *, link: bool = True) -> None:
    """Serve until interrupted. Running jobs go on, and the next service takes them over."""
    lab.prepare()
    busy = FlowerbedError(
        f"The lab in {lab.root} is already being served. Log in with 'flowerbed users link'."
    )
    with ExitStack() as stack:
        stack.enter_context(locked(lab.state / "service.lock", busy=busy))
        certificate = endpoint.secured(lab)
        listener = stack.enter_context(_listen(endpoint))
        url = endpoint.publish(lab, certificate, listener.getsockname()[1])
        hosts = [*LOOPBACK_NAMES, *endpoint.called, *(certificate.names if certificate else ())]
        server = _web_server(app := create_app(lab, hosts=hosts), certificate)
        scheduler = stack.enter_context(closing(Scheduler(lab, app.state.boards)))
        stack.enter_context(_repeating(scheduler.turn, SCHEDULE_SECONDS))
        stack.enter_context(_repeating(lambda: notices.send_due(lab), SEND_SECONDS))
        stack.enter_context(_repeating(app.state.boards.poll, POLL_SECONDS))
        stack.enter_context(_repeating(AlertWatch(lab, app.state.boards).look, ALERT_SECONDS))
        stack.enter_context(lab.marked_served())
        say(f"Serving the lab in {lab.root} at {url}")
        if certificate:
            say(certificate.description)
        if link:
            say(f"Log in, once, with: {users.login_link(lab, OWNER)}")
        with suppress(KeyboardInterrupt):
            server.run([listener])
        say("The service has stopped. Running jobs go on; queued ones wait for its next start.")


@contextmanager
def viewing(runs: Path) -> Iterator[Callable[[], str]]:
    """Show a folder of runs on loopback, in a lab that lasts as long. Yield a maker of links."""
    with TemporaryDirectory(prefix="flowerbed-") as scratch:
        lab, endpoint = Lab(Path(scratch, runs.name)), Endpoint("127.0.0.1", 0)
        lab.root.mkdir()
        lab.runs.symlink_to(runs)
        server = _web_server(create_app(lab), None)
        users.add_user(lab, guest := users.User(name="guest", role="viewer"))
        with _listen(endpoint) as listener:
            endpoint.publish(lab, None, listener.getsockname()[1])
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield lambda: users.login_link(lab, guest.name)
            finally:
                server.should_exit = True
                thread.join(2 * SHUTDOWN_SECONDS)


def _web_server(app: FastAPI, certificate: Certificate | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate.file if certificate else None,
        ssl_keyfile=certificate.key if certificate else None,
        log_config=None,  # its own would close every log handler in the process
        log_level="warning",
        access_log=False,  # a link's address is a secret
        proxy_headers=False,
        server_header=False,
        ws="none",
        limit_concurrency=1000,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def _listen(endpoint: Endpoint) -> socket.socket:
    is_v6 = ":" in endpoint.host
    try:
        listener = socket.create_server(
            (endpoint.host, endpoint.port),
            family=socket.AF_INET6 if is_v6 else socket.AF_INET,
            dualstack_ipv6=is_v6 and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        raise FlowerbedError(
            f"Cannot listen on {with_port(endpoint.host, endpoint.port)}: "
            f"{str(error.strerror).partition(' (')[0]}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        told = None
        while not done.is_set():
            try:
                action()
                told = None
            except Exception as error:  # a full disk, say, which must not end the service
                if repr(error) != told:
                    log.warning("%s", error, exc_info=not isinstance(error, FlowerbedError))
                told = repr(error)
            done.wait(seconds)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(2)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
