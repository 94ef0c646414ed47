"""Steps on Cloud Deploy and Cloud Run, against the Google stand-in."""

import base64
import json
import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import pytest

from estate_lab.infralib.google.iam import ServiceAccount
from estate_lab.infralib.google.storage import Blob
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.google.pipelines import cloud_run, logs
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin, IdentityOptions, Network
from saltext_estate.infralib.clouds.polling import poll_interval
from saltext_estate.infralib.config.settings import Settings
from tests.functional.infralib.clouds.helpers import changes_of, new_recorder
from tests.support import eventually

PARENT = "projects/estate-lab/locations/europe-north1"
BUCKET = "dev-estate-lab-europe-north1"
AGENT = "dev-agent-europe-north1@estate-lab.iam.gserviceaccount.com"
CICD = "dev-sa-europe-north1@estate-lab.iam.gserviceaccount.com"
KEY = "entigo-infralib-dev-sa-europe-north1-key"
LOGIN = GitLogin("https://git.example/modules", "reader", "hush-hush")
DENIED = (403, "PERMISSION_DENIED")


@pytest.fixture
def lab(empty_google, monkeypatch):
    monkeypatch.setattr(polling, "poll_interval", lambda elapsed: 0.02)
    monkeypatch.setattr(logs, "MAX_READS_PER_MINUTE", 1000)
    return empty_google


def connect(lab, prefix="dev", **settings):
    return clouds.connect(Settings(**{**lab.settings, **settings}), prefix)


connect_once = cache(connect)  # setting up a client takes longer than most tests


def bootstrap(lab, prefix="dev"):
    cloud = connect_once(lab, prefix)
    changes_of(cloud.ensure_prerequisites)
    changes_of(cloud.ensure_storage)
    changes_of(cloud.pipelines.ensure_shared_resources)
    return cloud


@pytest.fixture
def cloud(lab):
    return bootstrap(lab)


def apps_step(name="dev-apps", **overrides):
    """Return an argocd-apps step, which takes no time because the image only counts its Applications."""
    variables = {"TF_VAR_prefix": name, "KUBERNETES_CLUSTER_NAME": "gke", "ARGOCD_NAMESPACE": "argocd"}
    return replace(
        Build(name, True, None, "entigolabs/entigo-infralib-google", "v1.20.0", variables), **overrides
    )


def create_step(cloud, step):
    """Upload the step's files, create its pipeline, and return the step."""
    cloud.put(f"steps/{step.name}/a.yaml", b"kind: Application")
    changes_of(cloud.pipelines.ensure_step, step)
    return step


def plan(cloud, step, lines=None):
    lines = [] if lines is None else lines
    return cloud.pipelines.plan(step, lines.append, lambda: any(" to destroy." in line for line in lines))


def resources_in_state(cloud, step):
    state = json.loads(cloud.get(cloud.state_key(step.name)).data)
    return [resource["name"] for resource in state["resources"]]


def test_opentofu_applies_and_destroys_and_nothing_is_left(lab, cloud):
    step = apps_step("dev-net", is_apps=False)
    lines = []
    pipelines = cloud.pipelines
    cloud.put(
        "steps/dev-net/main.tf", b'terraform {\nbackend "gcs" {}\n}\nresource "terraform_data" "it" {}\n'
    )
    backend = "".join(f'{key} = "{value}"\n' for key, value in cloud.backend_config(step.name)[1].items())
    cloud.put("steps/dev-net/backend.conf", backend.encode())
    changes_of(pipelines.ensure_step, step)
    execution = plan(cloud, step, lines)
    assert "Plan: 1 to add, 0 to change, 0 to destroy." in lines
    assert (pipelines.get_phase(step, execution), lab.awaits_approval(step.name)) == ("waiting", True)
    pipelines.apply(step, execution, lines.append)
    assert (pipelines.get_phase(step, execution), resources_in_state(cloud, step)) == ("applied", ["it"])
    assert any(line.startswith("Apply complete!") for line in lines)

    step = replace(step, destroy=True)
    execution = plan(cloud, step)
    assert (pipelines.get_phase(step, execution), resources_in_state(cloud, step)) == ("waiting", ["it"])
    pipelines.apply(step, execution, lines.append)
    assert resources_in_state(cloud, step) == []
    assert lab.commands == ["dev-net plan", "dev-net apply", "dev-net plan-destroy", "dev-net apply-destroy"]

    changes_of(pipelines.ensure_service_account, IdentityOptions())
    assert pipelines.remove_resources(True, new_recorder()) + pipelines.remove_bucket(new_recorder()) == []
    assert (lab.leftovers(), lab.operations.never_polled) == ([], set())


