"""The service's certificate, and the names by which the lab may therefore be called."""

import datetime
import ipaddress
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from flowerbed.errors import InputError
from flowerbed.files import write_atomically
from flowerbed_server.fleet.identity.signing import key_pem, new_key
from flowerbed_server.web.guard import LOOPBACK_NAMES
from flowerbed_server.web.lab import Lab

VALID_DAYS = 820  # Apple's systems refuse a server's certificate that lasts over 825
RENEW_DAYS = 30


@dataclass(frozen=True)
class Certificate:
    file: Path
    key: Path
    names: tuple[str, ...]
    fingerprint: str
    expires: datetime.datetime

    @property
    def description(self) -> str:
        return f"Its certificate is {self.file}, SHA-256 {self.fingerprint}"

    @classmethod
    def read(cls, file: Path, key: Path) -> Self:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, key, password="")
            found = x509.load_pem_x509_certificate(file.read_bytes())
            names = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (OSError, ValueError, x509.ExtensionNotFound):
            raise InputError(
                f"{file} and {key} are not a certificate with host names and its key. Give both "
                "as PEM files, the key without a password."
            ) from None
        texts = tuple(str(name.value).lower() for name in names)
        fingerprint = found.fingerprint(hashes.SHA256()).hex(":").upper()
        return cls(file, key, texts, fingerprint, found.not_valid_after_utc)


def own_certificate(lab: Lab, names: Sequence[str]) -> Certificate:
    """People pin it, so it is made again only if it lacks one of `names`, or is about to expire."""
    file, key_file = lab.state / "certificate.pem", lab.state / "certificate.key"
    names, now = [name.lower() for name in names], datetime.datetime.now(datetime.UTC)
    if file.exists():
        kept = Certificate.read(file, key_file)
        if set(names) <= set(kept.names) and (kept.expires - now).days > RENEW_DAYS:
            return kept
    every = dict.fromkeys([*names, *_own_names(), *LOOPBACK_NAMES])
    key = new_key()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Flowerbed lab")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=VALID_DAYS))
        .add_extension(x509.SubjectAlternativeName(map(_general_name, every)), critical=False)
        # No authority, so whoever trusts it trusts it for these names alone.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    file.unlink(missing_ok=True)  # so that a crash leaves no certificate with another's key
    write_atomically(key_file, key_pem(key), mode=0o600)
    write_atomically(file, certificate.public_bytes(serialization.Encoding.PEM))
    return Certificate.read(file, key_file)


def _own_names() -> list[str]:
    host = socket.gethostname().lower()
    addresses = [each for many in psutil.net_if_addrs().values() for each in many]
    names = [host, f"{host.partition('.')[0]}.local"] if host.isascii() else []
    return names + [each.address for each in addresses if each.family == socket.AF_INET]


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
