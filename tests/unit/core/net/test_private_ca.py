"""A CA file without key usage is accepted under the strict rules of Python 3.13, and still verified."""

import io
import ssl
from contextlib import closing

import pytest
import requests
import urllib3
from cryptography import x509

from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.net import http, rest_api
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.inventory import netbox


def download(url, ca_file):
    file = io.BytesIO()
    http.Downloader(url, ca_file=ca_file).download(url, file, 100, Deadline(20))
    return file.getvalue()


def call_api(url, ca_file):
    with closing(rest_api.RestClient(url, {}, ca_file or True, str, 20)) as api:
        return api.send("GET", "/").content


def call_netbox(url, ca_file):
    with netbox._Session(ca_file, Deadline(20)) as session:
        try:
            return session.get(url).content
        except requests.exceptions.SSLError as error:
            raise http.TlsError(http.root_cause(error)) from error


every_client = pytest.mark.parametrize("fetch", [download, call_api, call_netbox])


@pytest.fixture(autouse=True)
def strict_by_default(monkeypatch):
    """Give an older Python the default of 3.13."""
    create = urllib3.util.ssl_.create_urllib3_context

    def create_strict(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.util.ssl_, "create_urllib3_context", create_strict)
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", create_strict)


@pytest.fixture
def authority():
    return CertificateAuthority(key_usage=False)


@pytest.fixture
def ca_file(authority, tmp_path):
    path = tmp_path / "ca.pem"
    path.write_text(authority.pem)
    return str(path)


def serve(authority):
    return Server(lambda request: Response(200, b"content"), authority)


@every_client
def test_a_ca_file_without_key_usage_is_accepted(fetch, authority, ca_file):
    with serve(authority) as server:
        assert fetch(server.url, ca_file) == b"content"


@every_client
def test_the_systems_cas_keep_the_strict_rules(fetch, authority, ca_file, monkeypatch):
    monkeypatch.setattr("salt.utils.http.get_ca_bundle", lambda opts: ca_file)
    with serve(authority) as server, pytest.raises(http.TlsError, match="key usage"):
        fetch(server.url, None)


@every_client
def test_a_certificate_from_another_ca_is_refused(fetch, ca_file):
    with serve(CertificateAuthority(key_usage=False)) as server, pytest.raises(http.TlsError):
        fetch(server.url, ca_file)
    assert server.requests == []


@every_client
def test_a_certificate_for_another_name_is_refused(fetch, authority, ca_file):
    authority.server_names = [x509.DNSName("pve.example")]
    with serve(authority) as server, pytest.raises(http.TlsError, match="mismatch"):
        fetch(server.url, ca_file)
    assert server.requests == []
