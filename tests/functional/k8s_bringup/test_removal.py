"""What happens to the things in a cluster when they leave pillar, against a real etcd and API server."""

import gzip
import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import yaml

from estate_lab.k8s.images import build_tar
from estate_lab.web import Response, Server
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import PlanExceededError
from saltext_estate.core.plan.result import Result
from saltext_estate.k8s_bringup import steps
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import helm_cli, history, releases, repositories
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes, scheduling
from saltext_estate.k8s_bringup.kubeadm import join, kubeadm_cli, version_skew
from saltext_estate.k8s_bringup.removal import forget
from saltext_estate.k8s_bringup.removal import step as removal
from saltext_estate.k8s_bringup.runner import survey
from tests.contract.contract import (
    RemovalContract,
    Subject,
    assert_apply_equals_plan,
    assert_converged,
    listed,
)
from tests.contract.local_estate import LocalEstate
from tests.functional.k8s_bringup.objects import NODE, WIDGETS, create, get, kube_object, workload
from tests.unit.k8s_bringup.hosts import actions, apply_step, converge, plan_step, run_step, run_steps

pytestmark = pytest.mark.system

BAD_TAINT = {"key": "bad", "value": "true", "effect": "NoExecute"}
whole_run = run_steps(manifests.apply, releases.converge, removal.converge)


def config_map(name, meta=(), **data):
    return kube_object("ConfigMap", name, meta=meta, data=data)


def records_dir(host):
    return Path(host.opts["pki_dir"], "estate", "records")


def missing_consent(plan):
    return {change.address.name: change.needs_consent for change in plan.changes if change.needs_consent}


def test_a_created_object_is_deleted_and_a_moved_one_stays(server, host, tmp_path):
    moved = kube_object("ClusterRole", "moved", "rbac.authorization.k8s.io/v1")
    run_step(whole_run, host(config_map("dropped", a="1"), moved))
    (tmp_path / "other.yaml").write_text(json.dumps(moved))
    reverted = host(manifests=str(tmp_path / "other.yaml"))
    unplanned = run_step(whole_run, reverted)
    assert (unplanned["changes"], "object:ConfigMap default/dropped" in unplanned["warnings"][0]) == (
        {},
        True,
    )
    assert converge(whole_run, reverted) == {"ConfigMap default/dropped": {"old": "present", "new": None}}
    assert (get(server, "configmap/dropped"), bool(get(server, "clusterrole/moved"))) == (None, True)


def test_a_namesake_is_not_deleted(server, host):
    run_step(whole_run, host(config_map("namesake", a="1")))
    plan = plan_step(whole_run, host())
    server.kubectl("delete", "configmap/namesake")
    create(server, config_map("namesake", a="1"))
    assert (len(plan.changes), apply_step(whole_run, host(), plan).changes) == (1, [])
    assert get(server, "configmap/namesake")


def test_a_patched_object_gets_back_what_it_had(server, host):
    env = [{"name": "Z", "value": "z"}, {"name": "A", "value": "a"}]
    containers = [{"name": "main", "image": "theirs", "env": env}]
    create(
        server,
        workload("Deployment", "theirs", {"app": "theirs"}, pod={"containers": containers}, replicas=0),
    )
    before = get(server, "deployment/theirs")["spec"]
    container = {
        "name": "main",
        "image": "ours",
        "env": [
            {"name": "Z", "value": "1"},
            {"name": "A", "value": "2"},
            {"name": "PASSWORD", "value": "s3cret"},
        ],
        "livenessProbe": {"exec": {"command": ["true"]}},
    }
    pod = {"containers": [container, {"name": "sidecar", "image": "ours"}]}
    declared = host(kube_object("Deployment", "theirs", "apps/v1", spec={"template": {"spec": pod}}))
    run_step(whole_run, declared)
    server.kubectl("label", "deployment/theirs", "added=since")
    plan = plan_step(whole_run, host())
    assert [change.action for change in plan.changes] == ["update", "forget"]
    assert "s3cret" not in str([plan, *map(Path.read_text, records_dir(declared).rglob("*.json"))])
    converge(whole_run, host())
    after = get(server, "deployment/theirs")
    assert (after["spec"], after["metadata"]["labels"]) == (before, {"added": "since"})


