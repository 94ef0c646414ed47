"""The last-config file, and the cost that ``k8s_bringup.plan`` gives each change since the last run."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.core.errors import InputError
from saltext_estate.k8s_bringup import last_config, plan
from saltext_estate.k8s_bringup.cluster import control_plane
from tests.unit.k8s_bringup.hosts import IPV6, PROXY, make_host, parse_yaml

OIDC = {"client_id": "k8s", "issuer_url": "https://id.example.com", "username_claim": "email"}
RANGES = "pxeboot management cluster_host cluster_pod cluster_service external_oam management_multicast"
COMMON_LINES = """\
prev_system_mode: simplex
prev_timezone: UTC
prev_distributed_cloud_role: none
prev_management_dynamic_address_allocation: True
prev_cluster_host_dynamic_address_allocation: True
prev_pxeboot_subnet: 169.254.202.0/24
prev_management_subnet: 192.168.204.0/28
prev_cluster_host_subnet: 192.168.206.0/24
prev_cluster_pod_subnet: 172.16.0.0/16
prev_cluster_service_subnet: 10.96.0.0/12
prev_external_oam_subnet: 10.10.10.0/24
prev_external_oam_gateway_address: 10.10.10.1
prev_external_oam_floating_address: 10.10.10.2
prev_management_multicast_subnet: 239.1.1.0/28
prev_dns_servers: 8.8.8.8,8.8.4.4
prev_docker_http_proxy: undef
prev_docker_https_proxy: undef
prev_docker_no_proxy:
"""
COMMON_LINES += "".join(
    f"prev_{name}_{bound}_address: derived\n" for name in RANGES.split() for bound in ("start", "end")
)
COMMON_LINES += "prev_external_oam_node_0_address: derived\nprev_external_oam_node_1_address: derived\n"
FILE_OF_2019_PLAYBOOK = f"""{COMMON_LINES}\
prev_apiserver_cert_sans: []

prev_k8s_root_ca_cert:
prev_k8s_root_ca_key:
prev_apiserver_oidc: {{}}

prev_docker_registries:
docker.io: {{url: null}}
gcr.io: {{url: null}}
k8s.gcr.io: {{url: null}}
quay.io: {{url: 'mirror.example:5000'}}
"""
# Its template prints the registries as Python does.
FILE_OF_CURRENT_PLAYBOOK = f"""{COMMON_LINES}\
prev_admin_network: []
prev_admin_subnet: undef
prev_management_floating_address: derived
prev_apiserver_oidc: {{}}

