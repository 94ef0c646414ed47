"""Apps steps against a real API server and real Helm, with a stand-in for Argo CD's controller."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml

from estate_lab.infralib.argocd import Controller, install_crd
from estate_lab.infralib.argocd_crd import CRD
from estate_lab.k8s.api import ApiServer
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError
from saltext_estate.core.net import kube
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.infralib.backend import account_record
from saltext_estate.infralib.backend.secret_inputs import SecretOrigin
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.infralib.executors.argocd import connection
from saltext_estate.infralib.executors.argocd.executor import ArgoCdExecutor
from saltext_estate.infralib.executors.base import ChangeCounts, Chart, JobSecrets, StepJob
from tests.contract.contract import actions_by_address, assert_converged, comments, listed, removals_in
from tests.contract.infralib_account import UNIT, Account, new_account
from tests.contract.local_estate import LocalEstate
from tests.functional.infralib.testbed import apps_step, step_statuses, terraform_step
from tests.support import eventually

pytestmark = pytest.mark.system

API = "/apis/argoproj.io/v1alpha1"
CASCADE = "resources-finalizer.argocd.argoproj.io"
VALUES = "spec.sources[0].helm.values"
SECRETS = JobSecrets(frozenset({SecretOrigin("", "key")}))
NUMBERS = itertools.count()
ARGOCD = {
    "Chart.yaml": "{apiVersion: v2, name: argocd, version: 1.0.0}",
    "values.yaml": "{a: base, b: base, c: base, argocd: {server: {ingress: {enabled: true}, "
    "httproute: {enabled: true}}}}",
    "values-aws.yaml": "{b: cloud, c: cloud}",
    "templates/crd.yaml": yaml.safe_dump(CRD),
    "templates/seen.yaml": """
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  values: "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Values.argocd.server.ingress.enabled }}"
{{- if .Values.argocd.server.httproute.enabled }}{{ fail "there is no gateway yet" }}{{ end }}
{{- if .Values.refuse }}{{ fail (print "cannot use " .Values.refuse) }}{{ end }}
""",
}


def app(name="web", values="replicas: 1\n", revision="v1", wave=None, **policy):
    helm = {"ignoreMissingValueFiles": True, "valueFiles": ["values.yaml", "values-aws.yaml", "none.yaml"]}
    source = {"repoURL": "https://git.test/m.git", "targetRevision": revision, "path": f"modules/k8s/{name}"}
    annotations = {"annotations": {"infralib.entigo.io/sync-wave": str(wave)}} if wave else {}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, **annotations},
        "spec": {
            "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
            "project": "default",
            "sources": [{**source, "helm": {**helm, "values": values}}],
            "syncPolicy": {"syncOptions": ["CreateNamespace=true"], "retry": {"limit": 6}, **policy},
        },
    }


def chart(kind="web", same=()):
    return Chart(kind, same.__contains__, lambda: {path: text.encode() for path, text in ARGOCD.items()})


class AppsStep:
    """Every call is a session of its argocd_app, as when a plan is approved later."""

    def __init__(self, server, api, folder):
        self.api = api
        self.folder = folder
        self.namespace = f"argocd-{next(NUMBERS)}"
        self.admin = json.loads(server.kubeconfig.read_text())
        self.token_requests = []
        self.timeout = 20
        self.cloud = SimpleNamespace(kubeconfig=lambda name: self.token_requests.append(name) or self.admin)

    def declare(self, *objects, files=None, **extra):
        texts = {f"{body['metadata']['name']}.yaml": yaml.safe_dump(body) for body in objects} | (files or {})
        self.job = {"files": {path: text.encode() for path, text in texts.items()}, **extra}
        return self

    def open(self, **extra):
        job = StepJob("t-apps", True, cluster="main", namespace=self.namespace, **self.job, **extra)
        settings = Settings.model_validate({"timeouts": {"sync": self.timeout}})
        return ArgoCdExecutor(settings, self.cloud, self.folder).open(job)

    def plan(self, **extra):
        with self.open(dry_run=True, **extra) as session:
            return session.plan()

    def apply(self, plan=None, **extra):
        with self.open(**extra) as session:
            return session.apply((plan or session.plan()).files)

    def fails(self, timeout=20, **extra):
        self.timeout = timeout
        with pytest.raises(EstateError) as caught:
            self.apply(**extra)
        self.timeout = 20
        return str(caught.value)

    def label(self, name="web"):
        return f"Application {self.namespace}/{name}"

    def path(self, name="web"):
        return f"{API}/namespaces/{self.namespace}/applications/{name}"

    def live(self, name="web"):
        return self.api.get(self.path(name))

    def refresh(self, name="web"):
        self.api.patch(
            self.path(name), {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}
        )
        eventually(
            lambda: "argocd.argoproj.io/refresh" not in self.live(name)["metadata"].get("annotations", {})
        )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.fixture
def api(server):
    with kube.connect(server.kubeconfig, direct=True) as client:
        yield client
        for live_app in (client.get(f"{API}/applications") or {}).get("items", ()):
            metadata = live_app["metadata"]
            path = f"{API}/namespaces/{metadata['namespace']}/applications/{metadata['name']}"
            client.patch(path, {"metadata": {"finalizers": None}})
            client.delete(path)


@pytest.fixture
def argo(server, api):
    with Controller(server) as controller:
        yield controller


@pytest.fixture
def step(server, api, argo, tmp_path):
    if not api.get(API):
        install_crd(server)
        eventually(lambda: api.get(API))
    return AppsStep(server, api, tmp_path)


@pytest.fixture
def fresh_cluster(server, api, argo, tmp_path, monkeypatch):
    """A step with Argo CD's own module, in a cluster that has no Argo CD."""
    server.kubectl("delete", "crd/applications.argoproj.io", "--ignore-not-found")
    eventually(lambda: not api.get(API))
    monkeypatch.setenv("PATH", f"{server.bin_dir}:{os.environ['PATH']}")
    step = AppsStep(server, api, tmp_path)
    step.argocd_app = app(
        "argocd", "c: own\n", wave=3, managedNamespaceMetadata={"labels": {"zone": "infra"}}
    )
    step.argocd_app["spec"]["destination"]["namespace"] = step.namespace
    return step.declare(step.argocd_app, app(), charts={"argocd": chart("argocd")})