class TestResources:
    def test_a_dry_run_names_what_a_real_run_then_makes_once(self, lab):
        cloud = connect(lab)
        pipelines = cloud.pipelines

        def ensure_everything(recorder):
            cloud.ensure_prerequisites(recorder)
            pipelines.ensure_shared_resources(recorder)
            pipelines.ensure_step(apps_step(logins=(LOGIN,)), recorder)
            pipelines.ensure_agent_jobs("v1.12.3", recorder)
            pipelines.ensure_service_account(IdentityOptions(), recorder)

        planned = changes_of(ensure_everything, test=True)
        assert (lab.writes, pipelines.exist(), pipelines.find_agent_schedule()) == ([], False, None)
        assert changes_of(ensure_everything) == planned
        lab.writes.clear()
        assert (changes_of(ensure_everything), lab.writes, pipelines.exist()) == ({}, [], True)

    def test_a_half_made_account_is_repaired_and_other_bindings_stay(self, lab):
        lab.serviceusage.enabled |= {"iam", "cloudresourcemanager"}
        lab.iam.accounts[AGENT] = ServiceAccount()
        condition = {"title": "ended", "expression": "false"}
        conditional = {"role": "roles/editor", "members": [f"serviceAccount:{AGENT}"], "condition": condition}
        lab.iam.policy.add(dict(conditional))
        lab.iam.policy.add({"role": "roles/editor", "members": ["user:ann@example.com"]})
        lab.fail("cloudresourcemanager.projects.setIamPolicy", 409, "ABORTED", times=2)
        bootstrap(lab)
        merged = {"role": "roles/editor", "members": ["user:ann@example.com", f"serviceAccount:{AGENT}"]}
        assert lab.iam.policy.bindings[1:3] == [conditional, merged]
        assert (len(lab.iam.policy.bindings), len(lab.iam.accounts[AGENT].policy.grants())) == (9, 3)

    def test_what_a_new_account_is_refused_is_tried_again(self, lab):
        lab.fail("serviceAccounts.setIamPolicy", 404, "NOT_FOUND", times=2)
        lab.fail("projects.setIamPolicy", 400, "INVALID_ARGUMENT", times=2)
        lab.fail("jobs.patch", *DENIED, times=2)
        step = create_step(bootstrap(lab), apps_step())
        lab.clouddeploy.failing_renders = 2
        next_run = connect(lab)
        changes_of(next_run.pipelines.ensure_shared_resources)
        assert next_run.pipelines.get_phase(step, plan(next_run, step)) == "waiting"
        releases = lab.clouddeploy.releases.values()
        assert [release.get("abandoned") for release in releases] == [True, True, None]

    def test_a_retry_is_logged_without_googles_message(self, lab, caplog):
        caplog.set_level(logging.DEBUG)
        lab.fail("jobs.patch", 400, "INVALID_ARGUMENT")
        create_step(bootstrap(lab), apps_step())
        assert "may still be propagating: ApiError" in caplog.text
        assert "The lab says no" not in caplog.text

    def test_without_permission_the_advice_is_to_name_the_executor(self, lab):
        lab.fail("deliveryPipelines.list", *DENIED)
        with pytest.raises(EstateError, match="Set pipeline_type"):
            connect(lab).pipelines.exist()

    def test_the_agents_own_layout_needs_no_change(self, lab, cloud):
        step = apps_step(logins=(LOGIN,), network=Network("net", ("first", "second"), ()))
        parts = {"source": LOGIN.url, "username": LOGIN.username, "password": LOGIN.password}
        references = {"WRAPPER_CONFIG": "entigo-infralib-dev-wrapper"}
        lab.secretmanager.secrets["entigo-infralib-dev-wrapper"] = [b"{}"]
        for part, value in parts.items():
            secret = f"entigo-infralib-source-{LOGIN.url_hash}-{part}"
            references[f"GIT_AUTH_{part.upper()}_{LOGIN.url_hash}"] = secret
            lab.secretmanager.secrets[secret] = [value.encode()]
        stages = [
            {"targetId": f"dev-{stage}", "profiles": [f"argocd-{stage}"]} for stage in ("plan", "apply")
        ]
        name = f"{PARENT}/deliveryPipelines/dev-apps"
        lab.clouddeploy.pipelines[name] = {"name": name, "serialPipeline": {"stages": stages}}
        for stage in ("plan", "apply"):
            variables = {
                "PROJECT_NAME": f"dev-apps-{stage}-destroy",
                "GOOGLE_ZONE": lab.zone,
                "GOOGLE_REGION": lab.region,
                "GOOGLE_PROJECT": lab.account,
                "COMMAND": f"argocd-{stage}-destroy",
                "INFRALIB_BUCKET": BUCKET,
                "GIT_AUTH_PASSWORD_OPEN": "",
                **step.variables,
            }
            env = [{"name": key, "value": value} for key, value in variables.items()] + [
                {"name": key, "valueSource": {"secretKeyRef": {"secret": secret, "version": "latest"}}}
                for key, secret in references.items()
            ]
            container = {
                "name": "infralib",
                "image": "docker.io/entigolabs/entigo-infralib-google:v1.20.0",
                "env": env,
                "resources": {"limits": {"memory": "8Gi", "cpu": "8"}},
            }
            interface = {"network": "net", "subnetwork": "first"}
            task = {
                "containers": [container],
                "volumes": [{"name": "project", "emptyDir": {"sizeLimit": "6Gi"}}],
                "vpcAccess": {"egress": "PRIVATE_RANGES_ONLY", "networkInterfaces": [interface]},
                "maxRetries": 0,
                "timeout": "86400s",
                "serviceAccount": AGENT,
            }
            lab.run.put_job(f"{PARENT}/jobs/dev-apps-{stage}-destroy", {"template": {"template": task}})
        assert (cloud.pipelines.exist(), changes_of(cloud.pipelines.ensure_step, step)) == (True, {})

    def test_the_plan_target_of_an_early_agent_stops_asking_for_approval(self, lab, cloud):
        target = lab.clouddeploy.targets[f"{PARENT}/targets/dev-plan"]
        target["requireApproval"] = True
        assert list(changes_of(cloud.pipelines.ensure_shared_resources)) == ["target dev-plan"]
        assert not target["requireApproval"]

    def test_a_network_is_detached_from_every_job(self, lab, cloud):
        for network in (Network("net", ("first", "second"), ()), None):
            plan(cloud, create_step(cloud, apps_step(network=network)))
            vpc_settings = [
                lab.run.task_of(f"dev-apps-{job}").get("vpcAccess")
                for job in ("argocd-plan", "apply-destroy")
            ]
            interfaces = [{"network": "net", "subnetwork": "first"}]
            assert (
                vpc_settings
                == [network and {"egress": "PRIVATE_RANGES_ONLY", "networkInterfaces": interfaces}] * 2
            )

    def test_a_password_is_only_in_secret_manager(self, lab, cloud, caplog):
        caplog.set_level(logging.DEBUG)
        step = apps_step(logins=(LOGIN,))
        changes = changes_of(cloud.pipelines.ensure_step, step)
        plan(cloud, create_step(cloud, step))
        assert "hush-hush" not in f"{changes} {lab.run.jobs} {caplog.text}"
        secret = f"entigo-infralib-source-{LOGIN.url_hash}-password"
        assert secret in json.dumps(lab.run.task_of("dev-apps-argocd-plan"))
        assert lab.secretmanager.secrets[secret] == [b"hush-hush"]

    def test_names_have_limits(self, lab, cloud):
        step = create_step(cloud, apps_step("dev-" + "x" * 38))
        for variant in (step, replace(step, destroy=True)):
            cloud.pipelines.apply(variant, plan(cloud, variant), print)
        assert len(lab.commands) == 4
        lab.writes.clear()
        with pytest.raises(InputError, match="up to 42"):
            changes_of(cloud.pipelines.ensure_step, apps_step("dev-" + "x" * 39))
        with pytest.raises(InputError, match="over 30"):
            changes_of(connect(lab, "fourteen-chars").pipelines.ensure_service_account, IdentityOptions())
        assert lab.writes == []
        bootstrap(lab, "ten-longer")
        assert "ten-longer-agent-europe-north1@estate-lab.iam.gserviceaccount.com" in lab.iam.accounts

    def test_the_agent_is_started_only_when_its_jobs_change(self, lab, cloud):
        for version in ("v1.0.4", "v1.0.4", "v1.12.3"):
            changes_of(cloud.pipelines.ensure_agent_jobs, version)
        assert [name.split("/")[5] for name in lab.run.executions] == ["dev-agent-run"] * 2
        assert lab.run.task_of("dev-agent-update")["containers"][0]["image"].endswith("agent:v1.12.3")

    def test_a_start_of_the_agent_that_may_have_taken_effect_is_not_repeated(self, lab, cloud):
        lab.fail("jobs.run", 503, "UNAVAILABLE", takes_effect=True)
        with pytest.raises(EstateError, match="503 UNAVAILABLE"):
            changes_of(cloud.pipelines.ensure_agent_jobs, "v1.0.4")
        assert len(lab.run.executions) == 1

    @pytest.mark.parametrize(("state", "schedule_name"), [("ENABLED", "dev-agent-update"), ("PAUSED", None)])
    def test_a_schedule_is_found_in_another_region(self, lab, state, schedule_name):
        lab.schedule_agent("dev", state)
        assert connect(lab).pipelines.find_agent_schedule() == schedule_name


