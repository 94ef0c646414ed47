"""Reaching Rancher: its URL, API key, TLS, paging and proxies."""

import pytest

from estate_lab.web import CertificateAuthority, Response, Server

from .helpers import both_apis


@pytest.mark.parametrize("ending", ["", "/", "/v3", "/v3/"])
def test_the_url_may_end_in_v3_or_a_slash(manager, ending):
    manager.pillar["url"] += ending
    assert list(manager.call("clusters")) == ["local"]


def test_keys_come_from_the_environment(manager, monkeypatch):
    monkeypatch.setenv("RANCHER_ACCESS_KEY", manager.pillar.pop("access_key"))
    secret = manager.pillar.pop("secret_key")
    assert "RANCHER_SECRET_KEY" in manager.refusal("cluster_present")
    monkeypatch.setenv("RANCHER_SECRET_KEY", secret + "\n")
    assert manager.apply("cluster_present")


def test_a_wrong_key_is_not_retried_or_shown(manager, rancher):
    manager.pillar["secret_key"] = "not-the-secret"
    comment = manager.refusal("cluster_present")
    assert "Check the API key" in comment
    assert "not-the-secret" not in comment
    assert len(rancher.requests) == 2


def test_a_checksum_pins_the_ca(manager, rancher):
    del manager.pillar["ca_file"]
    manager.pillar["ca_checksum"] = "0" * 64
    assert rancher.ca_checksum in manager.refusal("cluster_present")
    assert {(request.path, request.headers["Authorization"]) for request in rancher.requests} == {
        ("/cacerts", None)
    }
    manager.pillar["ca_checksum"] = rancher.ca_checksum.upper()
    assert manager.apply("cluster_present")


def test_an_unknown_ca_is_trusted_only_when_insecure(manager, rancher):
    del manager.pillar["ca_file"]
    assert "ca_checksum" in manager.refusal("cluster_present")
    assert not rancher.requests
    manager.pillar["insecure"] = True
    assert manager.apply("cluster_present")


def test_2500_clusters_in_pages_whose_links_name_another_host(manager, rancher):
    manager.create_cluster()
    rancher.add_filler_clusters(2499)
    with Server(lambda request: Response(200), rancher.authority) as other_server:
        rancher.faults.ignore_filters = True
        rancher.faults.link_root = other_server.url
        rancher.requests.clear()
        assert manager.apply("cluster_present") == {}
        assert [request.path for request in rancher.requests].count("/v3/clusters") == 3
        assert len(manager.call("clusters")) == 2501
        assert manager.apply("kubeconfig_managed")
    assert not other_server.requests


def test_a_redirect_does_not_take_the_key_along(manager, rancher, tmp_path):
    authority = CertificateAuthority()
    moved = Response(302, headers={"Location": f"{rancher.url}/v3"})
    (tmp_path / "other.pem").write_text(authority.pem + rancher.authority.pem)
    with Server(lambda request: moved, authority) as other_server:
        manager.pillar |= {"url": other_server.url, "ca_file": str(tmp_path / "other.pem")}
        assert "redirect" in manager.refusal("cluster_present")
    assert not rancher.requests


def test_a_proxy_that_answers_502_is_waited_for_and_then_named(manager, rancher):
    rancher.faults.bad_gateway = 2
    assert manager.apply("cluster_present")
    rancher.faults.bad_gateway = 1000
    manager.pillar["timeouts"]["api"] = 0.1
    assert manager.refusal("cluster_present").endswith("answered 502: Bad Gateway")


@both_apis
def test_an_unchanged_run_is_a_few_requests_over_the_kept_connection(manager, rancher, kind):
    manager.build_active_cluster(kind)
    manager.apply("kubeconfig_managed")
    requests = len(rancher.requests)
    connections = rancher.connections
    for function in ("cluster_present", "node_registered", "cluster_active", "kubeconfig_managed"):
        assert manager.apply(function) == {}
    assert len(rancher.requests) - requests <= 11
    assert rancher.connections == connections
