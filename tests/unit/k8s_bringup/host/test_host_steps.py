"""The steps that prepare a host, run against a temporary ``/etc`` and fake programs."""

import json
import os
import ssl
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from estate_lab.k8s.images import build_tar
from estate_lab.web import CertificateAuthority
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.cluster import control_plane, pki
from saltext_estate.k8s_bringup.host import images, interfaces, kernel, names, registry_certificate, runtime
from saltext_estate.k8s_bringup.starlingx import facts
from tests.unit.k8s_bringup.hosts import IPV6, PROXY, apply_step, converge, make_host, plan_step, run_step

EXISTING_HOSTS = b"127.0.0.1 localhost\r\n::1 localhost ip6-localhost\n192.0.2.1 caf\xe9 # Latin-1"
NEW_SUBNET = {"management_subnet": "192.168.10.0/24"}


@pytest.fixture(autouse=True)
def etc(tmp_path, monkeypatch):
    folder = tmp_path / "etc"
    folder.mkdir()
    monkeypatch.setattr(names, "HOSTS_FILE", folder / "hosts")
    monkeypatch.setattr(names, "RESOLV_CONF", folder / "resolv.conf")
    monkeypatch.setattr(registry_certificate, "CERTIFICATE", folder / "ssl/private/registry-cert.crt")
    monkeypatch.setattr(runtime, "_ETC", folder)
    monkeypatch.setattr(control_plane, "exists", lambda host: False)
    monkeypatch.setattr(facts, "system_type", lambda: "All-in-one")
    monkeypatch.setattr(facts, "permanent_dir", lambda: tmp_path / "permanent")
    monkeypatch.setattr(commands, "find_program", lambda program: None)
    monkeypatch.setattr(commands, "run", lambda argv, *_, **__: pytest.fail(f"{argv} must not run"))
    return folder


@pytest.fixture
def host(tmp_path):
    return lambda settings=None, **overrides: make_host(tmp_path, settings, **overrides)


def mode(path):
    return path.stat().st_mode & 0o777


def test_a_plain_host_keeps_its_other_hosts_lines(host):
    names.HOSTS_FILE.write_bytes(EXISTING_HOSTS)
    converge(names.hosts, host())
    block = b"\n# BEGIN k8s_bringup\n192.0.2.10\tnode-a\n# END k8s_bringup\n"
    assert names.HOSTS_FILE.read_bytes() == EXISTING_HOSTS + block
    names.HOSTS_FILE.write_bytes(EXISTING_HOSTS + block + b"192.0.2.2 later\n")
    converge(names.hosts, host(manage_loopback=True))
    converge(names.hosts, host(NEW_SUBNET, manage_loopback=True))
    text = names.HOSTS_FILE.read_bytes()
    assert text.startswith(EXISTING_HOSTS + b"\n# BEGIN k8s_bringup\n192.168.10.2\tcontroller\n")
    assert text.endswith(b"# END k8s_bringup\n192.0.2.2 later\n")
    assert b"192.168.204." not in text


@pytest.mark.parametrize("marks", [["BEGIN"], ["END", "BEGIN"], ["BEGIN", "END"] * 2])
def test_a_block_with_damaged_markers_is_refused(host, marks):
    text = "".join(f"# {mark} k8s_bringup\n192.0.2.1 other\n" for mark in marks)
    names.HOSTS_FILE.write_text(text)
    with pytest.raises(EstateError, match="need one line # BEGIN k8s_bringup"):
        run_step(names.hosts, host())
    assert names.HOSTS_FILE.read_text() == text


def test_a_failed_write_leaves_the_hosts_file_intact(host, etc, monkeypatch):
    def disk_full(descriptor):
        assert names.HOSTS_FILE.read_bytes() == EXISTING_HOSTS
        raise OSError(28, "No space left on device")

    names.HOSTS_FILE.write_bytes(EXISTING_HOSTS)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(EstateError, match="hosts cannot be written: No space"):
        run_step(names.hosts, host())
    assert {path: path.read_bytes() for path in etc.iterdir()} == {names.HOSTS_FILE: EXISTING_HOSTS}