@pytest.mark.parametrize(("ending", "value"), [("plan", "theirs"), ("forget", "ours")])
def test_a_replaced_field_stays_until_it_is_restored_or_forgotten(server, host, ending, value):
    name = f"field-{ending}"
    create(server, config_map(name, replaced="theirs"))
    run_step(whole_run, host(config_map(name, replaced="ours", added="1", kept="1")))
    reverted = host(config_map(name, kept="1"))
    assert "(data.replaced) has left pillar" in run_step(whole_run, reverted)["warnings"][0]
    assert get(server, f"configmap/{name}")["data"] == {"replaced": "ours", "kept": "1"}
    if ending == "plan":
        converge(whole_run, reverted)
    else:
        run_step(partial(forget.forget_on_host, patterns=[f"k8s_bringup:{NODE}:object"]), reverted)
    assert run_step(whole_run, host(config_map(name, kept="2")))["warnings"] == []
    assert get(server, f"configmap/{name}")["data"] == {"replaced": value, "kept": "2"}


def test_a_replaced_secret_is_not_recorded_and_stays(server, host):
    create(server, kube_object("Secret", "theirs", data={"word": "b2xk"}))
    declared = host(kube_object("Secret", "theirs", data={"word": "bmV3", "added": "bmV3"}))
    run_step(whole_run, declared)
    assert "b2xk" not in next(records_dir(declared).rglob("*.json")).read_text()
    changes = converge(whole_run, host())["Secret default/theirs"]
    assert (changes["data.added"], "not known" in changes["data.word"]["new"]) == (
        {"old": MASK, "new": None},
        True,
    )
    assert get(server, "secret/theirs")["data"] == {"word": "bmV3"}


def test_without_a_record_only_an_object_that_proves_its_origin_is_deleted(server, api, host):
    def is_proven():  # the server takes the two times a moment apart
        api.delete("/api/v1/namespaces/default/configmaps/proven")
        api.apply(objects[0], False, "default")
        metadata = api.find(objects[0], "default")["metadata"]
        return metadata["creationTimestamp"] == metadata["managedFields"][0]["time"]

    objects = [config_map("proven", a="1"), config_map("unproven", a="1")]
    assert is_proven() or is_proven()
    create(server, config_map("unproven", a="0"))
    api.apply(objects[1], False, "default")
    assert plan_step(whole_run, host()).changes == []
    assert run_step(whole_run, host(*objects))["changes"] == {}
    plan = plan_step(whole_run, host())
    assert actions(plan) == {
        "object:ConfigMap default/proven": "delete",
        "object:ConfigMap default/unproven": "forget",
    }
    apply_step(whole_run, host(), plan)
    assert get(server, "configmap/unproven")["data"] == {"a": "1"}


def test_what_holds_data_needs_consent_and_must_hold_nothing_declared(server, host):
    names = [
        "Widget.example.test widgets/first",
        "Namespace widgets",
        "CustomResourceDefinition widgets.example.test",
    ]
    run_step(whole_run, host(WIDGETS))
    plan = plan_step(whole_run, host())
    assert [f'add "{name}" to k8s_bringup:allow_delete' in missing_consent(plan)[name] for name in names] == [
        True
    ] * 3
    assert apply_step(whole_run, host(), plan).changes == []
    plan = plan_step(whole_run, host(next(yaml.safe_load_all(WIDGETS)), allow_delete=names))
    assert ["would delete Widget widgets/first" in text for text in missing_consent(plan).values()] == [
        True
    ] * 2
    plan = plan_step(whole_run, host(allow_delete=names[1:]))
    assert [f'add "{names[0]}"' in missing_consent(plan)[name] for name in names] == [True] * 3
    allowed = host(allow_delete=[names[0], names[2]])
    applied = apply_step(whole_run, allowed, plan_step(whole_run, allowed))
    assert [change.address.name for change in applied.changes] == [names[0], names[2]]
    assert (get(server, "crd/widgets.example.test"), bool(get(server, "namespace/widgets"))) == (None, True)


def test_a_release_is_uninstalled_with_consent_and_then_its_namespace_shows(api, host, release):
    run_step(whole_run, release("shop", namespace="shop"))
    run_step(whole_run, release("shop", namespace="shop", settings={"upgraded": "yes"}))
    assert list(missing_consent(plan_step(whole_run, host()))) == ["shop/shop", "Namespace shop"]
    plan = plan_step(whole_run, host(allow_delete="Namespace shop"))
    assert 'add "release shop/shop"' in missing_consent(plan)["Namespace shop"]
    allowed = host(allow_delete="release shop/shop")
    assert run_step(whole_run, allowed)["changes"] == {}
    applied = apply_step(whole_run, allowed, plan_step(whole_run, allowed))
    assert (actions(applied), history.read_revisions(api, "shop", "shop")) == (
        {"release:shop/shop": "delete"},
        [],
    )


