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

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.cluster import control_plane, pki
from saltext_estate.k8s_bringup.config.fields import is_address, parse_address, split_port
from saltext_estate.k8s_bringup.host.context import PKI_DIR, Host

from .kubeadm_yaml import Documents

_CERTIFICATE = PKI_DIR / "apiserver.crt"
_DEBT = "serving of the certificate"


def required_sans(goal: Documents) -> set[str]:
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
    return {parse_address(name) if is_address(name) else name for name in found}


def converge(host: Host, edits: Edits, goal: Documents) -> None:
    old, new = pki.subject_alt_names(pki.read_certificate(_CERTIFICATE)), required_sans(goal)
    if old != new:
        if not (PKI_DIR / "ca.key").exists():
            raise EstateError(
                f"{_CERTIFICATE} needs other names, and there is no {PKI_DIR}/ca.key to sign with."
            )
        edits.do("API server's names", sorted(old), sorted(new), lambda: _sign(host, new))
    if host.record.is_pending(_DEBT) and not edits.test:
        _wait_until_served(host)
        host.record.set_pending(_DEBT, False)


def _sign(host: Host, sans: set[str]) -> None:
    old, key = (
        pki.read_certificate(_CERTIFICATE),
        pki.parse_private_key((PKI_DIR / "ca.key").read_bytes(), PKI_DIR / "ca.key"),
    )
    until = datetime.now(timezone.utc) + (old.not_valid_after_utc - old.not_valid_before_utc)
    pem = pki.issue_certificate(old.subject, old, sans, (old.issuer, key), until, old.extensions)
    host.record.set_pending(_DEBT)
    file_io.write_atomic(_CERTIFICATE, pem, 0o644)


def _wait_until_served(host: Host) -> None:
    server, wanted = (
        control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER)),
        pki.read_certificate(_CERTIFICATE),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(PKI_DIR / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the user's CA need not be a root

    def served() -> None:
        with (
            socket.create_connection((server["advertise-address"], int(server["secure-port"])), 5) as plain,
            context.wrap_socket(plain, server_hostname="kubernetes") as secure,
        ):
            if x509.load_der_x509_certificate(secure.getpeercert(True) or b"") != wanted:
                raise ssl.SSLError("it still serves the old one")

    deadline = Deadline(host.config.timeouts.control_plane)
    try:
        retry(served, OSError, deadline, longest_pause=0.5)
    except OSError as err:
        raise EstateError(
            f"The API server has not taken up the new certificate after {deadline.seconds:g} s: {err}"
        ) from None