def test_starlingx_gets_the_ten_lines_and_keeps_its_ipv6_localhost(host):
    names.HOSTS_FILE.write_bytes(EXISTING_HOSTS)
    controller = host(profile="starlingx", node_name=None, advertise_address=None)
    converge(names.hosts, controller)
    first, *lines, last = names.HOSTS_FILE.read_text().splitlines()
    assert first.split() == [
        "127.0.0.1",
        "localhost",
        "localhost.localdomain",
        "localhost4",
        "localhost4.localdomain4",
    ]
    assert lines == [f"{address}\t{name}" for name, address in controller.addresses["hosts"].items()]
    assert last == "::1 localhost ip6-localhost"
    assert (controller.permanent_dir / "hosts").read_text() == names.HOSTS_FILE.read_text()


@pytest.mark.parametrize("linked", [False, True])
def test_the_resolver_replaces_the_old_name_server(host, etc, linked):
    other_lines = "search example.com\nnameserver 192.0.2.53"
    if linked:
        names.RESOLV_CONF.symlink_to("managed.conf")
    names.RESOLV_CONF.write_text(other_lines)
    converge(names.resolver, host())
    assert names.RESOLV_CONF.read_text() == f"nameserver 192.168.204.2\n{other_lines}"
    assert len(run_step(names.resolver, host(NEW_SUBNET))["warnings"]) == linked
    assert names.RESOLV_CONF.read_text() == f"nameserver 192.168.10.2\n{other_lines}"
    assert names.RESOLV_CONF.is_symlink() is linked


def test_a_name_server_that_is_there_keeps_its_place(host):
    names.RESOLV_CONF.write_text("nameserver 192.0.2.53\nnameserver\t192.168.204.2 # ours\n")
    assert converge(names.resolver, host()) == {}


def test_the_name_server_of_a_playbook_run_is_replaced_too(host):
    before = host(profile="starlingx")
    before.permanent_dir.mkdir()
    last_config.file_path(before).write_text(last_config.dump(last_config.build_content(before)))
    names.RESOLV_CONF.write_text("nameserver 192.168.204.2\nnameserver 192.0.2.53\n")
    converge(names.resolver, host(NEW_SUBNET, profile="starlingx"))
    assert names.RESOLV_CONF.read_text() == "nameserver 192.168.10.2\nnameserver 192.0.2.53\n"