def test_a_plan_writes_nothing_even_without_its_namespace(step, api):
    plan = step.declare(app()).plan()
    assert (plan.counts, plan.changes) == (
        ChangeCounts(add=1),
        {step.label(): describe_change(None, "created")},
    )
    assert api.get(f"/api/v1/namespaces/{step.namespace}") is None


def test_an_apply_syncs_in_waves_and_a_rerun_has_nothing_to_do(step, argo):
    argo.apps["db"].lag = 0.2
    assert step.declare(app("a"), app("z", wave=101), app("db", wave=9)).apply() == {}
    assert argo.events == ["synced db", "synced a", "synced z"]
    status = step.live("a")["status"]
    operation = status["operationState"]["operation"]
    assert (operation["retry"], operation["sync"]["syncOptions"]) == ({"limit": 6}, ["CreateNamespace=true"])
    assert operation["sync"]["revisions"] == status["sync"]["revisions"]
    plan = step.plan()
    assert (plan.counts, plan.changes) == (ChangeCounts(), {})
    assert not list(step.folder.iterdir())


@pytest.mark.parametrize(
    ("secrets", "host"),
    [
        (JobSecrets(), describe_change("one", "two")),
        (SECRETS, describe_change(MASK, MASK)),
        (JobSecrets(in_state=True), describe_change(MASK, "two")),
    ],
)
def test_values_are_compared_by_path(step, secrets, host):
    step.declare(app(values="db: {host: one, tls: true}\n")).apply()
    assert not step.declare(app(values="db:\n  tls: true\n  host: 'one'\n")).plan().changes
    before = step.live()
    plan = step.declare(app(values="db: {host: two, tls: false}\n"), secrets=secrets).plan()
    assert plan.counts == ChangeCounts(change=1)
    assert plan.changes == {
        step.label(): {f"{VALUES}.db.host": host, f"{VALUES}.db.tls": describe_change(True, False)}
    }
    assert b"two" not in b"".join(plan.files.values())
    assert step.live()["spec"] == before["spec"]