@pytest.mark.long
def test_a_release_with_a_crd_goes_only_after_the_objects_of_that_kind(server, host, release, tmp_path):
    gadget, crd, _ = yaml.safe_load_all(WIDGETS.replace("widget", "gadget").replace("Widget", "Gadget"))
    gadget["metadata"]["namespace"] = "default"
    files = {"Chart.yaml": {"apiVersion": "v2", "name": "op", "version": "1.0.0"}, "templates/crd.yaml": crd}
    archive = build_tar({f"op/{name}": json.dumps(content).encode() for name, content in files.items()})
    (tmp_path / "op.tgz").write_bytes(gzip.compress(archive))
    run_step(whole_run, release("op", chart=str(tmp_path / "op.tgz")))
    run_step(manifests.apply, host(gadget))
    names = ["Gadget.example.test default/first", "release default/op"]
    plan = plan_step(whole_run, host(gadget, allow_delete=names))
    assert "would delete Gadget default/first" in missing_consent(plan)["default/op"]
    plan = plan_step(whole_run, host(allow_delete=names[1]))
    assert f'add "{names[0]}"' in missing_consent(plan)["default/op"]
    assert list(converge(whole_run, host(allow_delete=names))) == names


def test_an_object_that_moves_into_a_chart_and_back_is_never_deleted(server, host, release):
    meta = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "mover", "meta.helm.sh/release-namespace": "default"},
    }
    run_step(whole_run, host(config_map("mover", meta, a="b")))
    uid = get(server, "configmap/mover")["metadata"]["uid"]
    changes = converge(whole_run, release("mover", settings={"a": "b"}))
    assert "in the release default/mover" in changes["object ConfigMap default/mover"]["new"]
    moved_back = host(config_map("mover", a="b"), allow_delete="release default/mover")
    plan = plan_step(whole_run, moved_back)
    assert "would also delete ConfigMap default/mover" in missing_consent(plan)["default/mover"]
    apply_step(whole_run, moved_back, plan)
    assert get(server, "configmap/mover")["metadata"]["uid"] == uid


@pytest.mark.long
@pytest.mark.parametrize("case", ["unrecorded", "namesake"])
def test_a_release_that_the_pack_may_not_have_installed_stays(api, host, release, tmp_path, case):
    declared = release(case)
    run_step(whole_run, declared)
    if case == "unrecorded":
        shutil.rmtree(records_dir(declared))
        run_step(whole_run, declared)
    else:
        helm_cli.run(declared, "uninstall", case)
        helm_cli.run(declared, "install", "--set=replicas=0", case, str(tmp_path / "hello.tgz"))
    changes = converge(whole_run, host(allow_delete=f"release default/{case}"))
    assert (len(changes), len(history.read_revisions(api, "default", case))) == (case == "unrecorded", 1)


@pytest.mark.usefixtures("release")
def test_only_a_repository_that_the_pack_added_is_removed(host):
    with Server(lambda request: Response(200, b"apiVersion: v1\nentries: {}\n"), None) as charts:
        helm_cli.run(host(), "repo", "add", "theirs", charts.url)
        run_step(whole_run, host(helm={"repositories": {"ours": charts.url, "theirs": charts.url}}))
    plan = plan_step(whole_run, host())
    assert actions(plan) == {"repository:ours": "delete", "repository:theirs": "forget"}
    apply_step(whole_run, host(), plan)
    assert list(repositories.read_configured(host())) == ["theirs"]


def test_a_label_gets_back_the_value_that_it_replaced(server, host):
    server.kubectl("label", "node", NODE, "zone=theirs")
    for value in ("a", "b"):
        registration = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": f"zone={value}"}}}
        run_step(scheduling.label_controller, host(kubeadm_config={"InitConfiguration": registration}))
    changes = converge(scheduling.label_controller, host())
    assert changes == {f"labels of {NODE}": {"zone": {"old": "b", "new": "theirs"}}}


def read_taints(api, name):
    return api.get(nodes.path_of(name))["spec"].get("taints", [])