@pytest.mark.parametrize(("settings", "address"), [({}, "192.168.204.2"), (IPV6, "fd01::2")])
def test_the_registry_certificate_is_made_once(host, etc, settings, address):
    controller = host(settings, profile="starlingx")
    changes = converge(registry_certificate.converge, controller)
    certificate = pki.read_certificate(registry_certificate.CERTIFICATE)
    folder = registry_certificate.CERTIFICATE.parent
    assert (certificate.subject.rfc4514_string(), pki.subject_alt_names(certificate)) == (
        "CN=registry.local",
        {"registry.local", address},
    )
    assert (certificate.public_key().key_size, pki.days_left(certificate)) == (2048, 364)
    assert (folder / "registry-cert-pkcs1.key").read_text().startswith("-----BEGIN RSA PRIVATE")
    for key in folder.glob("*.key"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(registry_certificate.CERTIFICATE, key)
    trusted = etc / "containerd/certs.d/registry.local:9001/registry-cert.crt"
    copies = [*controller.permanent_dir.iterdir(), trusted]
    assert [(mode(path), path.read_bytes()) for path in copies] == [
        (0o400, (folder / path.name).read_bytes()) for path in copies
    ]
    assert (len(changes), {mode(path) for path in folder.iterdir()}) == (7, {0o400})
    assert "BEGIN" not in str(changes)


def test_a_new_address_renews_the_certificate_and_keeps_the_key(host):
    run_step(registry_certificate.converge, host())
    old = pki.read_certificate(registry_certificate.CERTIFICATE)
    changes = converge(registry_certificate.converge, host(NEW_SUBNET))
    new = pki.read_certificate(registry_certificate.CERTIFICATE)
    assert (pki.subject_alt_names(new), pki.fingerprint(new)) == (
        {"registry.local", "192.168.10.2"},
        pki.fingerprint(old),
    )
    assert changes[str(registry_certificate.CERTIFICATE)]["old"].startswith(
        "for 192.168.204.2, registry.local until"
    )


@pytest.mark.parametrize("fault", ["expiring", "cut short", "key lost"])
def test_an_unusable_certificate_is_renewed(host, fault):
    run_step(registry_certificate.converge, host())
    old = pki.read_certificate(registry_certificate.CERTIFICATE)
    key_file = registry_certificate.CERTIFICATE.with_suffix(".key")
    key = pki.parse_private_key(key_file.read_bytes(), "")
    soon = datetime.now(timezone.utc) + timedelta(9)
    if fault == "key lost":
        key_file.unlink()
    else:
        pem = pki.issue_certificate(old.subject, key, pki.subject_alt_names(old), (old.subject, key), soon)
        registry_certificate.CERTIFICATE.unlink()
        registry_certificate.CERTIFICATE.write_bytes(pem if fault == "expiring" else pem[:99])
    converge(registry_certificate.converge, host())
    new = pki.read_certificate(registry_certificate.CERTIFICATE)
    assert pki.days_left(new) == 364
    assert pki.fingerprint(new) == pki.fingerprint(pki.parse_private_key(key_file.read_bytes(), ""))


def test_a_certificate_from_a_ca_is_left_alone(host):
    run_step(registry_certificate.converge, host())
    old = pki.read_certificate(registry_certificate.CERTIFICATE)
    authority = CertificateAuthority()
    signer = (
        pki.parse_certificate(authority.pem.encode(), ""),
        pki.parse_private_key(authority.key_pem.encode(), ""),
    )
    assert (pki.is_ca(signer[0]), pki.is_ca(old)) == (True, False)
    registry_certificate.CERTIFICATE.unlink()
    registry_certificate.CERTIFICATE.write_bytes(
        pki.issue_certificate(
            old.subject, old, ["a.example"], (signer[0].subject, signer[1]), old.not_valid_after_utc
        )
    )
    outcome = run_step(registry_certificate.converge, host())
    assert (outcome["changes"], "left alone" in outcome["comment"]) == ({}, True)


@pytest.fixture
def restarts(monkeypatch):
    units = []
    monkeypatch.setattr(systemd, "unit_properties", lambda unit: [{"ActiveState": "active"}])
    monkeypatch.setattr(systemd, "restart", units.append)
    return units


def insecure_registry(url, **overrides):
    return {"docker_registries": {"unified": {"url": url}}, "is_secure_registry": False, **overrides}


@pytest.mark.parametrize("name", ["containerd", "docker"])
def test_adding_and_removing_a_proxy_restart_the_runtime_once_each(host, etc, restarts, name):
    assert converge(runtime.converge, host(container_runtime=name)) == {}
    changes = converge(runtime.converge, host(container_runtime=name, docker_https_proxy=PROXY))
    variables = etc / "default/k8s-bringup-proxy"
    drop_in = etc / f"systemd/system/{name}.service.d/k8s-bringup-proxy.conf"
    assert variables.read_text().startswith(f'HTTPS_PROXY="{PROXY}"\nNO_PROXY="localhost,127.0.0.1,')
    assert variables.read_text().endswith(',172.16.0.0/16,10.96.0.0/12"\n')
    assert (mode(variables), restarts) == (0o600, [name])
    changes = [changes, drop_in.read_text(), converge(runtime.converge, host(container_runtime=name))]
    assert "s3cret" not in str(changes)
    assert (variables.exists(), drop_in.exists(), restarts) == (False, False, [name] * 2)


def test_a_failed_restart_is_retried_within_the_same_plan(host, restarts, monkeypatch):
    def fail_restart(unit):
        raise EstateError("It did not start.")

    plan = plan_step(runtime.converge, host(docker_http_proxy=PROXY))
    with monkeypatch.context() as broken:
        broken.setattr(systemd, "restart", fail_restart)
        with pytest.raises(EstateError, match="did not start"):
            apply_step(runtime.converge, host(docker_http_proxy=PROXY), plan)
    (restart,) = apply_step(runtime.converge, host(docker_http_proxy=PROXY), plan).changes
    assert (restart.address.name, restart.disruptive, restarts) == ("containerd", True, ["containerd"])


def test_a_secret_that_changed_in_sdb_after_the_plan_is_refused(host, etc, restarts):
    def with_secret(proxy):
        return host(docker_http_proxy="sdb://vault/proxy", functions={"sdb.get": lambda address: proxy})

    plan = plan_step(runtime.converge, with_secret(PROXY))
    with pytest.raises(PlanExceededError, match="k8s-bringup-proxy") as refusal:
        apply_step(runtime.converge, with_secret(PROXY.replace("s3cret", "s3cret-2")), plan)
    assert (list(etc.iterdir()), restarts) == ([], [])
    assert "s3cret" not in str([plan, refusal.value.to_result()])


def test_a_plan_outlasts_an_edit_to_other_lines_of_the_hosts_file(host):
    names.HOSTS_FILE.write_bytes(EXISTING_HOSTS)
    plan = plan_step(names.hosts, host())
    names.HOSTS_FILE.write_text("192.0.2.2 later\n")
    apply_step(names.hosts, host(), plan)
    assert names.HOSTS_FILE.read_text().startswith("192.0.2.2 later\n# BEGIN k8s_bringup\n")


def test_containerd_skips_verifying_only_the_current_registry(host, etc, restarts):
    converge(runtime.converge, host(insecure_registry("old.example:5000/path")))
    assert "config_path" in run_step(runtime.converge, host(insecure_registry("FD01::0100")))["warnings"][0]
    (file,) = etc.glob("containerd/certs.d/*/hosts.toml")
    assert file.parent.name == "[fd01::100]"
    assert file.read_text().startswith('[host."https://[fd01::100]"]\nskip_verify = true\n')
    converge(runtime.converge, host())
    assert (file.exists(), restarts) == (False, [])


@pytest.mark.parametrize("existing", [None, ["other.example"]])
def test_docker_keeps_its_other_settings(host, etc, restarts, existing):
    path = etc / "docker/daemon.json"
    path.parent.mkdir()
    other_settings = {"proxies": {"http-proxy": PROXY}}
    path.write_text(json.dumps(other_settings | {"insecure-registries": existing}))
    for settings, managed in [
        (insecure_registry("a:1"), ["a:1"]),
        (insecure_registry("b:1/x"), ["b:1"]),
        ({}, []),
    ]:
        assert "s3cret" not in str(converge(runtime.converge, host(settings, container_runtime="docker")))
        assert json.loads(path.read_text()) == other_settings | {
            "insecure-registries": (existing or []) + managed
        }
    assert restarts == ["docker"] * 3


@pytest.mark.parametrize("text", ["{", "[]", '{"insecure-registries": "a"}'])
def test_a_damaged_daemon_json_is_not_overwritten(host, etc, restarts, text):
    path = etc / "docker/daemon.json"
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(EstateError, match=r"daemon\.json"):
        run_step(runtime.converge, host(insecure_registry("a:1", container_runtime="docker")))
    assert (path.read_text(), restarts) == (text, [])


def docker_archive(*tags):
    return build_tar({"manifest.json": json.dumps([{"RepoTags": tags}]).encode(), "layer.tar": bytes(9000)})


def oci_archive(name):
    index = {"manifests": [{"annotations": {"io.containerd.image.name": name}}]}
    return build_tar({"./index.json": json.dumps(index).encode()})


@pytest.mark.parametrize(
    ("content", "image_names"),
    [
        (docker_archive("busybox:1", "a.example/b:2"), ["a.example/b:2", "busybox:1"]),
        (oci_archive("docker.io/library/a:1"), ["a:1"]),
    ],
    ids=["docker", "oci"],
)
def test_an_archive_names_its_images(tmp_path, content, image_names):
    (tmp_path / "a.tar").write_bytes(content)
    assert images.read_image_names(tmp_path / "a.tar") == image_names


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        docker_archive("a:1")[:4000],
        build_tar({"etc/passwd": b""}),
        build_tar({"manifest.json": b'{"a": 1}'}),
    ],
    ids=["empty", "page", "cut", "export", "other"],
)
def test_anything_else_is_not_an_archive(tmp_path, content):
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(InputError, match="not an image archive, or is cut short"):
        images.read_image_names(tmp_path / "a.tar")


