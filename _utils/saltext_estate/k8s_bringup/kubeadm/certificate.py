"""
The names in the API server's certificate.

kubeadm would want the certificate and its key moved away first. We sign the same key again, so one file
changes in one step, and the API server takes it up without a restart.
"""

from __future__ import annotations

import socket
import ssl
from datetime import datetime, timezone
from ipaddress import ip_network

from cryptography import x509

from ...core import files
from ...core.edits import Edits
from ...core.errors import EstateError
from ...core.waiting import Deadline, retry
from .. import cluster, pki
from ..fields import address, is_address, split_port
from ..host import PKI, Host
from .documents import Documents

_CERTIFICATE = PKI / "apiserver.crt"
_DEBT = "serving of the certificate"


def names(goal: Documents) -> set[str]:
    """Those that kubeadm would put in."""
    init, config = goal["InitConfiguration"], goal["ClusterConfiguration"]
    service = ["kubernetes", "default", "svc", config["networking"]["dnsDomain"]]
    found = [
        *(".".join(service[:length]) for length in range(1, 5)),
        str(ip_network(config["networking"]["serviceSubnet"])[1]),
        init["nodeRegistration"]["name"],
        init["localAPIEndpoint"]["advertiseAddress"],
        split_port(config["controlPlaneEndpoint"])[0],
        *config["apiServer"]["certSANs"],
    ]
    return {address(name) if is_address(name) else name for name in found}


def converge(host: Host, edits: Edits, goal: Documents) -> None:
    old, new = pki.names(pki.read(_CERTIFICATE)), names(goal)
    if old != new:
        if not (PKI / "ca.key").exists():
            raise EstateError(f"{_CERTIFICATE} needs other names, and there is no {PKI}/ca.key to sign with.")
        edits.do("API server's names", sorted(old), sorted(new), lambda: _sign(host, new))
    if host.record.owes(_DEBT) and not edits.test:
        _wait_until_served(host)
        host.record.owe(_DEBT, False)


def _sign(host: Host, sans: set[str]) -> None:
    old, key = pki.read(_CERTIFICATE), pki.private_key((PKI / "ca.key").read_bytes(), PKI / "ca.key")
    until = datetime.now(timezone.utc) + (old.not_valid_after_utc - old.not_valid_before_utc)
    pem = pki.issue(old.subject, old, sans, (old.issuer, key), until, old.extensions)
    host.record.owe(_DEBT)
    files.write_atomic(_CERTIFICATE, pem, 0o644)


def _wait_until_served(host: Host) -> None:
    server, wanted = cluster.flags(cluster.manifest(cluster.API_SERVER)), pki.read(_CERTIFICATE)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(PKI / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the user's CA need not be a root

    def served() -> None:
        with (
            socket.create_connection((server["advertise-address"], int(server["secure-port"])), 5) as plain,
            context.wrap_socket(plain, server_hostname="kubernetes") as secure,
        ):
            if x509.load_der_x509_certificate(secure.getpeercert(True) or b"") != wanted:
                raise ssl.SSLError("it still serves the old one")

    deadline = Deadline(host.wanted.timeouts.control_plane)
    try:
        retry(served, OSError, deadline, longest_pause=0.5)
    except OSError as err:
        raise EstateError(
            f"The API server has not taken up the new certificate after {deadline.seconds:g} s: {err}"
        ) from None
