"""A `Wire` over TCP, which opens only once the peer has proved that it holds the key."""

from collections.abc import Callable
from typing import Any

from OpenSSL import SSL
from twisted.internet import protocol
from twisted.internet.interfaces import IHandshakeListener
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from twisted.python.failure import Failure
from zope.interface import implementer

from metricsunits.cluster.transports.keys import Key
from metricsunits.cluster.transports.reactor import Pump
from metricsunits.cluster.transports.stream import Factory, Wire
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
class SecureWire(Wire):
    def connectionMade(self) -> None:
        # Twisted calls this before the handshake, so the peer is still anyone.
        self.transport.setTcpNoDelay(True)
        self._set_timer(HANDSHAKE_SECONDS, lambda: self.hang_up("it stayed silent"))

    def handshakeCompleted(self) -> None:
        if self._reason is None:
            self.open()

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        super().connectionLost(reason)
        if not self.opened:
            self.unverified(_refusal(reason.value))

    def unverified(self, refusal: str | None) -> None:
        """The connection ended before it opened: with a reason if TLS refused, and with None if it only broke."""


def _refusal(error: object) -> str | None:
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
    pump: Pump, key: Key, build: Callable[[Any], SecureWire], *, client: bool
) -> TLSMemoryBIOFactory:
    # Without a clock of its own, TLS would install the global reactor and wait on that.
    factory = TLSMemoryBIOFactory(key, client, Factory(build), clock=pump.reactor)
    factory.protocol = (
        TLSMemoryBIOProtocol  # We write whole frames, so the buffering variant only adds delay.
    )
    factory.noisy = False
    return factory
