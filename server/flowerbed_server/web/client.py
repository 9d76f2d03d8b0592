"""Calls a lab's API for a command: over the network, or in this process for the lab's owner."""

import asyncio
import ipaddress
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx

from flowerbed.errors import FlowerbedError, InputError
from flowerbed_server.web.guard import API
from flowerbed_server.web.lab import OWNER, Lab
from flowerbed_server.web.users import find_user
from flowerbed_server.wording import printable

ANSWER_SECONDS = 60.0


@dataclass(frozen=True)
class Client:
    url: str
    transport: httpx.AsyncBaseTransport
    token: str | None = None

    @classmethod
    def on_this_computer(cls, lab: Lab) -> Self:
        """Whoever may write the lab's database is its owner, so no service need be running."""
        from flowerbed_server.web.app import create_app

        app = create_app(lab, acting_as=find_user(lab, OWNER))
        return cls("http://localhost", httpx.ASGITransport(app))

    @classmethod
    def remote(cls, address: str, token: str, certificate: Path | None) -> Self:
        try:
            url = httpx.URL(address if "://" in address else f"https://{address}")
        except httpx.InvalidURL:
            url = httpx.URL()
        if not url.host or not (url.scheme == "https" or _is_loopback(url)):
            raise InputError(
                "Give the lab's address as https://HOST:PORT. Only this computer's own may be "
                "http://, since your token would cross the network unencrypted."
            )
        if not (token.isascii() and token.isprintable() and token):
            raise InputError(
                "Put your token in FLOWERBED_TOKEN. The lab's admin makes one for you."
            )
        try:
            trust = ssl.create_default_context(cafile=certificate and certificate.expanduser())
        except OSError:
            raise InputError(f"{certificate} is not a PEM certificate. Check the path.") from None
        origin = f"{url.scheme}://{url.netloc.decode()}"
        return cls(origin, httpx.AsyncHTTPTransport(verify=trust), token)

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, Any] | None = None,
        seconds: float = ANSWER_SECONDS,
    ) -> Any:
        try:
            response = asyncio.run(self._send(method, path, body, query, seconds))
        except httpx.HTTPError as error:
            raise FlowerbedError(self._unreachable(error)) from None
        is_json = response.headers.get("content-type") == "application/json"
        if response.is_success:
            return response.json() if is_json and response.content else response.text
        detail = response.json().get("detail") if is_json else None
        text = str(
            detail or f"{self.url} answered {response.status_code}. Is it the lab's address?"
        )
        kind = InputError if response.is_client_error else FlowerbedError
        raise kind("\n".join(printable(line, 5000) for line in text.splitlines()))

    async def _send(
        self, method: str, path: str, body: object, query: dict[str, Any] | None, seconds: float
    ) -> httpx.Response:
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        timeout = httpx.Timeout(seconds, connect=15)
        async with httpx.AsyncClient(transport=self.transport, timeout=timeout) as client:
            url = f"{self.url}{API}{path}"
            return await client.request(method, url, json=body, params=query, headers=headers)

    def _unreachable(self, error: httpx.HTTPError) -> str:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"The certificate of {self.url} is not trusted ({cause.verify_message}). Get "
                "certificate.pem from the lab's owner, and name it in FLOWERBED_LAB_CERTIFICATE."
            )
        return (
            f"No answer from {self.url}: {str(error).rstrip('.') or type(error).__name__}. Check "
            "the address, and that 'flowerbed serve' runs there. If you were submitting, see "
            "'flowerbed queue' before you submit again."
        )


def _is_loopback(url: httpx.URL) -> bool:
    with suppress(ValueError):
        return url.scheme == "http" and (
            url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback
        )
    return False