prev_etcd_root_ca_cert: ''
prev_docker_registries: {{'gcr.io': {{'url': None}}, 'icr.io': {{'url': 'icr.io'}}, \
'quay.io': {{'url': 'mirror.example:5000', 'password': 's3cret'}}}}
"""
MIRROR = {"docker_registries": {"quay.io": {"url": "mirror.example:5000"}}}


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch):
    monkeypatch.setattr(control_plane, "exists", lambda host: False)


def save_last_run(host, text=None):
    host.permanent_dir.mkdir(exist_ok=True)
    last_config.file_path(host).write_text(text or last_config.dump(last_config.build_content(host)))
    last_config.completed_flag_path(host).touch()
    if not text:
        host.record.put(start_index=host.config.start_index, settings=plan.settings_digests(host))


def costs(host):
    return {key: change["cost"] for key, change in plan.changes_since_last_run(host).items()}


def test_the_file_has_the_playbooks_39_keys_in_order(tmp_path):
    saved = yaml.safe_load(last_config.dump(last_config.build_content(make_host(tmp_path, MIRROR))))
    original = yaml.safe_load(FILE_OF_2019_PLAYBOOK)
    registries = {name: original.pop(name) for name in list(original) if not name.startswith("prev_")}
    assert len(saved) == 39
    assert list(saved.items()) == list((original | {"prev_docker_registries": registries}).items())


CHOICES = {
    "system_mode": ["Duplex", "duplex-direct"],
    "timezone": ["Europe/Tallinn", "EST"],
    "dns_servers": [["2001:DB8::53", "192.0.2.53"], ["1:2:3:4:5:6:7:8"], ["2001:db8::"]],
    "management_dynamic_address_allocation": [False],
    "pxeboot_start_address": ["169.254.202.9", "derived"],
    "docker_http_proxy": [PROXY, "", "undef"],
    "docker_no_proxy": [[], ["b.example", "A.example"], ["[fd01::100]:5000"], ["no"]],
    "docker_registries": [{}, {"unified": {"url": "[fd01::1]:5000/x"}}, {"gcr.io": {"url": "gcr.io"}}],
    "apiserver_cert_sans": [[], ["fd00::2", "*.example.com", "null"]],
    "apiserver_oidc": [{}, OIDC, OIDC | {"client_id": "0123"}],
    "k8s_root_ca_cert": [""],
    "start_index": [1],
}


@given(
    values=st.fixed_dictionaries(
        {}, optional={key: st.sampled_from(choices) for key, choices in CHOICES.items()}
    ),
    family=st.sampled_from([{}, IPV6]),
)
def test_whatever_was_saved_reads_back_as_unchanged(tmp_path_factory, values, family):
    host = make_host(tmp_path_factory.mktemp("replay"), family | values)
    save_last_run(host)
    assert (plan.changes_since_last_run(host), plan.build(host)["cost"]) == ({}, "nothing")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "index"), [(FILE_OF_2019_PLAYBOOK, 2), (FILE_OF_CURRENT_PLAYBOOK, 1)], ids=["2019", "today"]
)
def test_a_file_of_the_playbook_is_understood(tmp_path, text, index, line_end):
    save_last_run(make_host(tmp_path), text.replace("\n", line_end))
    assert plan.changes_since_last_run(make_host(tmp_path, MIRROR, start_index=index)) == {}
    assert plan.changes_since_last_run(make_host(tmp_path, start_index=index)) == {
        "docker_registries": {"old": {"quay.io": "mirror.example:5000"}, "new": None, "cost": "in_place"}
    }
    assert costs(make_host(tmp_path, MIRROR, start_index=3 - index)) == {
        "pxeboot_start_address": "in_place",
        "management_start_address": "in_place",
        "cluster_host_start_address": "rebuild",
    }


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("prev_management_subnet: nonsense", "prev_management_subnet"),
        ("prev_cluster_pod_subnet: 172.16.0.0/16,fd03::/64", "prev_cluster_pod_subnet: .*Dual stack"),
        ("prev_pxeboot_end_address: 7", "prev_pxeboot_end_address"),
        ("prev_external_oam_floating_address:", "prev_external_oam_floating_address"),
        ("prev_docker_registries: [s3cret]", "of the wrong type"),
        ("prev_docker_http_proxy: [s3cret", "not valid YAML"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, line, error):
    host = make_host(tmp_path)
    save_last_run(host, f"{COMMON_LINES}{line}\n")
    with pytest.raises(InputError, match=f"last_bootstrap_config.yml.*{error}") as caught:
        plan.changes_since_last_run(host)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("edit", "cost"),
    [
        ("system_mode: duplex", "in_place"),
        ("timezone: Europe/Tallinn", "nothing"),
        ("dns_servers: [192.0.2.53]", "nothing"),
        ("distributed_cloud_role: subcloud", "nothing"),
        (MIRROR, "in_place"),
        ({"docker_https_proxy": PROXY}, "in_place"),
        ("docker_no_proxy: [a.example]", "nothing"),
        ("apiserver_cert_sans: [a.example]", "in_place"),
        ({"apiserver_oidc": OIDC}, "in_place"),
        ("management_subnet: 192.168.10.0/24", "in_place"),
        ("management_start_address: 192.168.204.5", "in_place"),
        ("external_oam_floating_address: 10.10.10.9", "in_place"),
        ("external_oam_node_1_address: 10.10.10.9", "in_place"),
        ("external_oam_gateway_address: 10.10.10.254", "nothing"),
        ("cluster_host_subnet: 192.168.207.0/24", "rebuild"),
        ("cluster_host_subnet: 192.168.206.0/25", "in_place"),
        ("cluster_host_start_address: 192.168.206.9", "rebuild"),
        ("cluster_pod_subnet: 172.17.0.0/16", "rebuild"),
        ("cluster_service_subnet: 10.112.0.0/12", "rebuild"),
        ("cluster_host_dynamic_address_allocation: false", "nothing"),
        ("management_end_address: 192.168.204.12", "nothing"),
        ("cluster_host_end_address: 192.168.206.99", "nothing"),
        ("cluster_service_end_address: 10.100.0.0", "nothing"),
        ("pxeboot_subnet: 169.254.203.0/24", "in_place"),
        ("management_multicast_subnet: 239.1.2.0/28", "nothing"),
        ("is_secure_registry: false", "in_place"),
        ("sysctls: {vm.swappiness: 1}", "in_place"),
        ("helm: {releases: {a: {chart: a/b, values: {tcp: {53: dns, other: x}}}}}", "in_place"),
    ],
    ids=str,
)
def test_each_edit_has_its_cost(tmp_path, edit, cost):
    save_last_run(make_host(tmp_path))
    host = make_host(tmp_path, edit)
    assert costs(host) == dict.fromkeys(parse_yaml(edit), cost)
    assert plan.build(host)["cost"] == cost


@pytest.mark.parametrize(
    "edit",
    [
        "dns_servers: [8.8.4.4, 8.8.8.8]",
        "{management_start_address: 192.168.204.2, management_end_address: 192.168.204.14}",
        "{external_oam_node_0_address: 10.10.10.3, external_oam_node_1_address: 10.10.10.4}",
        "docker_registries: {quay.io: {url: quay.io}, gcr.io: }",
        "{k8s_root_ca_cert: '', k8s_root_ca_key: '', apiserver_oidc: {}, apiserver_cert_sans: []}",
        "{manage_loopback: false, manage_resolver: false}",
    ],
)
def test_spelling_out_a_default_is_not_a_change(tmp_path, edit):
    save_last_run(make_host(tmp_path))
    assert plan.changes_since_last_run(make_host(tmp_path, edit)) == {}


def test_a_new_ca_needs_a_rebuild_and_dropping_its_path_does_not(tmp_path):
    with_ca = make_host(tmp_path, k8s_root_ca_cert="/ca.crt", k8s_root_ca_key="/ca.key")
    save_last_run(make_host(tmp_path))
    assert plan.build(with_ca)["cost"] == "rebuild"
    save_last_run(with_ca)
    assert plan.build(make_host(tmp_path))["cost"] == "nothing"


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        ({}, "docker_http_proxy"),
        ({"docker_http_proxy": PROXY.replace("s3cret", "s3cret2")}, "docker_http_proxy"),
        ({"docker_http_proxy": PROXY, "docker_no_proxy": ["a.example"]}, "docker_no_proxy"),
    ],
)
def test_a_proxy_changes_in_place_and_its_password_is_not_shown(tmp_path, edit, key):
    save_last_run(make_host(tmp_path, docker_http_proxy=PROXY))
    host = make_host(tmp_path, edit)
    assert costs(host) == {key: "in_place"}
    assert "s3cret" not in str(plan.build(host))


@pytest.mark.parametrize(
    "url", ["http://me:s3/cret@h:1", "http://me:12/s3cret@h:1", "http://me:s3@cret@h", "me:s3/cret@h:1"]
)
def test_a_proxy_that_the_playbook_saved_is_shown_without_its_password(tmp_path, url):
    host = make_host(tmp_path)
    save_last_run(host, FILE_OF_CURRENT_PLAYBOOK.replace("http_proxy: undef", f"http_proxy: {url}"))
    shown = plan.changes_since_last_run(host)["docker_http_proxy"]["old"]
    assert "me:********@h" in shown
    assert "cret" not in shown


def test_a_new_repository_password_is_a_change(tmp_path):
    def with_password(password):
        repository = {"url": "https://charts.example", "username": "me", "password": password}
        return make_host(tmp_path, helm={"repositories": {"own": repository}})

    save_last_run(with_password("s3cret"))
    assert (costs(with_password("s3cret")), costs(with_password("other"))) == ({}, {"helm": "in_place"})


def test_an_interrupted_run_is_finished_in_place(tmp_path):
    host = make_host(tmp_path)
    assert (plan.build(host)["last_run"], plan.build(host)["cost"]) == ("none", "first_run")
    save_last_run(host)
    last_config.completed_flag_path(host).unlink()
    assert (plan.build(host)["last_run"], plan.build(host)["cost"]) == ("incomplete", "in_place")


def test_a_running_cluster_decides_what_needs_a_rebuild(tmp_path, monkeypatch):
    save_last_run(make_host(tmp_path))
    monkeypatch.setattr(control_plane, "exists", lambda host: True)
    monkeypatch.setattr(
        control_plane, "observed_identity", lambda host: {"cluster_pod_subnet": "172.17.0.0/16"}
    )
    monkeypatch.setattr(control_plane, "PKI_DIR", tmp_path)
    assert plan.build(make_host(tmp_path, cluster_pod_subnet="172.17.0.0/16"))["cost"] == "nothing"
    refused = plan.build(make_host(tmp_path))
    assert refused["cost"] == "rebuild"
    assert refused["comment"].endswith(f"allow_rebuild to {refused['rebuild_id']}.")
    assert (
        "will save a backup"
        in plan.build(make_host(tmp_path, allow_rebuild=refused["rebuild_id"]))["comment"]
    )