class TestKey:
    def stored_key_id(self, lab):
        return json.loads(base64.b64decode(lab.secretmanager.secrets[KEY][-1]))["private_key_id"]

    def test_a_key_that_was_never_stored_is_replaced_and_others_stay(self, lab, caplog):
        caplog.set_level(logging.DEBUG)
        lab.iam.accounts[CICD] = ServiceAccount()
        in_use = {"name": "keys/in-use", "validAfterTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        keys = lab.iam.accounts[CICD].keys = {"in-use": in_use}
        lab.fail("addVersion", *DENIED)
        with pytest.raises(EstateError, match="addVersion"):
            changes_of(connect(lab).pipelines.ensure_service_account, IdentityOptions())
        assert len(keys) == 2
        recorder = new_recorder()
        usage = connect(lab).pipelines.ensure_service_account(IdentityOptions(), recorder)
        assert usage == f"its key is in projects/estate-lab/secrets/{KEY}"
        assert list(keys) == ["in-use", self.stored_key_id(lab)]
        assert lab.secretmanager.secrets[KEY][-1].decode() not in f"{recorder} {caplog.text}"

    def test_a_repeated_request_leaves_one_key(self, lab):
        lab.fail("keys.create", 503, "UNAVAILABLE", takes_effect=True)
        changes_of(connect(lab).pipelines.ensure_service_account, IdentityOptions())
        assert list(lab.iam.accounts[CICD].keys) == [self.stored_key_id(lab)]


class TestExecutions:
    @pytest.fixture
    def step(self, cloud):
        return create_step(cloud, apps_step())

    def test_an_approval_in_the_console_is_applied_once_by_a_later_process(self, lab, cloud, step):
        execution = plan(cloud, step)
        next_run = connect(lab).pipelines
        lab.approve_in_console(step.name)
        lab.writes.clear()
        assert (next_run.get_phase(step, execution), lab.writes) == ("approved", [])
        lab.fail("jobs.patch", 503, "UNAVAILABLE", takes_effect=True)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda client: client.apply(step, execution, print), (next_run, cloud.pipelines)))
        next_run.apply(step, execution, print)
        assert next_run.get_phase(step, execution) == "applied"
        assert lab.commands == ["dev-apps argocd-plan", "dev-apps argocd-apply"]

    @pytest.mark.parametrize(
        "ending", ["rejected", "abandoned", "replanned", "approved, replanned", "destroy"]
    )
    def test_an_execution_that_has_ended_is_never_applied(self, lab, cloud, step, ending):
        execution = plan(cloud, step)
        if ending == "rejected":
            lab.reject_in_console(step.name)
        elif ending == "abandoned":
            cloud.pipelines.abandon(step.name, execution)
        else:
            if "approved" in ending:
                lab.approve_in_console(step.name)
            plan(cloud, replace(step, destroy=ending == "destroy"))
        assert len(lab.clouddeploy.pending_rollouts(step.name)) == ("replanned" in ending)
        assert cloud.pipelines.get_phase(step, execution) == "ended"
        with pytest.raises(EstateError, match="rejected, abandoned or replaced"):
            cloud.pipelines.apply(step, execution, print)
        cloud.pipelines.abandon(step.name, execution)
        assert not any("apply" in command for command in lab.commands)

    def test_a_destroy_plan_can_be_abandoned(self, cloud, step):
        step = replace(step, destroy=True)
        execution = plan(cloud, step)
        cloud.pipelines.abandon(step.name, execution)
        assert cloud.pipelines.get_phase(step, execution) == "ended"
        assert cloud.pipelines.get_phase(step, "unknown") == "ended"

    def test_an_apply_that_was_left_running_is_attached_to_and_awaited(self, lab, cloud, step):
        execution = plan(cloud, step)
        lab.hold_applies(True)
        with pytest.raises(EstateError, match="left running"):
            connect(lab, timeouts={"command": 1}).pipelines.apply(step, execution, print)
        assert cloud.pipelines.get_phase(step, execution) == "applying"
        lab.calls.clear()
        with ThreadPoolExecutor(2) as pool:
            planned = pool.submit(plan, cloud, step)
            eventually(lambda: sum("executions.get" in call for call in lab.calls) > 2)
            attached = pool.submit(cloud.pipelines.apply, step, execution, print)
            assert len(lab.commands) == 2
            lab.hold_applies(False)
        assert (attached.result(), cloud.pipelines.get_phase(step, planned.result())) == (None, "waiting")
        assert lab.commands == [f"dev-apps argocd-{stage}" for stage in ("plan", "apply", "plan")]

    def test_a_failed_plan_shows_its_log_and_leaves_nothing_to_approve(self, lab, cloud, step):
        cloud.delete("steps/dev-apps/a.yaml")
        lines = []
        with pytest.raises(EstateError, match="exit code: 5"):
            plan(cloud, step, lines)
        assert (lines, lab.awaits_approval(step.name)) == (["There is no folder steps/dev-apps/."], False)

    def test_an_execution_that_was_deleted_is_not_awaited(self, lab, cloud, step, monkeypatch):
        monkeypatch.setattr(cloud_run, "MISSING_EXECUTION_SECONDS", 0)
        lab.fail("executions.get", 404, "NOT_FOUND", times=2)
        with pytest.raises(EstateError, match="is gone"):
            plan(cloud, step)

    def test_a_failed_apply_is_not_repeated(self, lab, cloud, step):
        execution = plan(cloud, step)
        lab.storage.buckets[BUCKET].objects["dev-apps-tf.tar.gz"].data = b""
        for _ in range(2):
            with pytest.raises(EstateError, match="exit code: 4"):
                cloud.pipelines.apply(step, execution, print)
        assert (cloud.pipelines.get_phase(step, execution), len(lab.commands)) == ("ended", 2)

    def test_a_late_log_in_pages_is_delivered_once_and_in_order(self, lab, cloud, step, monkeypatch):
        lab.logging.delay = 0.3
        lab.logging.page_size = 2
        lab.logging.empty_pages = 1
        write = lab.logging.write

        def write_with_extra_lines(execution, text, *stream):
            for line in [text] if stream else ["same", "", "same", "other", text]:
                write(execution, line, *stream)

        monkeypatch.setattr(lab.logging, "write", write_with_extra_lines)
        lab.fail("entries.list", 429, "RESOURCE_EXHAUSTED")
        lines = []
        plan(connect(lab), step, lines)
        assert lines == [
            "same",
            "",
            "same",
            "other",
            "ArgoCD Applications: 1 to add, 0 to change, 0 to destroy.",
        ]

    def test_a_log_without_a_plan_line_ends_and_nothing_is_approved(self, lab, cloud, step, monkeypatch):
        monkeypatch.setattr(logs, "AFTER_EXIT_SECONDS", 0.1)
        execution = cloud.pipelines.plan(step, print, lambda: False)
        assert (cloud.pipelines.get_phase(step, execution), len(lab.commands)) == ("waiting", 1)

    def test_a_log_that_may_not_be_read_fails_a_plan_but_no_apply(self, lab, cloud, step):
        execution = plan(cloud, step)
        lines = []
        lab.fail("entries.list", *DENIED, times=2)
        connect(lab).pipelines.apply(step, execution, lines.append)
        assert lines[0].startswith("The log may be incomplete.")
        with pytest.raises(EstateError, match="its plan is unknown"):
            plan(connect(lab), step)
        assert not lab.awaits_approval(step.name)

    def test_an_unchanged_step_takes_few_calls(self, lab, cloud, step):
        cloud.pipelines.apply(step, plan(cloud, step), print)
        lab.calls.clear()
        assert changes_of(cloud.pipelines.ensure_step, step) == {}
        cloud.pipelines.abandon(step.name, plan(cloud, step))
        calls = Counter(".".join(call.split()[0].split(".")[-2:]) for call in lab.calls)
        assert calls.pop("executions.get") >= 2  # one more for each poll
        assert calls == {
            "deliveryPipelines.get": 1,
            "jobs.get": 7,
            "jobs.patch": 1,
            "objects.delete": 1,
            "objects.insert": 1,
            "objects.get": 1,
            "releases.create": 1,
            "releases.get": 1,
            "releases.abandon": 1,
            "rollouts.list": 1,
            "rollouts.create": 2,
            "rollouts.get": 2,
            "rollouts.approve": 1,
            "operations.get": 4,
            "entries.list": 1,
        }