@pytest.fixture
def docker(tmp_path, host, monkeypatch):
    folder = tmp_path / "archives"
    folder.mkdir()
    docker_host = host(container_runtime="docker", docker_images_archive_source=str(folder))
    fake = SimpleNamespace(folder=folder, host=docker_host, images=set())

    def fake_run(argv, *_):
        if list(argv[:-1]) == ["docker", "load", "--input"]:
            fake.images.add(f"{argv[-1].stem}:1")
        return commands.CommandResult(0, "\n".join(fake.images.copy()), "")

    monkeypatch.setattr(commands, "run", fake_run)
    return fake


def test_an_archive_is_loaded_again_only_if_it_changed_or_its_image_is_gone(docker):
    for name in "abc":
        (docker.folder / f"{name}.tar").write_bytes(docker_archive(f"{name}:1"))
    (docker.folder / "._a.tar").write_bytes(b"left by macOS")
    assert len(converge(images.load, docker.host)) == 3
    docker.images.remove("a:1")
    os.utime(docker.folder / "b.tar", (1, 1))
    assert list(converge(images.load, docker.host)) == [f"{docker.folder}/{name}.tar" for name in "ab"]


def test_a_bad_archive_is_named_once_and_the_others_are_loaded(docker):
    with pytest.raises(EstateError, match=r"holds no \*\.tar"):
        run_step(images.load, docker.host)
    (docker.folder / "a.tar").write_bytes(b"<html>")
    (docker.folder / "b.tar").write_bytes(docker_archive("b:1"))
    with pytest.raises(EstateError, match="not an image archive") as caught:
        run_step(images.load, docker.host)
    assert (str(caught.value).count("a.tar"), list(to_salt_changes(caught.value.changes))) == (
        1,
        [f"{docker.folder}/b.tar"],
    )


