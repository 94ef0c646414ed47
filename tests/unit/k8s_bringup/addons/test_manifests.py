"""The files that pillar names, through Salt's real file client and Jinja."""

import json
from dataclasses import replace

import pytest
import salt.config
import salt.loader

from saltext_estate.core.errors import InputError
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.cluster import pod_status
from tests.unit.k8s_bringup.hosts import make_host

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"


@pytest.fixture(scope="module")
def file_root(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def opts(file_root, tmp_path_factory):
    root = tmp_path_factory.mktemp("minion")
    return {**salt.config.minion_config(None)} | {
        "id": "node-a",
        "cachedir": str(root),
        "pki_dir": str(root / "pki"),
        "extension_modules": str(root / "extmods"),
        "file_client": "local",
        "file_roots": {"base": [str(file_root)]},
        "fileserver_list_cache_time": 0,
        "grains": {"id": "node-a", "os": "Debian", "os_family": "Debian", "kernel": "Linux"},
        "pillar": {},
    }


@pytest.fixture(scope="module")
def functions(opts):
    return salt.loader.minion_mods(opts, utils=salt.loader.utils(opts))


@pytest.fixture
def host_with_manifest(tmp_path, opts, functions):
    def make(content, settings=None, **manifest):
        path = tmp_path / "a.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        host = make_host(tmp_path, settings, functions, manifests=[{"source": str(path), **manifest}])
        return replace(host, opts=opts)

    return make


@pytest.mark.parametrize("remote", [True, False])
def test_a_folder_is_the_same_on_the_host_and_on_the_file_server(tmp_path, file_root, functions, remote):
    for name in ("in/a.tar", "in/.b.tar", "in/c.txt", "in/deeper/d.tar", "in-too/e.tar"):
        (file_root / name).parent.mkdir(parents=True, exist_ok=True)
        (file_root / name).write_text("first")
    base = "salt://" if remote else f"{file_root}/"
    sources = make_host(tmp_path, {}, functions).sources
    source = f"{base}in/a.tar"
    assert sources.list_files(f"{base}in/", ".tar") == [source]
    before = sources.digest(source), sources.change_stamp(source)
    (file_root / "in/a.tar").write_text("the second")
    assert {sources.digest(source), sources.change_stamp(source)}.isdisjoint(before)
    assert (
        sources.read_text(source)
        == sources.local_path(source, tmp_path / "new/copy").read_text()
        == "the second"
    )
    for read in (sources.read_text, sources.digest, sources.change_stamp):
        with pytest.raises(InputError, match=f"there is no {base}absent on"):
            read(f"{base}absent")


@pytest.mark.parametrize(
    "content",
    [
        f"---\n# nothing\n---\n{CONFIG_MAP}---\n",
        CONFIG_MAP.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG_MAP.encode("utf-16"),
        json.dumps(
            {"kind": "List", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]},
            indent="\t",
        ),
    ],
    ids=["empty documents", "windows", "powershell", "json list"],
)
def test_a_manifest_is_read_however_it_was_saved(host_with_manifest, content):
    ((item, namespace),) = manifests.load_objects(host_with_manifest(content, namespace="own"))
    assert (item, namespace) == ({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}, "own")


def test_a_template_gets_the_addresses_and_registries(host_with_manifest):
    text = CONFIG_MAP + "data: {a: '{{ addresses.cluster_pod.subnet }}', b: '{{ registries['quay.io'] }}'}\n"
    ((item, _),) = manifests.load_objects(host_with_manifest(text, template="jinja"))
    assert item["data"] == {"a": "172.16.0.0/16", "b": "quay.io"}


@pytest.mark.parametrize(
    "expression", ["pillar.k8s_bringup.node_name", "salt['pillar.get']('k8s_bringup:node_name')"]
)
def test_a_template_gets_the_pillar_of_this_run_and_not_the_minions_copy(host_with_manifest, expression):
    text = CONFIG_MAP + "data: {a: {{ EXPRESSION | json }}}\n".replace("EXPRESSION", expression)
    ((item, _),) = manifests.load_objects(host_with_manifest(text, template="jinja"))
    assert item["data"] == {"a": "node-a"}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("# nothing", "holds no object"),
        (f"{CONFIG_MAP}---\nkind: Secret\nmetadata: {{}}", "document 2: need apiVersion and metadata.name"),
        ("<html>s3cret</html>", "document 1: need apiVersion"),
        ("{kind: List, items: 3}", "document 1: need apiVersion"),
        (
            CONFIG_MAP.replace("name: a", "name: a, namespace: 7"),
            "document 1: need metadata.namespace, as text",
        ),
        (f"{CONFIG_MAP}---\n{CONFIG_MAP}", "ConfigMap a is declared twice"),
        ("a: s3cret\nb: {{ nothing }}", "cannot be rendered: .*'nothing' is undefined"),
        ("a: s3cret\nb: {{ 1 / 0 }}", "cannot be rendered: .*division by zero"),
        ("a: s3cret\n{% if %}", "cannot be rendered: Jinja syntax error"),
    ],
)
def test_a_bad_manifest_is_named_and_not_quoted(host_with_manifest, text, error):
    with pytest.raises(InputError, match=error) as caught:
        manifests.check_distinct(manifests.load_objects(host_with_manifest(text, template="jinja")))
    assert "s3cret" not in str(caught.value)


def test_the_pods_to_wait_for_depend_on_what_is_installed(host_with_manifest):
    text = "".join(
        f"---\n{{apiVersion: apps/v1, kind: DaemonSet, metadata: {meta}, spec: {spec}}}\n"
        for meta, spec in [
            (
                "{name: a, namespace: calico-system}",
                "{template: {metadata: {labels: {k8s-app: calico-node}}}}",
            ),
            ("{name: b}", "{template: {metadata: {labels: {app: sriovdp}}}}"),
            ("{name: c}", "{selector: , template: }"),
        ]
    )
    settings = {
        "kubeadm_config": {"InitConfiguration": {"skipPhases": ["addon/kube-proxy"]}},
        "pod_selectors": "app=own",
    }
    selectors = pod_status.required_selectors(host_with_manifest(text, settings))
    assert [(selector.namespace, selector.selector) for selector in selectors[3:]] == [
        ("kube-system", "k8s-app=kube-dns"),
        ("calico-system", "k8s-app=calico-node"),
        ("kube-system", "app=own"),
    ]
