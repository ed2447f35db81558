"""A `Stream` over TCP, which opens only once the peer has proved that it holds the key."""

from collections.abc import Callable
from typing import Any

from OpenSSL import SSL
from twisted.internet.interfaces import IHandshakeListener
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from zope.interface import implementer

from metricsunits.cluster.transports.keys import Key
from metricsunits.cluster.transports.reactor import Network
from metricsunits.cluster.transports.stream import Factory, Stream
from metricsunits.errors import UsageError

HANDSHAKE_SECONDS = 10.0
ANOTHER_KEY = "it holds another key"
NOT_TLS = "it holds no key, or does not speak our protocol"


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise UsageError(f"expected HOST:PORT, such as 127.0.0.1:7070 or [::1]:7070, not {text!r}")
    return host.removeprefix("[").removesuffix("]"), int(port)


@implementer(IHandshakeListener)
class SecureStream(Stream):
    def connectionMade(self) -> None:
        # Twisted calls this before the handshake, so the peer is still anyone.
        self.transport.setTcpNoDelay(True)
        self._set_timer(HANDSHAKE_SECONDS, lambda: self.hang_up("it stayed silent"))

    def handshakeCompleted(self) -> None:
        if self.reason is None:
            self.open()


def refusal_in(error: object) -> str | None:
    """Why TLS refused the peer, or None if the connection only broke."""
    text = str(error).lower()
    if (
        not isinstance(error, SSL.Error)
        or isinstance(error, SSL.SysCallError | SSL.ZeroReturnError)
        or "eof" in text
    ):
        return None
    other_key = ("verify failed", "unknown ca", "bad certificate", "decrypt error")
    return ANOTHER_KEY if any(words in text for words in other_key) else NOT_TLS


def secure_factory(
    network: Network, key: Key, build: Callable[[Any], SecureStream], *, client: bool
) -> TLSMemoryBIOFactory:
    # Without a clock of its own, TLS would install the global reactor and wait on that.
    factory = TLSMemoryBIOFactory(key, client, Factory(build), clock=network.reactor)
    # We write whole frames, so the buffering variant only adds delay.
    factory.protocol = TLSMemoryBIOProtocol
    factory.noisy = False
    return factory
