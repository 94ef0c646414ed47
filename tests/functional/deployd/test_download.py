"""Downloading the agent's package from stand-ins for GitLab and Gitea."""

import hashlib
import itertools
import json
import logging
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from estate_lab.deployd import package
from estate_lab.deployd.registry import LOGIN_PAGE, Registry
from estate_lab.site import write_yaml
from estate_lab.web import Response
from saltext_estate.core.errors import EstateError
from saltext_estate.deployd import pillar
from saltext_estate.deployd.package.download import PackageCache
from saltext_estate.deployd.package.dpkg import architecture, is_same_release


@pytest.fixture(scope="module")
def deb(need):
    need("dpkg-deb")
    return package.build("0.1.5")


@pytest.fixture
def registry(deb, tmp_path):
    with Registry() as running:
        running.key = running.publish("0.1.5", architecture(), deb)
        (tmp_path / "ca.pem").write_text(running.authority.pem)
        running.pillar = {
            "version": "0.1.5",
            "env_id": "e",
            "site": "s",
            "base_url": running.base_url,
            "download_token": running.token,
            "registry_ca_file": str(tmp_path / "ca.pem"),
        }
        yield running


@pytest.fixture
def fetch(registry, tmp_path):
    def call(**settings):
        config = pillar.load({"deployd": registry.pillar | settings})
        return PackageCache(config, tmp_path / "cache", None).fetch(config.version)

    return call


@pytest.fixture
def fetch_error(fetch, registry, tmp_path):
    def call(**settings):
        with pytest.raises(EstateError, match="Nothing was cached") as raised:
            fetch(**settings)
        assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
        assert "gldt-" not in str(raised.value)
        assert "Signature" not in str(raised.value)
        return str(raised.value)

    return call


def test_salt_call_fetches_with_a_pasted_token_and_never_prints_it(registry, deb, tmp_path):
    registry.direct_download = True
    write_yaml(tmp_path / "pillar/top.sls", {"base": {"*": ["a"]}})
    write_yaml(
        tmp_path / "pillar/a.sls", {"deployd": registry.pillar | {"download_token": "sdb://store/TOKEN"}}
    )
    write_yaml(tmp_path / "store.yaml", {"TOKEN": f" {registry.token}\r\n"})
    options = {
        "root_dir": str(tmp_path),
        "id": "h",
        "pillar_roots": {"base": [str(tmp_path / "pillar")]},
        "store": {"driver": "yaml", "files": [str(tmp_path / "store.yaml")]},
        "enable_fqdns_grains": False,
    }
    write_yaml(tmp_path / "minion", options)
    salt_call = [
        Path(sysconfig.get_path("scripts"), "salt-call"),
        "--local",
        "-c",
        tmp_path,
        "-ldebug",
        "--out=json",
    ]
    process = subprocess.run([*salt_call, "deployd.fetch"], capture_output=True, text=True)
    assert Path(json.loads(process.stdout)["local"]).read_bytes() == deb
    assert registry.token not in process.stdout + process.stderr


def test_the_token_does_not_follow_a_redirect_and_the_signature_is_not_logged(fetch, registry, deb, caplog):
    registry.direct_download = True
    with caplog.at_level(logging.DEBUG):
        assert fetch().read_bytes() == deb
    assert [request.headers["DEPLOY-TOKEN"] for request in registry.storage.requests] == [None, None]
    assert registry.key in caplog.text
    assert "Signature" not in caplog.text


def test_the_token_follows_a_redirect_on_its_own_server(fetch, registry, deb):
    moved = f"/api/v4/projects/monky%2Fdeployd/packages/generic/monky-deployd/{registry.key}"
    registry.faults.append(Response(301, headers={"Location": moved}))
    assert fetch().read_bytes() == deb


def test_a_cached_package_is_used_only_while_its_checksum_holds(fetch, registry, deb):
    checksum = hashlib.sha256(deb).hexdigest()
    path = fetch(sha256=checksum.upper())
    assert (fetch(sha256=checksum), fetch(), len(registry.gitlab.requests)) == (path, path, 1)
    path.write_bytes(b"damaged")
    assert fetch(sha256={"0.1.4": "0" * 64, path.name: checksum}).read_bytes() == deb


def test_a_login_page_is_not_taken_for_a_package(fetch_error, registry):
    registry.faults.append(LOGIN_PAGE)
    assert "is not a package but a web page" in fetch_error()


@pytest.mark.parametrize("times", [1, 4])
def test_a_body_that_is_cut_short_is_tried_again(fetch, fetch_error, registry, deb, times):
    registry.faults += [Response(200, [deb[:100]], {"Content-Length": str(len(deb))})] * times
    assert fetch().read_bytes() == deb if times == 1 else "cut short after 100 bytes" in fetch_error()