def test_a_load_that_adds_no_image_is_a_failure(docker):
    (docker.folder / "a.tar").write_bytes(docker_archive("other:1"))
    with pytest.raises(EstateError, match="does not list the images of"):
        run_step(images.load, docker.host)


@pytest.mark.parametrize(
    ("settings", "forwards"), [({}, False), (IPV6, True), ({"profile": "starlingx"}, True)]
)
def test_ipv6_is_forwarded_only_where_it_is_needed(host, settings, forwards):
    sysctls = kernel.desired_sysctls(
        host(settings, sysctls={"net.ipv4.conf.all.rp_filter": None, "vm.swappiness": 0}).config
    )
    assert ("net.ipv6.conf.all.forwarding" in sysctls) is forwards
    assert (sysctls["vm.swappiness"], "net.ipv4.conf.all.rp_filter" in sysctls) == ("0", False)


@pytest.mark.parametrize("route", [{"dev": "eth0"}, {"nexthops": [{"dev": "eth0"}, {"dev": "eth1"}]}])
def test_the_default_route_address_is_not_a_temporary_one(monkeypatch, route):
    addr_info = [
        {"local": "192.0.2.10", "family": "inet", "scope": "global"},
        {"local": "2001:db8::abcd", "family": "inet6", "scope": "global", "temporary": True},
        {"local": "fe80::1", "family": "inet6", "scope": "link"},
        {"local": "2001:db8::10", "family": "inet6", "scope": "global"},
    ]

    def fake_run(argv, **_):
        return commands.CommandResult(
            0, json.dumps([route if "route" in argv else {"ifname": "eth0", "addr_info": addr_info}]), ""
        )

    monkeypatch.setattr(commands, "run", fake_run)
    assert [interfaces.default_route_address(version) for version in (4, 6)] == ["192.0.2.10", "2001:db8::10"]
