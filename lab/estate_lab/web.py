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
    def __init__(self, name: str = "estate-lab", key_usage: bool = True) -> None:
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        extensions = [x509.BasicConstraints(True, None), *([usage] if key_usage else [])]
        self.pem = self._sign(self._name, self._key, *extensions)
        self.key_pem = _private(self._key)
        self.server_names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: Any) -> str:
        now = datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(1),
            now + timedelta(3650),
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def server_context(self) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:
            Path(file.name).write_text(
                self._sign(subject, key, x509.SubjectAlternativeName(self.server_names)) + _private(key)
            )
            context.load_cert_chain(file.name)
        return context


def _private(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int
    body: bytes | Iterable[bytes] = b""  # pieces need a Content-Length of their own
    headers: Mapping[str, str] = field(default_factory=dict)
    reason: str | None = None

    @classmethod
    def json(cls, status: int, data: object, **headers: str) -> Response:
        return cls(status, json.dumps(data).encode(), {"Content-Type": "application/json", **headers})


class Server(InterruptibleServer):
    """Serves ``answer`` from entering until leaving, and keeps every request."""

    def __init__(self, answer: Callable[[Request], Response], authority: CertificateAuthority | None) -> None:
        super().__init__(_Handler)
        self.answer, self.requests = answer, list[Request]()
        self.connections = 0
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        if authority:
            self.socket = authority.server_context().wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections += 1
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # a client that leaves, or refuses the certificate
            super().handle()

    def _serve(self) -> None:
        parts, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, parts.path, dict(parse_qsl(parts.query)), self.headers, body)
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        response = self.server.answer(request)
        whole = isinstance(response.body, bytes)
        length = {"Content-Length": str(len(response.body))} if isinstance(response.body, bytes) else {}
        self.send_response(response.status, response.reason)
        for name, value in {**length, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection |= not whole
        for piece in [response.body] if isinstance(response.body, bytes) else response.body:
            self.wfile.write(piece)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *args: Any) -> None:
        pass
