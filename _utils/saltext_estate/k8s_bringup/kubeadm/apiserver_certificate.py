"""
Change the names in the API server's certificate.

kubeadm would need the certificate and its key moved away first. Here the same key is signed again, so one
file changes in one step, and the API server loads it without a restart.
"""

from __future__ import annotations

import socket
import ssl
from datetime import datetime, timezone
from ipaddress import ip_network

from cryptography import x509

from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.cluster import control_plane, pki
from saltext_estate.k8s_bringup.config.fields import is_address, parse_address, split_port
from saltext_estate.k8s_bringup.host.context import PKI_DIR, Host

from .kubeadm_yaml import Documents

_CERTIFICATE = PKI_DIR / "apiserver.crt"
_CA_KEY = PKI_DIR / "ca.key"
_PENDING_SERVING = "serving of the certificate"  # stored in the node's record


def required_sans(documents: Documents) -> set[str]:
    """Return the names and addresses that kubeadm would put in the certificate."""
    init_config = documents["InitConfiguration"]
    cluster_config = documents["ClusterConfiguration"]
    service_name = ["kubernetes", "default", "svc", cluster_config["networking"]["dnsDomain"]]
    names = [
        *(".".join(service_name[:length]) for length in range(1, 5)),
        str(ip_network(cluster_config["networking"]["serviceSubnet"])[1]),
        init_config["nodeRegistration"]["name"],
        init_config["localAPIEndpoint"]["advertiseAddress"],
        split_port(cluster_config["controlPlaneEndpoint"])[0],
        *cluster_config["apiServer"]["certSANs"],
    ]
    return {parse_address(name) if is_address(name) else name for name in names}


def converge(host: Host, recorder: Recorder, documents: Documents) -> None:
    """Sign a new certificate if the names differ, and wait until the API server serves it."""
    old = pki.subject_alt_names(pki.read_certificate(_CERTIFICATE))
    new = required_sans(documents)
    if old != new:
        _require_ca_key()
        attributes = {"API server's names": describe_change(sorted(old), sorted(new))}
        recorder.update("certificate", "apiserver", attributes, lambda: _sign(host, new))
    if not recorder.dry_run:
        _finish_pending(host)


def correct_after_init(host: Host, documents: Documents) -> None:
    """Sign a new cluster's certificate again if it lacks names, as one from an earlier attempt may."""
    sans = required_sans(documents)
    if pki.subject_alt_names(pki.read_certificate(_CERTIFICATE)) != sans:
        _require_ca_key()
        _sign(host, sans)
    _finish_pending(host)


def _require_ca_key() -> None:
    if not _CA_KEY.exists():
        raise EstateError(f"{_CERTIFICATE} needs other names, and there is no {_CA_KEY} to sign with.")


def _finish_pending(host: Host) -> None:
    if host.record.is_pending(_PENDING_SERVING):
        _wait_until_served(host)
        host.record.set_pending(_PENDING_SERVING, False)


def _sign(host: Host, sans: set[str]) -> None:
    """Replace the certificate with one that has these names, and the same key and lifetime."""
    old = pki.read_certificate(_CERTIFICATE)
    ca_key = pki.parse_private_key(_CA_KEY.read_bytes(), _CA_KEY)
    valid_until = datetime.now(timezone.utc) + (old.not_valid_after_utc - old.not_valid_before_utc)
    pem = pki.issue_certificate(old.subject, old, sans, (old.issuer, ca_key), valid_until, old.extensions)
    host.record.set_pending(_PENDING_SERVING)
    file_io.write_atomic(_CERTIFICATE, pem, 0o644)


def _wait_until_served(host: Host) -> None:
    flags = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    expected = pki.read_certificate(_CERTIFICATE)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(PKI_DIR / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the user's CA need not be a root

    def check_served() -> None:
        with (
            socket.create_connection(
                (flags["advertise-address"], int(flags["secure-port"])), 5
            ) as connection,
            context.wrap_socket(connection, server_hostname="kubernetes") as tls_connection,
        ):
            if x509.load_der_x509_certificate(tls_connection.getpeercert(True) or b"") != expected:
                raise TransientError("it still serves the old one")

    deadline = Deadline(host.config.timeouts.control_plane)
    try:
        retry_until(deadline, check_served, also_on=(OSError,), longest_pause=0.5)
    except (DeadlineError, OSError) as error:
        raise EstateError(
            f"The API server has not loaded the new certificate after {deadline.seconds:g} s: {error}"
        ) from error
