"""The steps that talk to the cluster, against a real etcd and API server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from estate_lab.k8s.workloads import build_chart
from estate_lab.web import Response, Server
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.net import kube
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import history, releases
from saltext_estate.k8s_bringup.cluster import control_plane, health, pod_status, readiness, scheduling
from saltext_estate.k8s_bringup.config import Selector
from tests.functional.k8s_bringup.objects import CONTAINERS, NODE, WIDGETS, create, get, kube_object, workload
from tests.support import eventually
from tests.unit.k8s_bringup.hosts import actions, apply_step, converge, plan_step, run_step

pytestmark = pytest.mark.system

ROLE = "node-role.kubernetes.io/control-plane"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def set_status(server, name, status, namespace="default"):
    patch = ["--subresource=status", "--type=merge", f"--patch={json.dumps({'status': status})}"]
    server.kubectl("patch", "pod", name, f"--namespace={namespace}", *patch)


def add_pod(server, name, selector, status, namespace="default"):
    meta = {"namespace": namespace, "labels": dict([selector.split("=")])}
    create(server, kube_object("Pod", name, meta=meta, spec={"nodeName": NODE, "containers": CONTAINERS}))
    set_status(server, name, status, namespace)


def wait_for_pods(api, *labels, seconds=0):
    """Wait for the pods with these labels, and return the faults that remain."""
    selectors = [Selector(selector=label, namespace="default") for label in labels]
    try:
        pod_status.wait_until_ready(api, NODE, selectors, Deadline(seconds))
    except EstateError as error:
        return str(error).splitlines()[1:]
    return []


def test_apply_changes_only_what_differs_and_not_in_a_dry_run(server, host):
    first = workload("Deployment", "web", {"app": "web"}, replicas=0)
    assert run_step(manifests.apply, host(first), test=True)["changes"]
    assert get(server, "deployment/web") is None
    assert converge(manifests.apply, host(first)) == {"Deployment web": {"old": None, "new": "created"}}
    server.kubectl("label", "deployment/web", "somebody=else")
    server.kubectl("set", "image", "deployment/web", "main=images.test/other:2")
    image_change = {"old": "images.test/other:2", "new": "images.test/pause:1"}
    expected = {"Deployment web": {"spec.template.spec.containers[0].image": image_change}}
    assert run_step(manifests.apply, host(first), test=True)["changes"] == expected
    assert (
        get(server, "deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"]
        == image_change["old"]
    )
    assert converge(manifests.apply, host(first)) == expected
    assert get(server, "deployment/web")["metadata"]["labels"] == {"somebody": "else"}


def test_an_unchanged_object_is_not_written_and_a_dropped_key_is_removed(server, host):
    declared = host(kube_object("ConfigMap", "keys", data={"a": "é", "b": "2"}))
    converge(manifests.apply, declared)
    before = get(server, "configmap/keys")
    assert (run_step(manifests.apply, declared)["changes"], get(server, "configmap/keys")) == ({}, before)
    changes = converge(manifests.apply, host(kube_object("ConfigMap", "keys", data={"a": "é"})))
    assert changes == {"ConfigMap keys": {"data.b": {"old": "2", "new": None}}}
    assert get(server, "configmap/keys")["data"] == {"a": "é"}


def test_a_field_that_was_edited_after_the_plan_is_left_alone_and_named(server, host):
    converge(manifests.apply, host(kube_object("ConfigMap", "bound", data={"a": "1", "b": "1"})))
    declared = host(kube_object("ConfigMap", "bound", data={"a": "2", "b": "1"}))
    plan = plan_step(manifests.apply, declared)
    server.kubectl("patch", "configmap/bound", '--patch={"data": {"b": "by hand"}}')
    with pytest.raises(PlanExceededError, match=r"object:ConfigMap default/bound \(data.b\)"):
        apply_step(manifests.apply, declared, plan)
    assert get(server, "configmap/bound")["data"] == {"a": "1", "b": "by hand"}


def test_the_plan_of_a_new_cluster_covers_an_object_that_kubeadm_makes_too(server, host, monkeypatch):
    declared = host(kube_object("ConfigMap", "of-kubeadm", data={"a": "ours"}))
    with monkeypatch.context() as no_cluster:
        no_cluster.setattr(control_plane, "exists", lambda host: False)
        plan = plan_step(manifests.apply, declared)
    create(server, kube_object("ConfigMap", "of-kubeadm", data={"a": "theirs"}))
    declared.record.set_pending(manifests.PENDING_FIRST_APPLY)
    assert actions(apply_step(manifests.apply, declared, plan)) == actions(plan)
    assert not declared.record.is_pending(manifests.PENDING_FIRST_APPLY)


def test_server_defaults_are_not_a_change(host):
    resources = {"requests": {"cpu": 0.25, "memory": "1024Mi"}}
    containers = [CONTAINERS[0] | {"resources": resources, "ports": [{"containerPort": 53}]}]
    objects = [
        kube_object("ServiceAccount", "filled", meta={"creationTimestamp": None}),
        kube_object("ClusterRole", "system:filled", "rbac.authorization.k8s.io/v1", rules=[]),
        kube_object("Service", "filled", spec={"type": "NodePort", "ports": [{"port": 80}]}),
        workload("DaemonSet", "filled", {"app": "filled"}, pod={"containers": containers}),
    ]
    assert len(converge(manifests.apply, host(*objects))) == len(objects)


def test_a_secret_is_masked(server, host):
    converge(manifests.apply, host(kube_object("Secret", "login", stringData={"word": "s3cret-1"})))
    changes = converge(manifests.apply, host(kube_object("Secret", "login", stringData={"word": "s3cret-2"})))
    assert changes == {"Secret login": {"data.word": {"old": MASK, "new": MASK}}}
    assert get(server, "secret/login")["data"] == {"word": "czNjcmV0LTI="}


def test_a_crd_a_namespace_and_their_object_are_applied_in_one_run(server, host):
    assert len(converge(manifests.apply, host(WIDGETS))) == 3
    assert get(server, "widget/first", "--namespace=widgets")["spec"] == {"size": 3}


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("item", "error"),
    [
        (kube_object("ConfigMap", "bad", dta={"a": "b"}), "ConfigMap bad: .*dta"),
        (workload("Deployment", "bad", {"a": "b"}, replicas="two"), "Deployment bad: .*spec.replicas"),
        (workload("Deployment", "bad", {"a": "b"}, replicas=-1), "Deployment bad: .*spec.replicas"),
        (
            kube_object("DaemonSet", "bad", "extensions/v1beta1"),
            "does not serve DaemonSet in extensions/v1beta1",
        ),
        (kube_object("Secret", "bad", stringData={"pin": 5353535}), "Secret bad: .*pin"),
        (kube_object("Secret", "bad", stringData=['s3cret"\n']), "Secret bad: .*stringData"),
        (kube_object("Secret", "bad", data={"word": "s3cret!"}), "Secret bad: .*base64"),
        (kube_object("Secret", "bad", stringdata={"word": "s3cret"}), "Secret bad: .*stringdata"),
    ],
)
def test_a_bad_object_is_a_clear_error_that_is_not_retried(api, dry_run, item, error):
    with pytest.raises((kube.RejectedError, kube.UnknownKindError), match=error) as caught:
        api.apply(item, dry_run, "default")
    assert "s3cret" not in str(caught.value)
    assert "5353535" not in str(caught.value)


def test_no_namespace_is_guessed(api):
    with pytest.raises(EstateError, match="ConfigMap lost names no namespace"):
        api.apply(kube_object("ConfigMap", "lost"), False)


def test_a_failure_reports_what_was_applied_before_it(host):
    with pytest.raises(EstateError, match=r"ConfigMap nowhere/second: .*not found") as caught:
        run_step(
            manifests.apply,
            host(
                kube_object("ConfigMap", "first"),
                kube_object("ConfigMap", "second", meta={"namespace": "nowhere"}),
            ),
        )
    assert list(to_salt_changes(caught.value.changes)) == ["ConfigMap first"]


def test_a_long_list_comes_in_pages_and_deleting_twice_is_fine(api, monkeypatch):
    monkeypatch.setattr(kube, "_PAGE", 2)
    path = "/api/v1/namespaces/default/configmaps"
    for name in "abcde":
        api.apply(kube_object("ConfigMap", name, meta={"labels": {"paged": "yes"}}), False, "default")
    api.delete(f"{path}/c")
    api.delete(f"{path}/c")
    config_maps = api.list_objects(path, label_selector="paged in (yes)")
    assert [item["metadata"]["name"] for item in config_maps] == list("abde")


def test_coredns_goes_from_simplex_to_duplex_and_back(server, host):
    def placement():
        spec = get(server, "deployment/coredns", "--namespace=kube-system")["spec"]
        pod = spec["template"]["spec"]
        return (
            spec["replicas"],
            pod["nodeSelector"],
            sorted(rule[:8] for rule in pod["affinity"]["podAntiAffinity"]),
        )

    assert "no CoreDNS" in run_step(scheduling.place_coredns, host())["comment"]
    linux = {"kubernetes.io/os": "linux"}
    preferred = [{"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname"}}]
    pod = {
        "nodeSelector": linux,
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    }
    create(
        server,
        workload("Deployment", "coredns", {"k8s-app": "dns"}, {"namespace": "kube-system"}, pod, replicas=2),
    )
    changes = converge(scheduling.place_coredns, host())
    assert changes == {"Deployment kube-system/coredns": {"spec.replicas": {"old": 2, "new": 1}}}
    converge(scheduling.place_coredns, host(system_mode="duplex"))
    assert placement() == (2, linux | {ROLE: ""}, ["preferre", "required"])
    converge(scheduling.place_coredns, host())
    assert placement() == (1, linux, ["preferre"])


def test_only_the_control_plane_taint_is_removed_and_added(server, host):
    def taints():
        return {taint["key"] for taint in get(server, "node/tainted")["spec"]["taints"]}

    server.add_node("tainted")
    keys = [ROLE, "node-role.kubernetes.io/master", "own"]
    server.kubectl("taint", "node", "tainted", *(f"{key}:NoSchedule" for key in keys))
    assert list(converge(scheduling.manage_taint, host(node_name="tainted"))) == ["taints of tainted"]
    assert taints() == {"own"}
    converge(scheduling.manage_taint, host(node_name="tainted", schedule_on_controller=False))
    assert taints() == {"own", ROLE}
    server.kubectl("delete", "node/tainted")
    with pytest.raises(EstateError, match='"tainted" not found'):
        run_step(scheduling.manage_taint, host(node_name="tainted"))


def test_a_wait_passes_while_an_old_pod_terminates(server, api):
    add_pod(server, "old", "app=replaced", READY)
    server.kubectl("delete", "pod/old", "--wait=false")
    assert wait_for_pods(api, "app=replaced") == ["no pod in default matches app=replaced"]
    set_status(server, "old", {"conditions": [{"type": "Ready", "status": "False"}]})
    add_pod(server, "evicted", "app=replaced", {"phase": "Failed", "reason": "Evicted"})
    add_pod(server, "new", "app=replaced", READY)
    assert wait_for_pods(api, "app=replaced") == []
    assert get(server, "pod/old")["metadata"]["deletionTimestamp"]


def test_a_wait_continues_until_a_pod_matches(server, api, monkeypatch):
    results = []
    find_faults = pod_status.find_faults

    def record_faults(*arguments):
        results.append(find_faults(*arguments))
        return results[-1]

    monkeypatch.setattr(pod_status, "find_faults", record_faults)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait_for_pods, api, "app=late", seconds=60)
        eventually(lambda: results)
        add_pod(server, "late", "app=late", READY)
    assert (results[0], waiting.result()) == (["no pod in default matches app=late"], [])


def test_a_timeout_names_each_pod_and_why(server, api):
    def container(**state):
        return {"containerStatuses": [CONTAINERS[0] | {"ready": False, "state": state}]}

    add_pod(server, "a", "app=ill", container(waiting={"reason": "ErrImagePull", "message": "no such image"}))
    add_pod(server, "b", "app=ill", container(running={}))
    add_pod(
        server, "c", "app=ill", container(terminated={"exitCode": 3, "reason": "Error", "message": "s3cret"})
    )
    add_pod(server, "d", "app=ill", READY)
    spec = {"containers": CONTAINERS, "nodeSelector": {"no": "where"}}
    create(server, kube_object("Pod", "e", meta={"labels": {"app": "ill"}}, spec=spec))
    eventually(lambda: get(server, "pod/e")["status"].get("conditions"))
    faults = wait_for_pods(api, "app=ill", "app=none")
    assert faults.pop(3).startswith("pod default/e: Unschedulable (0/")
    assert faults == [
        "pod default/a: container main: ErrImagePull (no such image)",
        "pod default/b: container main: running, but not ready",
        "pod default/c: container main: Error (exit code 3)",
        "no pod in default matches app=none",
    ]


def test_a_worker_that_is_down_or_full_does_not_fail_the_wait(server, api):
    def pods_by_node():
        pod_list = get(server, "pods", "--selector=app=agent")
        return {
            pod["spec"].get("nodeName"): pod["metadata"]["name"] for pod in (pod_list or {}).get("items", ())
        }

    for name in ("down", "full"):
        server.add_node(name)
    server.kubectl(
        "patch", "node/full", "--subresource=status", '--patch={"status":{"allocatable":{"pods":"0"}}}'
    )
    create(server, workload("DaemonSet", "agent", {"app": "agent"}))
    eventually(lambda: set(pods_by_node()) == {NODE, "down", None})
    assert wait_for_pods(api, "app=agent") == [f"pod default/{pods_by_node()[NODE]}: Pending"]
    set_status(server, pods_by_node()[NODE], READY)
    assert wait_for_pods(api, "app=agent") == []


def test_a_bad_selector_fails_at_once(api):
    with pytest.raises(kube.RejectedError, match="unable to parse requirement"):
        pod_status.wait_until_ready(api, NODE, [Selector(selector="a in b")], Deadline(600))


def test_the_step_needs_the_node_the_control_plane_and_one_coredns(server, host):
    server.kubectl("delete", "deployment/coredns", "--namespace=kube-system", "--ignore-not-found")
    assert len(run_step(readiness.check, host(), test=True)["warnings"]) == 5
    for name in ("apiserver", "controller-manager", "scheduler"):
        add_pod(server, name, f"component=kube-{name}", READY, "kube-system")
    add_pod(server, "proxy", "k8s-app=kube-proxy", READY, "kube-system")
    for name in ("dns-1", "dns-2"):
        add_pod(server, name, "k8s-app=kube-dns", {"phase": "Running"}, "kube-system")
    with pytest.raises(EstateError, match=r"node absent: not registered\n.*dns-1.*\n.*dns-2"):
        run_step(readiness.check, host(node_name="absent", pods_wait_time=0.01))
    set_status(server, "dns-2", READY, "kube-system")
    assert run_step(readiness.check, host())["comment"] == f"{NODE} and its pods are Ready."


@pytest.fixture
def only_rollouts(server, monkeypatch):
    """A cluster of the controller and the node ``other``, with no control plane pods to wait for."""
    monkeypatch.setattr(pod_status, "required_selectors", lambda host: [])
    server.kubectl("delete", "nodes", f"--field-selector=metadata.name!={NODE}")
    server.kubectl("delete", "deployments,daemonsets", "--all", "--all-namespaces")
    server.add_node("other")


def live_pods(server, app):
    pods = (get(server, "pods", f"--selector=app={app}") or {}).get("items", ())
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def run_pods(server, app, image, number, node=None):
    """Act as the kubelets: remove deleted pods, and mark those of ``image`` Ready until there are enough."""

    def are_enough_ready():
        ready = 0
        for pod in (get(server, "pods", f"--selector=app={app}") or {}).get("items", ()):
            name = pod["metadata"]["name"]
            pod_node = pod["spec"].get("nodeName")
            if "deletionTimestamp" in pod["metadata"]:
                server.kubectl("delete", "pod", name, "--force", "--ignore-not-found")
            elif pod["spec"]["containers"][0]["image"] == image and pod_node and node in (None, pod_node):
                set_status(server, name, READY)
                ready += 1
        return ready == number

    eventually(are_enough_ready, 90)


def rollout_faults(host):
    return run_step(readiness.check, host, test=True)["warnings"]


@pytest.mark.usefixtures("only_rollouts")
@pytest.mark.parametrize("kind", ["DaemonSet", "Deployment", "StatefulSet"])
def test_a_rollout_counts_only_pods_of_the_new_template(server, host, kind):
    app = kind.lower()

    def declare(image, seconds=0.01):
        replicas = {} if kind == "DaemonSet" else {"replicas": 2}
        pod = {"containers": [{"name": "main", "image": image}]}
        declared = host(workload(kind, app, {"app": app}, pod=pod, **replicas), pods_wait_time=seconds)
        run_step(manifests.apply, declared)
        return declared

    first = declare("first", 60)
    run_pods(server, app, "first", 2)
    run_step(readiness.check, first)
    for _ in range(2):  # the second run changes nothing, and must not pass for that
        with pytest.raises(EstateError, match=r"not yet (replaced|seen the change)"):
            run_step(readiness.check, declare("second"))
    second = declare("second", 60)
    run_pods(server, app, "second", 2)
    assert run_step(readiness.check, second)["comment"] == f"{NODE} and its pods are Ready."


@pytest.mark.usefixtures("only_rollouts")
def test_a_daemon_set_is_needed_on_every_node_that_is_up(server, host):
    def set_ready(value):
        patch = {"status": {"conditions": [{"type": "Ready", "status": value}]}}
        server.kubectl("patch", "node/other", "--subresource=status", f"--patch={json.dumps(patch)}")

    declared = host(workload("DaemonSet", "cni", {"app": "cni"}))
    run_step(manifests.apply, declared)
    eventually(lambda: len([pod for pod in live_pods(server, "cni") if pod["spec"].get("nodeName")]) == 2)
    run_pods(server, "cni", CONTAINERS[0]["image"], 1, NODE)
    (waiting,) = [
        pod["metadata"]["name"] for pod in live_pods(server, "cni") if pod["spec"]["nodeName"] != NODE
    ]
    eventually(lambda: rollout_faults(declared) == [f"pod default/{waiting}: Pending"])
    set_ready("Unknown")
    run_step(readiness.check, declared)
    set_ready("False")
    assert rollout_faults(declared) == [f"pod default/{waiting}: Pending"]


@pytest.mark.usefixtures("only_rollouts")
def test_an_unschedulable_pod_is_a_fault_unless_no_worker_has_joined(server, host):
    declared = host(workload("Deployment", "picky", {"app": "picky"}, pod={"nodeSelector": {"no": "where"}}))
    run_step(manifests.apply, declared)
    eventually(lambda: "Unschedulable" in str(rollout_faults(declared)))
    server.kubectl("delete", "node/other")
    assert (
        "Waiting for a node that has not joined: pod default/picky"
        in run_step(readiness.check, declared)["comment"]
    )
    server.add_node("other")
    assert "Unschedulable" in str(rollout_faults(declared))


@pytest.mark.usefixtures("only_rollouts")
def test_a_workload_that_ran_may_not_wait_for_workers_with_no_pod_left(server, host):
    def declare(seconds, **pod):
        item = workload("Deployment", "moved", {"app": "moved"}, pod=pod, strategy={"type": "Recreate"})
        declared = host(item, pods_wait_time=seconds)
        run_step(manifests.apply, declared)
        return declared

    server.kubectl("delete", "node/other")
    first = declare(60)
    run_pods(server, "moved", CONTAINERS[0]["image"], 1)
    run_step(readiness.check, first)
    second = declare(0.01, nodeSelector={"no": "where"})

    def is_unschedulable():
        run_pods(server, "moved", "none", 0)  # ends the former pod
        return "Unschedulable" in str(rollout_faults(second))

    eventually(is_unschedulable)


def test_a_new_object_is_checked_before_its_namespace_exists(host):
    bad = workload("Deployment", "early", {"a": "b"}, {"namespace": "to-come"}, replicas=-1)
    with pytest.raises(EstateError, match=r"Deployment to-come/early: .*spec.replicas"):
        run_step(manifests.apply, host(kube_object("Namespace", "to-come"), bad), test=True)


def test_a_password_in_any_object_is_masked(host):
    def declare(password):
        env = [
            {"name": "DB_PASSWORD", "value": password},
            {"name": "SITE", "value": f"http://me:a/{password}@h:1"},
        ]
        pod = {"containers": [CONTAINERS[0] | {"env": env}]}
        return host(workload("Deployment", "env", {"app": "env"}, pod=pod, replicas=0))

    converge(manifests.apply, declare("s3cret-1"))
    changes = converge(manifests.apply, declare("s3cret-2"))["Deployment env"]
    assert [change["old"] for change in changes.values()] == [MASK, f"http://me:{MASK}@h:1"]
    assert "s3cret" not in str(changes)


def test_labels_follow_pillar_and_other_labels_stay(server, host):
    def declare(text):
        registration = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": text}}}
        return host(kubeadm_config={"InitConfiguration": registration})

    role = "node-role.kubernetes.io/ingress"
    before = get(server, f"node/{NODE}")["metadata"]["labels"]
    converge(scheduling.label_controller, declare(f"{role}=,rack=007"))
    assert get(server, f"node/{NODE}")["metadata"]["labels"] == before | {role: "", "rack": "007"}
    changes = converge(scheduling.label_controller, declare("rack=8"))[f"labels of {NODE}"]
    assert changes == {"rack": {"old": "007", "new": "8"}, role: {"old": "", "new": None}}
    converge(scheduling.label_controller, host())
    assert get(server, f"node/{NODE}")["metadata"]["labels"] == before


def revision_statuses(api, name):
    return [revision.status for revision in history.read_revisions(api, "default", name)]


def test_manual_edits_and_deletions_in_a_release_are_reverted(server, api, release):
    declared = release("drift", settings={"a": "b"})
    converge(releases.converge, declared)
    server.kubectl("patch", "configmap/drift", '--patch={"data": null}')  # leaves no trace of kubectl
    changes = converge(releases.converge, declared)["release default/drift"]
    assert changes == {"ConfigMap drift": {"old": "edited", "new": "restored"}}
    server.kubectl("rollout", "restart", "deployment/drift")
    server.kubectl("set", "image", "deployment/drift", "hello=by-a-controller", "--field-manager=operator")
    assert run_step(releases.converge, declared)["changes"] == {}
    server.kubectl("scale", "deployment/drift", "--replicas=3")
    changes = converge(releases.converge, declared)["release default/drift"]
    assert changes == {"Deployment drift": {"old": "edited", "new": "restored"}}
    assert get(server, "deployment/drift")["spec"]["replicas"] == 0
    server.kubectl("delete", "deployment/drift")
    assert health._release_faults(api) == {"Deployment drift of release default/drift": "missing"}
    changes = converge(releases.converge, declared)["release default/drift"]
    assert changes == {"Deployment drift": {"old": "missing", "new": "restored"}}
    assert health._release_faults(api) == {}


def test_a_plan_binds_a_releases_secrets_and_shows_what_it_deletes(api, release):
    def with_secret(secret):
        return release("sealed", sdb=lambda address: secret, word="sdb://vault/word")

    run_step(releases.converge, release("sealed", settings={"a": "b"}))
    plan = plan_step(releases.converge, with_secret("s3cret-1"))
    assert actions(plan) == {
        "release:default/sealed": "update",
        "release:default/sealed/ConfigMap sealed": "delete",
    }
    with pytest.raises(PlanExceededError, match="release:default/sealed"):
        apply_step(releases.converge, with_secret("s3cret-2"), plan)
    assert revision_statuses(api, "sealed") == ["deployed"]
    assert "s3cret" not in str(apply_step(releases.converge, with_secret("s3cret-1"), plan))


def test_the_query_of_a_signed_chart_url_is_in_no_change_and_no_error(release):
    def serve_chart(request):
        return Response(200, build_chart("0.1.0")) if "hello" in request.path else Response(403)

    with Server(serve_chart, None) as charts:
        url = f"{charts.url}/hello.tgz"
        installed = run_step(releases.converge, release("signed", chart=f"{url}?signature=s3cret-1"))
        planned = run_step(releases.converge, release("signed", chart=f"{url}?signature=s3cret-2"), test=True)
        with pytest.raises(EstateError, match=r"gone\.tgz") as failure:
            run_step(releases.converge, release("signed", chart=f"{charts.url}/gone.tgz?signature=s3cret-3"))
    assert planned["changes"]["release default/signed"]["chart"]["new"] == f"{url}?{MASK}"
    assert "s3cret" not in str([installed, planned, failure.value])


@pytest.mark.parametrize("worked_before", [True, False])
def test_objects_of_only_a_failed_revision_are_deleted(server, api, release, worked_before):
    name = f"failed-{int(worked_before)}"
    if worked_before:
        converge(releases.converge, release(name))
    with pytest.raises(EstateError, match=r"helm (install|upgrade) exited"):
        run_step(releases.converge, release(name, 1, replicas=1, settings={"a": "b"}))
    assert get(server, f"configmap/{name}")
    assert health._release_faults(api) == {f"release default/{name}": "failed"}
    server.kubectl("delete", f"deployment/{name}")  # no kubelet would end its pod
    changes = converge(releases.converge, release(name))[f"release default/{name}"]
    assert changes[f"ConfigMap {name}"] == {"old": "present", "new": None}
    assert get(server, f"configmap/{name}") is None
    assert revision_statuses(api, name)[-2:] == ["failed", "deployed"]


def test_a_failed_run_reports_what_it_deleted(release):
    with pytest.raises(EstateError, match="helm install exited"):
        run_step(releases.converge, release("twice", 1, replicas=1, settings={"a": "b"}))
    with pytest.raises(EstateError) as failure:
        run_step(releases.converge, release("twice", 1, replicas=1))
    assert to_salt_changes(failure.value.changes)["release default/twice"] == {
        "ConfigMap twice": {"old": "present", "new": None}
    }


def test_a_field_of_a_failed_first_revision_is_removed(server, release):
    with pytest.raises(EstateError, match="helm install exited"):
        run_step(releases.converge, release("field", 1, replicas=1, settings={"a": "b", "c": "d"}))
    server.kubectl("delete", "deployment/field")  # no kubelet would end its pod
    run_step(releases.converge, release("field", settings={"a": "b"}))
    assert get(server, "configmap/field")["data"] == {"a": "b"}


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("case", ["installed", "new", "new-namespace"])
def test_values_that_the_cluster_refuses_change_nothing(api, release, case, dry_run):
    if case == "installed":
        run_step(releases.converge, release(case))
    before = revision_statuses(api, case)
    declared = release(case, namespace=case if case == "new-namespace" else "default", replicas=-1)
    with pytest.raises(EstateError, match=rf"Deployment {case}: .*spec.replicas"):
        run_step(releases.converge, declared, test=dry_run)
    assert revision_statuses(api, case) == before
    assert api.get("/api/v1/namespaces/new-namespace") is None