def test_plan_and_state_digests_follow_specs_and_not_status(step, api):
    step.declare(app()).apply()
    first = step.declare(app(values="key: one\n"), secrets=SECRETS).plan()
    api.patch(step.path(), {"status": {"reconciledAt": "2999-01-01T00:00:00Z"}})
    assert step.plan() == first
    assert step.declare(app(values="key: two\n"), secrets=SECRETS).plan().digest != first.digest
    with step.open() as session:
        assert session.read_state_digest() == first.state_digest
        api.patch(step.path(), {"spec": {"project": "other"}})
        assert session.read_state_digest() != first.state_digest


@pytest.mark.parametrize(("same", "changed"), [(("v1",), 0), ((), 1)])
def test_a_new_revision_of_the_same_chart_is_applied_but_not_counted(step, argo, same, changed):
    step.declare(app()).apply()
    plan = step.declare(app(revision="v2"), charts={"web": chart(same=same)}).plan()
    assert plan.counts == ChangeCounts(change=changed)
    assert plan.changes == {step.label(): {"spec.sources[0].targetRevision": describe_change("v1", "v2")}}
    step.apply(plan)
    assert step.live()["spec"]["sources"][0]["targetRevision"] == "v2"
    assert argo.events == ["synced web"] * (1 + changed)
    assert not step.plan().changes


def test_a_plan_that_counted_nothing_syncs_nothing(step, argo):
    step.declare(app()).apply()
    argo.apps["web"].drifted = True
    with pytest.raises(PlanExceededError, match="needs a sync"):
        step.declare(app(revision="v2"), charts={"web": chart(same=("v1",))}).apply()
    plan = step.plan()
    assert plan.changes == {step.label(): {"Deployment.apps web/web": describe_change("OutOfSync", "Synced")}}
    assert (plan.counts, argo.events) == (ChangeCounts(change=1), ["synced web"])


def test_unplanned_pruning_stops_the_apply_and_one_new_plan_shows_it_all(step, argo):
    step.declare(app("db", wave=1), app()).apply()
    argo.events.clear()
    for name in ("db", "web"):
        argo.apps[name].lag = 0.2
        argo.apps[name].extra = [f"old-{name}"]
    with pytest.raises(PlanExceededError, match="would prune ConfigMap db/old-db,"):
        step.declare(app("db", "replicas: 2\n", wave=1), app(values="replicas: 2\n")).apply()
    plan = step.plan()
    assert (plan.counts, argo.events) == (ChangeCounts(change=2, destroy=2), [])
    assert plan.changes[step.label()]["ConfigMap web/old-web"] == describe_change("present", "pruned")
    deletions = [planned.path for planned in plan.planned_changes if planned.action.is_destructive]
    assert (step.label(), "ConfigMap web/old-web") in deletions
    assert (step.label(),) not in deletions
    step.apply(plan)
    assert argo.events == ["synced db", "pruned old-db", "synced web", "pruned old-web"]


def test_a_failed_sync_is_tried_again_after_the_rest_of_its_wave(step, argo):
    argo.apps["a"].needs = "b"
    step.declare(app("a"), app("b")).apply()
    assert argo.events == ["failed a", "synced b", "synced a"]


def test_pruning_alone_is_a_destroy(step, argo):
    step.declare(app()).apply()
    argo.apps["web"].extra = ["old"]
    step.refresh()
    assert step.plan().counts == ChangeCounts(destroy=1)


def test_automatic_sync_cannot_prune_past_the_plan(step, argo):
    automated = {"prune": True}
    step.declare(app(automated=automated)).apply()
    argo.apps["web"].extra = ["old"]
    with pytest.raises(PlanExceededError):
        step.declare(app(values="replicas: 2\n", automated=automated)).apply()
    assert argo.events == ["synced web"]
    step.apply()
    assert step.live()["spec"]["syncPolicy"]["automated"] == automated


def test_an_application_of_the_agent_is_taken_over_without_a_sync(step, argo, server):
    server.kubectl("create", "namespace", step.namespace)
    agents_app = json.dumps(app(automated={"prune": True, "selfHeal": True}))
    server.kubectl("apply", f"--namespace={step.namespace}", "--filename=-", stdin=agents_app)
    eventually(lambda: step.live().get("status", {}).get("sync", {}).get("status") == "Synced")
    plan = step.declare(app()).plan()
    assert plan.counts == ChangeCounts()
    step.apply(plan)
    assert "automated" not in step.live()["spec"]["syncPolicy"]
    assert (step.plan().changes, argo.events) == ({}, ["synced web"])