def test_a_trickle_ends_at_the_deadline(fetch_error, registry):
    trickle = (time.sleep(0.05) or b"x" for _ in itertools.count())
    registry.faults.append(Response(200, trickle, {"Content-Length": "1000000"}))
    assert "had not arrived after 1 s" in fetch_error(timeouts={"download": 1})


def test_a_checksum_that_differs_or_is_missing_is_an_error(fetch_error, registry):
    assert "but pillar deployd:sha256 says" in fetch_error(sha256="1" * 64)
    registry.files[f"{registry.key}.sha256"] = b"2" * 64
    assert f".deb.sha256 says {'2' * 64}" in fetch_error()
    del registry.files[f"{registry.key}.sha256"]
    assert "set deployd:sha256" in fetch_error()


@pytest.mark.parametrize("form", ["{0}", "{0} *{1}\r\n", "{2}  other.deb\n{0}  dist/{1}\n", "\ufeff{0}  {1}"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_checksum_files_as_tools_write_them(fetch, registry, deb, monkeypatch, form, encoding):
    monkeypatch.setitem(sys.modules, "bs4", None)  # a deployd host needs no extra package
    text = form.format(hashlib.sha256(deb).hexdigest().upper(), registry.key.split("/")[1], "0" * 64)
    registry.files[f"{registry.key}.sha256"] = text.lstrip("\ufeff" * (encoding != "utf-8")).encode(encoding)
    assert fetch().read_bytes() == deb


def test_a_package_of_another_version_is_an_error(fetch_error, registry, deb):
    registry.publish("0.1.6", architecture(), deb)
    assert "holds monky-deployd 0.1.5 all, not monky-deployd 0.1.6" in fetch_error(version="0.1.6")


def test_each_refusal_has_its_hint(fetch_error, registry):
    assert "401. It has no valid token" in fetch_error(download_token="")
    assert "403. The token lacks read_package_registry" in fetch_error(
        download_token=registry.token_without_scope
    )
    for settings in ({"version": "9"}, {"download_token": registry.token_of_another_project}):
        assert "404. There is no such version or file, or the token cannot see" in fetch_error(**settings)
    registry.faults.append(Response(429, headers={"Retry-After": "900"}))
    assert "429. The registry limits the rate of downloads: try again in 900 s" in fetch_error()


def test_a_short_rate_limit_is_waited_out(fetch, registry, deb):
    registry.faults += [Response(429, headers={"Retry-After": "0"}), Response(503)]
    assert fetch().read_bytes() == deb


@pytest.mark.parametrize(
    ("location", "error"),
    [("http://127.0.0.1:1/x?Signature=1", "which is not https"), ("?again", "more than 10 redirects")],
)
def test_redirects_that_are_not_followed(fetch_error, registry, location, error):
    registry.faults += [Response(302, headers={"Location": location})] * 10
    assert error in fetch_error()


def test_an_unknown_ca_is_refused_before_the_token_is_sent(fetch_error, registry):
    assert "set deployd:registry_ca_file" in fetch_error(registry_ca_file=None)
    assert registry.gitlab.requests == []


def test_gitea_gets_neither_the_gitlab_token_nor_netrc(
    fetch, fetch_error, registry, deb, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    registry.gitea_is_private = True
    assert "needs deployd:gitea_token" in fetch_error(base_url=registry.gitea_url)
    assert {"DEPLOY-TOKEN", "Authorization"}.isdisjoint(registry.gitea.requests[0].headers)
    assert fetch(base_url=registry.gitea_url, gitea_token=registry.gitea_token).read_bytes() == deb


@pytest.mark.parametrize(
    ("installed", "pinned", "expected"),
    [
        ("1:0.1.5-1", "0.1.5", True),
        ("0.2.0~rc1", "0.2.0-rc1", True),
        ("0.2.0~rc1", "0.2.0", False),
        ("0.1.50", "0.1.5", False),
    ],
)
def test_debians_spelling_of_a_release(installed, pinned, expected):
    assert is_same_release(installed, pinned) is expected


@pytest.mark.parametrize(
    ("installed", "pinned", "cached", "expected"),
    [
        ("1:0.1.4-1", "0.1.5", None, "0.1.4"),
        ("1:0.1.4-1", "0.1.5-1", None, "0.1.4-1"),
        ("0.1.4-1", "0.1.5", "0.1.4-1", "0.1.4-1"),
        ("0.1.4-1", "0.1.5-1", "0.1.4", "0.1.4"),
        ("0.2.0~rc1", "0.2.0~rc1", None, "0.2.0~rc1"),
    ],
)
def test_the_version_to_roll_back_to_has_the_registrys_spelling(
    registry, fetch, tmp_path, installed, pinned, cached, expected
):
    if cached:
        registry.publish(cached, architecture(), package.build(installed))
        fetch(version=cached)
    config = pillar.load({"deployd": registry.pillar | {"version": pinned}})
    assert PackageCache(config, tmp_path / "cache", None).registry_version(installed) == expected
