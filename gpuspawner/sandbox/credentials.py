"""Certificates and kubeconfigs. They are made afresh for each run."""

import base64
import ipaddress
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .ports import LOOPBACK

LIFETIME = timedelta(days=365)


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, and that is never seen half written."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    draft.replace(path)


class Credentials:
    """One authority, and one certificate that the control plane both serves and logs in with."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.authority = folder / "authority.crt"
        self.certificate = folder / "admin.crt"
        self.key = folder / "admin.key"
        self.token_key = folder / "tokens.key"

        signer, key, token_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "gpuspawner sandbox")])
        admin = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATION_NAME, "system:masters"),
                x509.NameAttribute(NameOID.COMMON_NAME, "admin"),
            ]
        )
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        both_ends = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
        drafts = {
            self.authority: _draft(issuer, signer)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True),
            self.certificate: _draft(admin, key)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
            .add_extension(both_ends, critical=False)
            .add_extension(address, critical=False),
        }
        for path, draft in drafts.items():
            signed = draft.issuer_name(issuer).sign(signer, hashes.SHA256())
            write_private(path, signed.public_bytes(serialization.Encoding.PEM).decode())
        _write_key(self.key, key)
        _write_key(self.token_key, token_key)

    def write_kubeconfig(self, path: Path, server: str, namespace: str, token: str | None = None) -> None:
        """A kubeconfig that logs in with `token`, or as the cluster's admin without one."""
        admin = {"client-certificate-data": _embed(self.certificate), "client-key-data": _embed(self.key)}
        cluster = {"server": server, "certificate-authority-data": _embed(self.authority)}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token} if token else admin}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        write_private(path, json.dumps(config, indent=2))


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    write_private(
        path, key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption()).decode()
    )


def _embed(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