def test_polling_begins_quickly_and_backs_off():
    assert (poll_interval(0), poll_interval(3600)) == (0.5, 10)
    assert max(map(poll_interval, range(60))) < 2


def test_log_reads_keep_to_the_quota_and_pause_when_it_is_spent():
    quota = logs.ReadQuota()
    assert sum(quota.try_acquire(logs.MAX_READS_PER_MINUTE) for _ in range(100)) in range(1, 60)
    quota = logs.ReadQuota()
    quota.back_off()
    assert not quota.try_acquire(logs.MAX_READS_PER_MINUTE)


class TestRemoval:
    def create_everything(self, lab, prefix):
        cloud = bootstrap(lab, prefix)
        unshared_login = GitLogin(f"https://git.example/{prefix}", "reader", "hush")
        plan(cloud, create_step(cloud, apps_step(f"{prefix}-apps", logins=(LOGIN, unshared_login))))
        create_step(cloud, apps_step(f"{prefix}-apps", logins=(LOGIN,)))
        changes_of(cloud.pipelines.ensure_agent_jobs, "latest")
        changes_of(cloud.pipelines.ensure_service_account, IdentityOptions())
        cloud.put_secret(f"/entigo-infralib/{prefix}/config-sources-0-password", "hush")
        lab.schedule_agent(prefix)
        return cloud

    def remove(self, cloud, test=False):
        recorder = new_recorder(test)
        assert (
            cloud.pipelines.remove_resources(True, recorder) + cloud.pipelines.remove_bucket(recorder) == []
        )
        return to_salt_changes(recorder.changes)

    def test_a_longer_prefix_keeps_all_its_resources(self, lab):
        longer_prefix = self.create_everything(lab, "dev-2")
        longer_prefix.put_secret("/entigo-infralib/dev/config/main/output", "of a step named config")
        before = lab.leftovers()
        assert not connect(lab).pipelines.exist()
        cloud = self.create_everything(lab, "dev")
        with pytest.raises(InputError, match="not for the prefix dev"):
            changes_of(cloud.pipelines.ensure_step, apps_step("dev-2-apps"))
        lab.writes.clear()
        planned = self.remove(cloud, test=True)
        assert lab.writes == []
        assert (self.remove(cloud), lab.leftovers()) == (planned, before)
        assert self.remove(cloud) == {}
        self.remove(longer_prefix)
        assert lab.leftovers() == ["secret entigo-infralib-dev-config-main-output"]

    def test_every_error_is_reported_and_a_second_try_finishes(self, lab):
        cloud = self.create_everything(lab, "dev")
        for call in ("run.projects.locations.jobs.delete", "projects.setIamPolicy"):
            lab.fail(call, *DENIED)
        assert len(cloud.pipelines.remove_resources(False, new_recorder())) == 2
        assert (len(lab.run.jobs), list(lab.iam.accounts)) == (1, [CICD])
        self.remove(cloud)
        assert lab.leftovers() == []

    def test_a_bucket_of_2500_versions_is_deleted(self, lab):
        cloud = connect(lab)
        changes_of(cloud.ensure_storage)
        for number in range(2500):
            lab.storage.buckets[BUCKET].write(f"key-{number % 700}", Blob(b""))
        lab.fail("objects.delete", 503, "backendError", times=2)
        assert self.remove(cloud) == {f"gs://{BUCKET}": {"old": "2500 object versions", "new": None}}
        assert (lab.leftovers(), cloud.get("key-1")) == ([], None)