@pytest.mark.parametrize(
    ("fault", "value", "timeout", "expected"),
    [
        ("sync_error", "hook hunter22 failed", 20, f"failed to sync.\n  hook {MASK} failed"),
        ("condition", ("ComparisonError", "no such tag"), 20, "ComparisonError: no such tag"),
        ("condition", ("InvalidSpecError", "no such project"), 20, "InvalidSpecError: no such project"),
        ("degraded", "no image", 2, "Deployment.apps db/db is Degraded: no image"),
        ("hangs", True, 1.5, "still being synced.\n  waiting for completion of hook"),
    ],
)
def test_a_failure_says_why_and_the_next_apply_finishes(step, argo, fault, value, timeout, expected):
    setattr(argo.apps["db"], fault, value)
    message = step.declare(app("db", "key: hunter22\n", wave=1), app(), secrets=SECRETS).fails(timeout)
    assert step.label("db") in message
    assert expected in message
    assert step.live("web") is None
    plan = step.plan()
    assert plan.counts == ChangeCounts(add=1, change=1)
    del argo.apps["db"]
    step.apply(plan)
    assert argo.events[-2:] == ["synced db", "synced web"]
    assert not step.plan().changes


def test_the_status_of_the_old_spec_is_not_believed(step, argo):
    step.declare(app()).apply()
    argo.apps["web"].lag = 60
    assert "has not been compared" in step.declare(app(revision="v2")).fails(0.5)
    assert step.live()["status"]["health"]["status"] == "Healthy"
    assert (step.plan().counts, argo.events) == (ChangeCounts(change=1), ["synced web"])


def test_health_from_before_the_sync_is_not_believed(step, argo):
    step.declare(app()).apply()
    behaviour = argo.apps["web"]
    behaviour.hangs = True
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(step.declare(app(revision="v2")).apply)
        eventually(lambda: step.live().get("operation"))
        behaviour.lag = 0.3
        behaviour.condition = ("ComparisonError", "after the sync")
        behaviour.hangs = False
        with pytest.raises(EstateError, match="after the sync"):
            applying.result(30)


def test_a_sync_that_never_ends_is_terminated_for_the_fix(step, argo):
    argo.apps["web"].hangs = True
    step.declare(app()).fails(1)
    step.declare(app(values="fixed: true\n")).fails(1)
    assert argo.events == ["failed web"]
    assert step.live()["operation"]["sync"]["sources"][0]["helm"]["values"] == "fixed: true\n"


def test_bad_health_after_a_finished_apply_is_no_change(step, argo):
    step.declare(app()).apply()
    argo.apps["web"].degraded = "out of memory"
    step.refresh()
    assert step.live()["status"]["health"]["status"] == "Degraded"
    assert not step.plan().changes


def test_included_objects_are_applied_with_the_applications(step, api):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "repo"}, "stringData": {"a": "one"}}
    second_app = app("other")
    second_app["metadata"]["namespace"] = f"{step.namespace}-b"
    second_app["spec"]["source"] = second_app["spec"].pop("sources")[0] | {"directory": {"recurse": False}}
    files = {"more.yaml": yaml.safe_dump_all([second_app, secret]), "sub/a.yaml": "a: 1", "notes.txt": "b"}
    assert step.declare(files=files).plan().counts == ChangeCounts(add=2)
    step.apply()
    assert api.get(f"{API}/namespaces/{step.namespace}-b/applications/other")
    assert api.get(f"/api/v1/namespaces/{step.namespace}/secrets/repo")
    assert not step.plan().changes
    plan = step.declare(secret | {"stringData": {"a": "two"}}).plan()
    assert (plan.counts, plan.changes) == (
        ChangeCounts(change=1),
        {"Secret repo": {"data.a": describe_change(MASK, MASK)}},
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("replicas: 1", "more.yaml: not a Kubernetes object, as it has no apiVersion"),
        (yaml.safe_dump(app()), "is declared twice"),
        (yaml.safe_dump(app("b", wave="soon")), "sync-wave must be a whole number"),
    ],
    ids=["no object", "twice", "wave"],
)
def test_a_wrong_file_is_refused(step, text, expected):
    with pytest.raises(InputError, match=expected):
        step.declare(app(), files={"more.yaml": text}).plan()