def test_the_controller_loses_a_taint_with_the_kubeadm_settings_that_had_it(api, host):
    scheduling.replace_taints(host(), [], [BAD_TAINT])
    assert [taint["key"] for taint in read_taints(api, NODE)] == ["bad"]
    scheduling.replace_taints(host(), [BAD_TAINT], [])
    assert read_taints(api, NODE) == []


@pytest.fixture
def taint_step(api):
    """Return a step that gives a worker's node these taints."""

    def make_step(name, taints):
        declared = nodes.DeclaredNode(name, {}, taints, name)
        return lambda host, recorder: nodes.converge(
            host, recorder, api, host.open_ownership(recorder.dry_run), declared
        )

    return make_step


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_taint_of_the_join_is_not_put_back_and_is_removed_only_on_record(
    server, api, host, taint_step, is_recorded
):
    name = f"joined-{int(is_recorded)}"
    taints = {"bad:NoExecute": "true", "cni-not-ready:NoSchedule": ""}
    if is_recorded:
        nodes.track_join(host().open_ownership(False), nodes.DeclaredNode(name, {}, taints, name))
    server.add_node(name)
    server.kubectl("taint", "node", name, "bad=true:NoExecute", "theirs:NoSchedule")
    unchanged = run_step(taint_step(name, taints), host())
    assert (unchanged["changes"], "cni-not-ready" in str(unchanged["warnings"])) == ({}, not is_recorded)
    plan = plan_step(taint_step(name, {}), host())
    assert actions(plan) == {f"node:{name}": "update" if is_recorded else "forget"}
    apply_step(taint_step(name, {}), host(), plan)
    assert {taint["key"] for taint in read_taints(api, name)} == (
        {"theirs"} if is_recorded else {"theirs", "bad"}
    )


def test_a_plan_does_not_remove_a_taint_that_it_does_not_show(server, host, taint_step):
    server.add_node("unplanned")
    run_step(taint_step("unplanned", {}), host())
    plan = plan_step(taint_step("unplanned", {}), host())
    converge(taint_step("unplanned", {"bad:NoExecute": "true"}), host())
    with pytest.raises(PlanExceededError, match="taint bad:NoExecute"):
        apply_step(taint_step("unplanned", {}), host(), plan)


class Cluster(Subject):
    """A controller and two workers that have joined. Of the steps, only those that use the API run."""

    system = "k8s_bringup"
    rounds = 1

    def __init__(self, estate, api):
        self.estate = estate
        self.api = api
        self.plan_path = estate.folder / "plan.json"
        self.run_settings = {"controller": "c", "waves": [{"hosts": ["w1", "w2"]}]}
        estate.pillar["master"] = {"k8s_bringup": {"run": self.run_settings}}
        self.settings = {
            name: {
                "node_name": name,
                "advertise_address": "192.0.2.10",
                "state_dir": str(estate.folder / name),
            }
            | {"role": "controller" if name == "c" else "worker"}
            for name in ("c", "w1", "w2")
        }
        for name, settings in self.settings.items():
            estate.add_minion(name, {"k8s_bringup": settings})
        self._log = []
        self._versions = self._read_versions()

    def _read_objects(self):
        config_maps = self.api.list_objects("/api/v1/namespaces/default/configmaps")
        return {
            **{f"c:object:ConfigMap default/{item['metadata']['name']}": item for item in config_maps},
            **{f"{name}:node:{name}": self.api.get(nodes.path_of(name)) for name in self.settings},
        }

    def _read_versions(self):
        objects = self._read_objects()
        return {(address, item["metadata"]["resourceVersion"]) for address, item in objects.items() if item}

    def writes(self):
        versions = self._read_versions()
        self._log += sorted({f"{self.system}:{address}" for address, _ in versions ^ self._versions})
        self._versions = versions
        return list(self._log)

    def contents(self):
        return {
            address: (item["metadata"].get("labels"), item.get("data"), item.get("spec"))
            for address, item in self._read_objects().items()
        }

    def extend_pillar(self, rng):
        name = f"extra-{rng.randrange(10**6)}"
        (self.estate.files / f"{name}.yaml").write_text(json.dumps(config_map(name, a="1")))
        self.settings["c"]["manifests"] = [{"source": f"salt://{name}.yaml", "namespace": "default"}]
        registration = {
            "taints": [BAD_TAINT | {"key": name}],
            "kubeletExtraArgs": {"node-labels": f"{name}=1"},
        }
        self.settings["w1"]["kubeadm_config"] = {"JoinConfiguration": {"nodeRegistration": registration}}

        def revert():
            del self.settings["c"]["manifests"], self.settings["w1"]["kubeadm_config"]

        return revert

    def lose_record(self):
        shutil.rmtree(next(self.estate.folder.glob("c/**/estate/records")))


