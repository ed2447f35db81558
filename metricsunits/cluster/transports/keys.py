"""The key file: one self-signed certificate that is each side's identity and the only one that it trusts."""

import datetime
import os
import secrets
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from OpenSSL import SSL
from twisted.internet.interfaces import IOpenSSLContextFactory
from zope.interface import implementer

from metricsunits.errors import UsageError

_MAX_KEY_BYTES = 1 << 16


def write_key(path: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"metricsunits {secrets.token_hex(8)}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # Valid whatever a host's clock says.
        .not_valid_before(datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC))
        .not_valid_after(datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secret + certificate.public_bytes(pem))
    except FileExistsError:
        raise UsageError(f"{path} exists already, and replacing a key would lock out its holders") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


@implementer(IOpenSSLContextFactory)
class Key:
    """A loaded key file, as the context factory that Twisted's TLS takes. Both sides must present the key."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            with path.open("rb") as file:
                mode, pem = os.fstat(file.fileno()).st_mode, file.read(_MAX_KEY_BYTES)
        except OSError as error:
            raise UsageError(f"cannot read the key {path}: {error.strerror}") from error
        self._context = SSL.Context(SSL.TLS_METHOD)
        try:
            secret: Any = serialization.load_pem_private_key(pem, None)
            self._context.use_certificate(x509.load_pem_x509_certificate(pem))
            self._context.use_privatekey(secret)
            self._context.load_verify_locations(os.fsencode(path))
        except (ValueError, TypeError, SSL.Error):
            raise UsageError(f"{path} is not a key made by `metricsunits keygen`") from None
        if mode & 0o077:
            raise UsageError(
                f"other users have access to the key {path}, which lets them run code: chmod 600 it"
            )
        self._context.set_min_proto_version(SSL.TLS1_3_VERSION)
        self._context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT)
        self._context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
        self._context.set_options(SSL.OP_NO_TICKET)

    def getContext(self) -> SSL.Context:
        return self._context
