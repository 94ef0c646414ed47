"""An HTTPS server on loopback with a private CA, for the stand-ins of web services."""

from __future__ import annotations

import ipaddress
import json
import ssl
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .port_forward import InterruptibleServer


class CertificateAuthority:
    """A new private CA, with its certificate in ``pem`` and its key in ``key_pem``."""

    def __init__(self, name: str = "estate-lab", key_usage: bool = True) -> None:
        """Create the CA. ``key_usage=False`` omits that extension, which some real CAs lack."""
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        extensions = [x509.BasicConstraints(ca=True, path_length=None), *([usage] if key_usage else [])]
        self.pem = self._issue_certificate(self._name, self._key, *extensions)
        self.key_pem = _private_key_pem(self._key)
        self.server_names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]

    def _issue_certificate(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: Any
    ) -> str:
        """Return a certificate for ``key`` as PEM, valid from yesterday for ten years."""
        issued_at = datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            issued_at - timedelta(days=1),
            issued_at + timedelta(days=3650),
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def issue_server_pem(self) -> str:
        """Return a new certificate for ``server_names``, followed by its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
        certificate = self._issue_certificate(subject, key, x509.SubjectAlternativeName(self.server_names))
        return certificate + _private_key_pem(key)

    def server_context(self) -> ssl.SSLContext:
        """Return a server's TLS context, with a new certificate for ``server_names``."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:
            Path(file.name).write_text(self.issue_server_pem())
            context.load_cert_chain(file.name)
        return context


def _private_key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    key_format = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, key_format, serialization.NoEncryption()).decode()


@dataclass
class Request:
    """An HTTP request that a stand-in has received."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    query_string: str = ""  # ``query`` has only the last value of a repeated parameter


@dataclass
class Response:
    """An HTTP response for a stand-in to send."""

    status: int
    body: bytes | Iterable[bytes] = b""  # for an iterable of chunks, set Content-Length in headers
    headers: Mapping[str, str] = field(default_factory=dict)
    reason: str | None = None

    @classmethod
    def json(cls, status: int, data: object, **headers: str) -> Response:
        """Return a response whose body is ``data`` as JSON."""
        return cls(status, json.dumps(data).encode(), {"Content-Type": "application/json", **headers})


class Server(InterruptibleServer):
    """
    A web server that passes each request to ``answer`` and records it in ``requests``.

    It serves inside ``with``: HTTPS with a certificate from ``authority``, or plain HTTP if that is None.
    """

    def __init__(self, answer: Callable[[Request], Response], authority: CertificateAuthority | None) -> None:
        super().__init__(_Handler)
        self.answer = answer
        self.requests: list[Request] = []
        self.connections = 0
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        if authority:
            self.socket = authority.server_context().wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def process_request(self, request: Any, client_address: Any) -> None:
        """Count a new connection in ``connections``, and serve it."""
        self.connections += 1
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # the client disconnected, or refused the certificate
            super().handle()

    def _serve(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body, url.query)
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        response = self.server.answer(request)
        is_streamed = not isinstance(response.body, bytes)
        length_header = (
            {"Content-Length": str(len(response.body))} if isinstance(response.body, bytes) else {}
        )
        self.send_response(response.status, response.reason)
        for name, value in {**length_header, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection |= is_streamed
        for chunk in [response.body] if isinstance(response.body, bytes) else response.body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *args: Any) -> None:
        """Keep the access log off stderr."""