@pytest.mark.parametrize("name", ["web", "new"])
def test_a_misspelt_field_fails_the_plan(step, name):
    step.declare(app()).apply()
    with pytest.raises(EstateError, match=f"{step.label(name)}: .*syncOption: field not declared"):
        step.declare(app(name, syncOption=["a"])).plan()


def test_an_expired_token_is_replaced(step, monkeypatch):
    expired = {**step.admin, "users": [{"name": "admin", "user": {"token": "expired"}}]}
    answers = itertools.chain([expired], itertools.repeat(step.admin))
    step.cloud.kubeconfig = lambda name: step.token_requests.append(name) or next(answers)
    with step.declare(app()).open() as session:
        plan = session.plan()
        assert step.token_requests == ["main"] * 2
        (file,) = step.folder.glob("*/kubeconfig")
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    monkeypatch.setattr(connection, "TOKEN_RENEWAL_SECONDS", 0.05)
    step.apply(plan)
    assert len(step.token_requests) > 3


def test_destroy_cascades_in_reverse_and_spares_argo_cd_itself(step, argo):
    argocd_app = app("argocd", wave=3)
    argocd_app["metadata"]["finalizers"] = [CASCADE]
    step.declare(app("db", wave=9), app(), argocd_app, charts={"argocd": chart("argocd")}).apply()
    argo.events.clear()
    argo.apps["web"].stuck = "volume in use"
    assert step.plan(destroy=True).counts == ChangeCounts(destroy=3)
    assert "DeletionError: volume in use" in step.fails(0.7, destroy=True)
    assert "deletionTimestamp" not in step.live("db")["metadata"]
    with pytest.raises(EstateError, match="is being deleted"):
        step.plan()
    argo.apps["web"].stuck = ""
    step.apply(destroy=True)
    assert argo.events == ["deleted web", "deleted db"]
    assert (step.live("argocd"), step.plan(destroy=True).changes) == (None, {})


def test_destroy_first_lets_external_dns_delete_its_records(step, api, server):
    dns_app = app("dns", wave=1)
    dns_app["spec"]["destination"]["namespace"] = step.namespace
    step.declare(dns_app, app(), charts={"dns": chart("external-dns")}).apply()
    server.kubectl("create", "deployment", "dns", "--image=dns", "--replicas=0", "-n", step.namespace)
    path = f"/apis/apps/v1/namespaces/{step.namespace}/deployments/dns"
    container = {"name": "dns", "image": "dns", "args": ["--policy=upsert-only", "--source=ingress"]}
    api.patch(path, {"spec": {"template": {"spec": {"containers": [container]}}}})
    assert "DNS records of dns" in step.plan(destroy=True).changes
    step.apply(destroy=True)
    (container,) = api.get(path)["spec"]["template"]["spec"]["containers"]
    assert container["args"] == ["--source=ingress", "--policy=sync"]


def test_a_rejected_plan_leaves_the_former_spec(step, argo, server, bed):
    bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": "name: web\n"})
    bed.release(
        "v1.0.0", {"modules/k8s/web/argo-apps.yaml": "spec: {syncPolicy: {automated: {selfHeal: true}}}"}
    )
    module = {"name": "web", "source": "web", "inputs": {"replicas": 1}}
    apps = apps_step(module, approve="never", argocd_namespace=step.namespace)
    bed.declare(apps, kubeconfig=str(server.kubeconfig))
    bed.run()
    before = step.live()
    module["inputs"]["replicas"] = 2
    argo.apps["web"].extra = ["old"]
    approval = bed.run()["steps"]["apps"]["approval"]
    assert "replicas: 2" in str(step.live()["spec"])
    argo.apps["web"].extra = []
    planned = bed.reject(approval, test=True)["backend"]
    assert (bed.reject(approval)["backend"], len(planned)) == (planned, 2)
    assert step.live()["spec"] == before["spec"]
    module["inputs"]["replicas"] = 1
    step.refresh()
    assert (step_statuses(bed.run()), argo.events.count("synced web")) == ({"apps": "unchanged"}, 1)


