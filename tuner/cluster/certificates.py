"""Certificates for a cluster's mutual TLS."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tuner.cluster.transport import AUTHORITY, CERTIFICATE, KEY, ClusterError, import_extra

_LIFETIME = timedelta(days=3650)


def make_certificates(folder: Path) -> None:
    """A new authority, and one certificate from it for all members. The authority's key is thrown away."""
    if taken := [name for name in (AUTHORITY, CERTIFICATE, KEY) if (folder / name).exists()]:
        raise ClusterError(f"{folder / taken[0]} exists already; choose an empty folder")
    curves = import_extra("cryptography.hazmat.primitives.asymmetric.ec")
    formats = import_extra("cryptography.hazmat.primitives.serialization")
    authority_key, key = (curves.generate_private_key(curves.SECP256R1()) for _ in range(2))
    contents = {
        AUTHORITY: _certificate(authority_key, authority_key).public_bytes(formats.Encoding.PEM),
        CERTIFICATE: _certificate(key, authority_key).public_bytes(formats.Encoding.PEM),
        KEY: key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            mode = 0o600 if name == KEY else 0o644
            with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise ClusterError(f"cannot write certificates: {error}") from None


def _certificate(key: Any, authority_key: Any) -> Any:
    x509, hashes = import_extra("cryptography.x509"), import_extra("cryptography.hazmat.primitives.hashes")
    is_authority, now = key is authority_key, datetime.now(UTC)
    issuer, member = (x509.Name.from_rfc4514_string(f"CN=Tilewright {role}") for role in ("authority", "cluster"))
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, is_authority, False, False)  # sign, and issue
    return (
        x509.CertificateBuilder()
        .subject_name(issuer if is_authority else member)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