@pytest.fixture
def subject(server, api, host, tmp_path, monkeypatch):
    names = ("labels_set", "manifests_applied", "leftovers_removed")
    kept_steps = {name: steps.STEPS[name] for name in names}
    monkeypatch.setattr(steps, "STEPS", kept_steps | {"pods_ready": steps.Step(lambda host, recorder: None)})
    monkeypatch.setattr(control_plane, "cluster_id", lambda identity: "the cluster")
    monkeypatch.setattr(join, "membership", lambda host, cluster: "member")
    monkeypatch.setattr(kubeadm_cli, "cluster_version", lambda host: "v1.34.0")
    monkeypatch.setattr(kubeadm_cli, "kubeadm_version", lambda: "v1.34.0")
    for name in ("c", "w1", "w2"):
        api.delete(nodes.path_of(name))
        server.add_node(name)
    return Cluster(LocalEstate(tmp_path / "estate", monkeypatch), api)


class TestRoundTrip(RemovalContract):
    test_what_is_forgotten_stays_and_is_no_longer_shown = None
    test_a_lost_record_removes_nothing = None


@pytest.mark.long
class TestRemovalsInFull(RemovalContract):
    @pytest.fixture(autouse=True)
    def more_rounds(self, subject):
        subject.rounds = 3


def test_a_worker_that_joined_a_new_cluster_loses_a_reverted_taint(server, api, subject, monkeypatch):
    def register(host, recorder, **arguments):
        server.add_node("w1")
        api.patch(nodes.path_of("w1"), {"spec": {"taints": [BAD_TAINT]}})

    def membership(host, cluster):
        return "member" if host.opts["id"] in cluster["nodes"] else "none"

    api.delete(nodes.path_of("w1"))
    subject.settings["w1"]["kubeadm_config"] = {
        "JoinConfiguration": {"nodeRegistration": {"taints": [BAD_TAINT]}}
    }
    with monkeypatch.context() as patch:
        patch.setattr(survey, "survey_controller", lambda *arguments: (Result(), None))
        patch.setattr(version_skew, "check_worker", lambda cluster: None)
        patch.setattr(join_tokens, "issue", lambda *arguments: {"sealed": {"w1": ""}, "ids": []})
        patch.setattr(join, "membership", membership)
        patch.setattr(join, "run", register)
        report = subject.estate.run("k8s_bringup.run")
        assert report.status == "ok", report.results
    del subject.settings["w1"]["kubeadm_config"]
    subject.plan()
    assert (subject.apply().status, read_taints(api, "w1")) == ("ok", [])


@pytest.mark.parametrize("ending", ["forgotten", pytest.param("deleted", marks=pytest.mark.long)])
def test_a_dropped_worker_shows_until_it_is_gone_or_forgotten(subject, ending):
    run = subject.estate.run
    assert run("k8s_bringup.run").status == "ok"
    assert run("estate.plan", target=["c", "w1"]).retcode == 0
    subject.run_settings["waves"] = [{"hosts": ["w1"]}]
    del subject.estate.pillar["w2"]
    plan = subject.plan()
    (change,) = listed(plan)
    assert (plan.retcode, change["address"], change["action"]) == (3, "k8s_bringup:c:node:w2", "delete")
    assert "k8s_bringup.remove_node" in plan.results["k8s_bringup:c"]["approvals"][change["address"]]
    assert (subject.apply().status, subject.writes()) == ("pending", [])
    if ending == "forgotten":
        assert run("estate.forget", address=change["address"]).status == "ok"
    else:
        subject.api.delete(nodes.path_of("w2"))
    assert listed(subject.plan()) == []


@pytest.mark.long
def test_every_worker_shows_once_the_run_itself_has_left_pillar(subject):
    assert_apply_equals_plan(subject)
    assert_converged(subject)
    subject.estate.pillar = {"master": {}, "c": subject.estate.pillar["c"]}
    assert {change["address"] for change in listed(subject.plan())} == {
        "k8s_bringup:c:node:w1",
        "k8s_bringup:c:node:w2",
    }