def test_through_the_engine_pruning_waits_for_approval(step, argo, server, bed):
    bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": "name: web\n"})
    bed.release("v1.1.0")
    module = {"name": "web", "source": "web", "version": "v1.0.0", "inputs": {"replicas": 1}}
    apps = {"name": "apps", "type": "argocd-apps", "approve": "never", "modules": [module]}
    apps |= {"kubernetes_cluster_name": "main", "argocd_namespace": step.namespace}
    private = bed.source(bed.url, username="me", password="s0urce-pass")
    bed.declare(apps, kubeconfig=str(server.kubeconfig), sources=[private])
    assert (step_statuses(bed.plan()), step.live()) == ({"apps": "would change"}, None)
    assert step_statuses(bed.run()) == {"apps": "applied"}
    assert step_statuses(bed.run()) == {"apps": "unchanged"}
    login = (
        "get",
        "secrets",
        "-n",
        step.namespace,
        "-l",
        "argocd.argoproj.io/secret-type=repository",
        "-oyaml",
    )
    assert "password: czB1cmNlLXBhc3M=" in server.kubectl(*login).stdout
    assert list(bed.cloud.list_objects("steps/t-apps/repo")) == []
    module["inputs"]["replicas"] = 2
    argo.apps["web"].extra = ["old"]
    waiting = bed.run()
    assert (step_statuses(waiting), argo.events) == ({"apps": "pending"}, ["synced web"])
    assert step_statuses(bed.approve(waiting["steps"]["apps"]["approval"])) == {"apps": "applied"}
    assert argo.events == ["synced web", "synced web", "pruned old"]
    assert step_statuses(bed.destroy(confirm="t")) == {"apps": "destroyed"}
    assert (step.live(), argo.events[-1]) == (None, "deleted web")


def test_a_saved_plan_prunes_only_what_it_shows(step, argo, server, aws, tmp_path, monkeypatch):
    with new_account(Account, LocalEstate(tmp_path, monkeypatch), aws) as account:
        bed = account.bed
        bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": "name: web\n"})
        (bed.folder / "root/config/one/include/edited.tf").unlink()
        module = {"name": "web", "source": "web", "inputs": {"replicas": 1}}
        apps = {"name": "apps", "type": "argocd-apps", "approve": "force", "argocd_namespace": step.namespace}
        bed.declare({**apps, "modules": [module]}, kubeconfig=str(server.kubeconfig))
        account.plan()
        assert account.apply().status == "ok"
        module["inputs"]["replicas"] = 2
        account.plan()
        argo.apps["web"].extra = ["old"]
        refused = account.apply()
        prune = f"{UNIT}:step:apps/{step.label()}/ConfigMap web/old"
        assert actions_by_address(refused, "unplanned") == {prune: "delete"}, comments(refused)
        assert (refused.retcode, argo.events) == (1, ["synced web"])
        assert actions_by_address(account.plan())[prune] == "delete"
        server.kubectl("create", "namespace", "web")
        server.kubectl("create", "configmap", "old", "--namespace=web")
        assert actions_by_address(account.apply(), "unplanned") == {prune: "delete"}
        account.plan()
        assert (account.apply().status, argo.events[-1]) == ("ok", "pruned old")


@pytest.fixture
def account(step, server, aws, tmp_path, monkeypatch):
    """An account whose ``declare`` takes the names of each Argo CD step's modules."""

    def declare(**module_names):
        settings = {"type": "argocd-apps", "approve": "force", "argocd_namespace": step.namespace}
        steps = [
            {"name": step_name, "modules": [{"name": name, "source": "web"} for name in names], **settings}
            for step_name, names in module_names.items()
        ]
        account.bed.declare(*steps, kubeconfig=str(server.kubeconfig))

    with new_account(Account, LocalEstate(tmp_path, monkeypatch), aws) as account:
        account.bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": "name: web\n"})
        account.declare = declare
        yield account


def removed_objects(report):
    return {
        change["address"].removeprefix(f"{UNIT}:step:"): change["action"] for change in removals_in(report)
    }


def config_map(name):
    return yaml.safe_dump(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}}
    )


def test_what_leaves_a_step_is_deleted_once_approved_unless_it_has_moved_or_was_there(
    account, step, argo, api
):
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": step.namespace}}, test=False)
    api.apply(yaml.safe_load(config_map("adopted")), test=False, namespace=step.namespace)
    included = account.bed.write(
        "config/apps/include/maps.yaml", f"{config_map('adopted')}---\n{config_map('new')}"
    )
    account.declare(apps=["web", "db"], late=["cache", "moved"])
    assert account.apply_without_plan().status == "ok"
    included.unlink()
    account.declare(apps=["web", "moved"])
    plan = account.plan()
    assert removed_objects(plan) == {
        f"late/{step.label('cache')}": "delete",
        f"apps/{step.label('db')}": "delete",
        "apps/ConfigMap new": "delete",
        "apps/ConfigMap adopted": "forget",
    }, comments(plan)
    assert list(removals_in(plan)[0]["attributes"]) == ["Deployment.apps cache/cache"]
    argo.events.clear()
    waiting = account.apply()
    assert (waiting.status, "deleted" in str(argo.events)) == ("pending", False), comments(waiting)
    account.approve(waiting)
    applied = account.apply()
    assert (applied.status, argo.events[-2:]) == ("ok", ["deleted cache", "deleted db"]), comments(applied)
    maps = [api.get(f"/api/v1/namespaces/{step.namespace}/configmaps/{name}") for name in ("adopted", "new")]
    assert list(map(bool, [*maps, step.live("moved")])) == [True, False, True]
    assert "late" not in account.bed.stored("state.yaml")
    assert_converged(account)


@pytest.mark.long
def test_a_namesake_of_an_application_is_never_deleted(account, step, api):
    account.declare(apps=["web", "db"])
    account.apply_without_plan()
    account.declare(apps=["web"])
    account.plan()
    account.approve(account.apply())
    api.delete(step.path("db"))
    api.apply(app("db"), test=False, namespace=step.namespace)
    assert account.apply().retcode == 1
    assert removed_objects(account.plan()) == {f"apps/{step.label('db')}": "forget"}
    assert (account.apply().status, bool(step.live("db"))) == ("ok", True)


@pytest.mark.long
def test_a_deletion_covers_only_the_resources_that_it_showed_and_no_shared_one(account, step, argo):
    account.declare(apps=["web", "db"])
    account.apply_without_plan()
    account.declare(apps=["web"])
    account.plan()
    account.approve(account.apply())
    argo.apps["db"].extra = ["data"]
    step.refresh("db")
    address = f"{UNIT}:step:apps/{step.label('db')}"
    assert actions_by_address(account.apply(), "unplanned") == {address: "delete"}
    account.plan()
    assert (account.apply().status, bool(step.live("db"))) == ("pending", True)
    argo.apps["web"].extra = ["data"]
    step.api.patch(step.path("db"), {"spec": {"destination": {"namespace": "web"}}})
    step.refresh("db")
    step.refresh("web")
    assert "db shares ConfigMap web/data" in account.plan().results[UNIT]["approvals"][address]


@pytest.mark.long
def test_a_cluster_that_cannot_be_read_fails_a_planned_deletion(account, step, server, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(server.kubeconfig.read_text())
    account.declare(apps=["web"])
    account.apply_without_plan()
    account.bed.declare(terraform_step("one", approve="force"), kubeconfig=str(kubeconfig))
    account.plan()
    account.approve(account.apply())
    kubeconfig.unlink()
    refused = account.apply()
    assert (refused.retcode, "Its cluster cannot be read" in str(comments(refused))) == (1, True)
    assert [change.get("needs_consent") for change in removals_in(account.plan())] == [True]
    assert (account.apply().status, bool(step.live())) == ("pending", True)


@pytest.mark.long
def test_a_destroyed_step_leaves_nothing_to_remove_once_its_cluster_is_gone(account, tmp_path):
    account.declare(apps=["web"])
    account.apply_without_plan()
    assert account.functions["infralib.destroy"](confirm="t")["status"] == "ok"
    account.bed.declare(terraform_step("one"), kubeconfig=str(tmp_path / "missing"))
    assert removed_objects(account.plan()) == {}


@pytest.mark.long
def test_without_a_record_only_the_modules_of_a_remaining_step_can_be_deleted(account, step):
    account.declare(apps=["web", "db", "kept"], late=["cache"])
    account.apply_without_plan()
    account.bed.cloud.delete(account_record.KEY)
    account.declare(apps=["web"])
    plan = account.plan()
    assert set(removed_objects(plan)) == {"late", f"apps/{step.label('db')}", f"apps/{step.label('kept')}"}
    assert "which cluster" in plan.results[UNIT]["approvals"][f"{UNIT}:step:late"]
    addresses = [f"{UNIT}:step:late", f"{UNIT}:step:apps/{step.label('kept')}"]
    assert account.estate.run("estate.forget", address=addresses).status == "ok"
    assert list(removed_objects(account.plan())) == [f"apps/{step.label('db')}"]
    account.approve(account.apply())
    assert account.apply().status == "ok"
    assert [bool(step.live(name)) for name in ("db", "kept", "cache")] == [False, True, True]
    assert listed(account.plan()) == []


def test_a_secret_value_stays_masked_once_its_tag_or_its_module_has_gone(step, server, bed):
    ssm = bed.server.client("ssm")
    ssm.put_parameter(Name="dsn", Value="hunter22-dsn", Type="SecureString")
    bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": "name: web\n"})
    web = {"name": "web", "source": "web", "inputs": {"dsn": "{{ .output-custom.dsn }}"}}
    second_app = {"name": "other", "source": "web"}
    apps = {"name": "apps", "type": "argocd-apps", "approve": "force", "argocd_namespace": step.namespace}
    bed.declare({**apps, "modules": [web, second_app]}, kubeconfig=str(server.kubeconfig))
    assert step_statuses(bed.run()) == {"apps": "applied"}
    ssm.delete_parameter(Name="dsn")

    bed.declare({**apps, "modules": [second_app]})
    without = bed.run()
    assert without["steps"]["apps"]["changes"] == {"module web": describe_change("v1.0.0", None)}
    assert f"apps/{step.label()} has left pillar, and stays" in without["warnings"][0]

    bed.declare({**apps, "modules": [{**web, "inputs": {"dsn": "plain"}}, second_app]})
    assert bed.plan()["steps"]["apps"]["changes"][step.label()] == {
        f"{VALUES}.dsn": describe_change(MASK, "plain")
    }


def test_without_argo_cd_or_its_module_the_plan_says_what_to_do(fresh_cluster):
    with pytest.raises(InputError, match="Add a module with source argocd"):
        fresh_cluster.declare(app()).plan()
    assert not fresh_cluster.plan(destroy=True).changes


def test_helm_does_not_quote_a_secret(fresh_cluster):
    fresh_cluster.argocd_app["spec"]["sources"][0]["helm"]["values"] = "refuse: hunter22\n"
    message = fresh_cluster.declare(
        fresh_cluster.argocd_app, charts={"argocd": chart("argocd")}, secrets=SECRETS
    ).fails()
    assert f"cannot use {MASK}" in message
    assert not list(fresh_cluster.folder.iterdir())


def test_argo_cd_is_installed_first_and_again_if_helm_was_killed(fresh_cluster, api, argo, server):
    plan = fresh_cluster.plan()
    namespace_path = f"/api/v1/namespaces/{fresh_cluster.namespace}"
    assert (plan.counts, plan.changes["install Argo CD"]) == (
        ChangeCounts(add=3),
        describe_change(None, "installed"),
    )
    assert (api.get(API), api.get(namespace_path)) == (None, None)
    fresh_cluster.apply(plan)
    assert api.get(f"{namespace_path}/configmaps/seen")["data"] == {"values": "base cloud own false"}
    assert api.get(namespace_path)["metadata"]["labels"]["zone"] == "infra"
    assert (argo.events, fresh_cluster.plan().changes) == (["synced argocd", "synced web"], {})

    record = f"{namespace_path}/secrets/sh.helm.release.v1.argocd.v1"
    api.patch(record, {"metadata": {"labels": {"status": "pending-install"}}})
    api.delete(fresh_cluster.path("argocd"))
    assert "install Argo CD" in fresh_cluster.plan().changes
    fresh_cluster.apply()
    assert api.get(record)["metadata"]["labels"]["status"] == "deployed"
