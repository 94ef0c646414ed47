"""The CI jobs of ``pull-requests.md``, against a real salt-api, master, gateway, proxy and git repository."""

import hashlib
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import requests
import salt.config
import salt.utils.minions
import yaml

from estate_lab import web
from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, free_ports
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.core.waves import journal
from tests.pages import file_on_page
from tests.pillar_repository import PillarRepository
from tests.support import CLOCK, PASSWORD, login
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

PAGE = "docs/operating/pull-requests.md"
API_PASSWORDS = {"ci-plan": "plan-Secret-1", "ci-apply": "apply-Secret-2", "operator": "any-Secret-3"}
LONDON = "europe|london"

# Knows one merged pull request, and its one successful run.
GH_STAND_IN = """#!/bin/bash
set -eu
case "$*" in
  "pr comment 7 --body-file plan.md") cp plan.md "$FORGE/comment.md" ;;
  "api repos/ops/pillar/commits/merge-sha/pulls --jq "*)
    jq -r "${!#}" <<< '[{"head": {"sha": "head-sha"}}]' ;;
  "api repos/ops/pillar/commits/"*) jq -r "${!#}" <<< '[]' ;;
  "run list "*"--commit head-sha --json databaseId --jq "*) jq -r "${!#}" <<< '[{"databaseId": 41}]' ;;
  "run download 41 --name plan") cp "$FORGE/plan.json" . ;;
  *) exit 1 ;;
esac
"""


def page_yaml(name):
    return yaml.safe_load(file_on_page(PAGE, name))


def master_options(root, repository, port):
    """Return the page's configuration, with this test's paths, a gateway and a user who may do anything."""
    text = file_on_page(PAGE, "/etc/salt/master.d/pillar.conf") + file_on_page(
        PAGE, "/etc/salt/master.d/api.conf"
    )
    text = text.replace("https://git.example.com/ops/pillar.git", repository.url)
    options = yaml.safe_load(text.replace("/etc/salt/", f"{root}/"))
    options["rest_cherrypy"] |= {"host": "127.0.0.1", "port": port}
    options["external_auth"]["file"]["operator"] = ["@runner"]
    options["ext_pillar"].insert(1, {"nodegrid_gateway": "gw"})
    options["git_pillar_update_interval"] = 3600  # so that only the runners fetch
    return options


def write_credentials(root):
    lines = [
        f"{user}:{hashlib.sha256(secret.encode()).hexdigest()}\n" for user, secret in API_PASSWORDS.items()
    ]
    (root / "api-users").write_text("".join(lines))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", "api.key", "-out", "api.crt"], cwd=root, check=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, need, emulator, addresses):
    for program in ("curl", "git", "jq", "openssl"):
        need(program)
    root = tmp_path_factory.mktemp("pull-requests")
    write_credentials(root)
    repository = PillarRepository(root / "repository")
    ci_files = {
        "ci/estate.sh": file_on_page(PAGE, "ci/estate.sh"),
        "ci/ca.pem": (root / "api.crt").read_text(),
    }
    repository.commit("main", {"gw": {"source": "main"}}, ci_files)
    (port,) = free_ports(1)
    devices = {
        name: emulator.add(Device(name, host=next(addresses), password=PASSWORD))
        for name in ("new", "proxied")
    }
    with Site(root, master_options=master_options(root, repository, port)) as site:
        (root / "bin").mkdir(exist_ok=True)
        for name, script in {"gh": GH_STAND_IN, "apk": "#!/bin/sh\n"}.items():
            (root / "bin" / name).write_text(script)
            (root / "bin" / name).chmod(0o755)
        site.start_master()
        site.start_local_minion("gw")
        with subprocess.Popen(["salt-api"], env=site.env) as api:
            try:
                site.wait_for(["gw"])
                address = ("127.0.0.1", port)
                retry_until(
                    Deadline(120), lambda: socket.create_connection(address).close(), also_on=(OSError,)
                )
                yield SimpleNamespace(
                    site=site, repository=repository, devices=devices, url=f"https://127.0.0.1:{port}"
                )
            finally:
                api.terminate()
    for device in devices.values():
        emulator.remove(device)


def device_pillar(lab, name, zone, **nodegrid):
    settings = {"settings": {CLOCK: {"zone": zone}}, **nodegrid}
    return {"proxy": login(lab.devices[name], lab.site.root), "nodegrid": settings}


def post(lab, user, fun, **arguments):
    credentials = {"eauth": "file", "username": user, "password": API_PASSWORDS[user]}
    with requests.Session() as http:
        http.trust_env = False
        body = {"client": "runner", "fun": fun, **credentials, **arguments}
        return http.post(f"{lab.url}/run", json=body, verify=str(lab.site.root / "api.crt"), timeout=300)


def summary_of(lab, user, fun, **arguments):
    return post(lab, user, fun, **arguments).json()["return"][0]["summary"]


def cached_pillar(lab, minion):
    """Return a minion's pillar in the master's cache, as text. Only Salt before 3008 caches a branch's."""
    opts = salt.config.master_config(str(lab.site.root / "etc/master"))
    return str(salt.utils.minions.get_minion_data(minion, opts)[2])


class Forge:
    """Runs jobs, each in a new checkout. ``folder`` keeps the comment and the artifact."""

    def __init__(self, lab, folder):
        self._lab = lab
        self.folder = folder
        self.merged_head = ""  # the last commit of GitLab's merge request

    def check_out(self):
        shutil.rmtree(self.folder / "job", ignore_errors=True)
        shutil.copytree(self._lab.repository.folder / "ci", self.folder / "job/ci")

    def run_script(self, script, variables):
        """Return the output of a script that fails, or an empty string."""
        env = {"FORGE": str(self.folder), "SALT_API_URL": self._lab.url, "no_proxy": "127.0.0.1", **variables}
        process = subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=self.folder / "job",
            env=self._lab.site.env | env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return f"{script}\n{process.stdout}{process.stderr}" if process.returncode else ""

    def run_github_job(self, name, source="ops/pillar", **variables):
        """Return the output of the step that fails, or an empty string."""
        context = {
            "github.event.pull_request.head.repo.full_name": source,
            "github.event.pull_request.number": "7",
            "secrets.PLAN_PASSWORD": API_PASSWORDS["ci-plan"],
        }
        job = page_yaml(".github/workflows/estate.yml")["jobs"][name]
        if job.get("environment") == "production":
            context["secrets.APPLY_PASSWORD"] = API_PASSWORDS["ci-apply"]
        self.check_out()
        for step in job["steps"]:
            assert "${{" not in step.get("run", "")
            if "upload-artifact" in step.get("uses", ""):
                shutil.copy(self.folder / "job" / step["with"]["path"], self.folder)
            expressions = job.get("env", {}) | step.get("env", {})
            env = {key: context[expression.strip("${ }")] for key, expression in expressions.items()}
            failure = self.run_script(
                step.get("run", ""), {"GITHUB_REPOSITORY": "ops/pillar", **env, **variables}
            )
            if failure:
                return failure
        return ""

    def run_gitlab_job(self, name, **variables):
        """Return the output of the job if it fails, or an empty string."""
        config = page_yaml(".gitlab-ci.yml")
        job = config[name]
        variables |= {"GITLAB_TOKEN": "gitlab-Secret", "PLAN_PASSWORD": API_PASSWORDS["ci-plan"]}
        if job.get("environment") == "production":
            variables["APPLY_PASSWORD"] = API_PASSWORDS["ci-apply"]
        self.check_out()
        with web.Server(self._answer_as_gitlab, None) as server:
            variables |= {"CI_API_V4_URL": f"{server.url}/api/v4", "CI_PROJECT_ID": "3"}
            failure = self.run_script(
                "\n".join(config["default"]["before_script"] + job["script"]), variables
            )
        for path in () if failure else job.get("artifacts", {}).get("paths", ()):
            shutil.copy(self.folder / "job" / path, self.folder)
        return failure

    def _answer_as_gitlab(self, request):
        if request.headers["PRIVATE-TOKEN"] != "gitlab-Secret":
            return web.Response(401)
        route = f"{request.method} {request.path.removeprefix('/api/v4/projects/3/')}"
        if route == "POST merge_requests/7/notes":
            (self.folder / "comment.md").write_text(parse_qs(request.body.decode())["body"][0])
            return web.Response.json(201, {})
        if route == "GET jobs/52/artifacts/plan.json":
            return web.Response(200, (self.folder / "plan.json").read_bytes())
        listings = {
            "GET repository/commits/merge-sha/merge_requests": [
                {"iid": 8, "state": "opened", "sha": "other-sha"},
                {"iid": 7, "state": "merged", "sha": self.merged_head},
            ],
            "GET merge_requests/7/pipelines": [
                {"id": 41, "source": "merge_request_event"},
                {"id": 40, "source": "merge_request_event"},
                {"id": 42, "source": "push"},  # those of the branch are listed too
            ],
            "GET pipelines/41/jobs": [{"id": 53, "name": "lint"}, {"id": 52, "name": "plan"}],
        }
        return web.Response.json(200, listings[route]) if route in listings else web.Response(404)


@pytest.fixture
def forge(lab, tmp_path):
    return Forge(lab, tmp_path)


def test_github_plans_a_new_device_behind_a_gateway_and_applies_that_plan_after_the_merge(lab, forge):
    branch = "change/new-device"
    device = lab.devices["new"]
    pillars = {"gw": {"source": branch}, "new": device_pillar(lab, "new", LONDON, gateway="gw")}
    commit = lab.repository.commit(branch, pillars)
    assert "HEAD_REPOSITORY" in forge.run_github_job("plan", "stranger/pillar", GITHUB_HEAD_REF=branch)
    assert device.logins == 0

    assert forge.run_github_job("plan", GITHUB_HEAD_REF=branch) == "", (
        forge.folder / "comment.md"
    ).read_text()
    comment = (forge.folder / "comment.md").read_text()
    assert f'"utc" -> "{LONDON}"' in comment
    assert f"the branch {branch} at commit {commit}" in comment
    saved = Path(re.search(r"saved as (\S+)", comment)[1])
    assert (forge.folder / "plan.json").read_bytes() == saved.read_bytes()
    assert branch not in cached_pillar(lab, "gw")

    lab.repository.merge(branch)
    for fun in ("estate.apply", "estate.upload"):
        assert post(lab, "ci-plan", fun, plan=saved.name).status_code in (401, 403)
    assert "may write only below" in summary_of(lab, "ci-plan", "estate.plan", html="../page.html")
    assert "may read only below" in summary_of(
        lab, "ci-plan", "estate.download", file=f"{forge.folder}/plan.json"
    )
    assert "no pull request" in forge.run_github_job("apply", GITHUB_SHA="pushed-sha")
    assert device.settings[CLOCK]["zone"] == "utc"

    saved.unlink()
    assert forge.run_github_job("apply", GITHUB_SHA="merge-sha") == ""
    assert device.settings[CLOCK]["zone"] == LONDON
    history = post(lab, "operator", "estate.history", runner="estate.apply").json()["return"][0]
    run = next(run for run in history["results"].values() if commit in str(run["plan"]))
    assert (run["user"], run["stages"][0]["user"], run["plan"]["by"]) == ("ci-apply", "ci-apply", "ci-plan")
    assert [change["address"] for change in run["changes"]] == [f"nodegrid:new:setting:{CLOCK}"]
    journals = [path for path in lab.site.root.rglob("[0-9]*.jsonl") if "history" not in path.parts]
    entries = [entry for path in journals for entry in journal.read_entries(path)]
    assert {entry["user"] for entry in entries if "user" in entry} == {"ci-apply"}


@pytest.mark.long
class TestMoreRoutes:
    def test_gitlab_plans_through_a_proxy_whose_live_runs_do_not_see_the_branch(self, lab, forge):
        branch = "change/zone"
        device = lab.devices["proxied"]
        operator = Operator(lab.site)
        lab.repository.commit("main", {"proxied": device_pillar(lab, "proxied", "utc")})
        lab.site.run("salt-run", "git_pillar.update")
        lab.site.start_proxy("proxied")
        lab.site.wait_for(["proxied"])
        forge.merged_head = lab.repository.commit(branch, {"proxied": device_pillar(lab, "proxied", LONDON)})
        request = {
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_PROJECT_ID": "3",
            "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": branch,
        }
        assert forge.run_gitlab_job("plan", CI_MERGE_REQUEST_SOURCE_PROJECT_ID="4", **request)
        assert not (forge.folder / "comment.md").exists()

        assert forge.run_gitlab_job("plan", CI_MERGE_REQUEST_SOURCE_PROJECT_ID="3", **request) == ""
        assert f'"utc" -> "{LONDON}"' in (forge.folder / "comment.md").read_text()
        assert LONDON not in cached_pillar(lab, "proxied")
        assert operator.call("proxied", "nodegrid.configure").code == 0  # with the pillar in its memory
        assert operator.apply("proxied").changes == {}
        assert "Merge the branch first" in forge.run_gitlab_job("apply", CI_COMMIT_SHA="merge-sha")

        lab.repository.merge(branch)
        later_forge = Forge(lab, forge.folder)
        later_forge.merged_head = "commit-without-a-pipeline"
        assert later_forge.run_gitlab_job("apply", CI_COMMIT_SHA="merge-sha").endswith("false\n")
        assert device.settings[CLOCK]["zone"] == "utc"
        assert forge.run_gitlab_job("apply", CI_COMMIT_SHA="merge-sha") == ""
        assert device.settings[CLOCK]["zone"] == LONDON

    def test_a_failed_plan_is_posted_and_fails_the_job(self, lab, forge):
        assert "test -f plan.json" in forge.run_github_job("plan", GITHUB_HEAD_REF="change/$(id)")
        assert "pillarenv: need a name" in (forge.folder / "comment.md").read_text()

    def test_a_server_with_another_certificate_is_refused(self, lab, forge):
        forge.check_out()
        (forge.folder / "job/ci/ca.pem").write_text(web.CertificateAuthority().pem)
        assert "curl: (60)" in forge.run_script(
            "bash ci/estate.sh plan change/a", {"PLAN_PASSWORD": "unsent"}
        )

    def test_a_plan_larger_than_salts_default_limits_travels_both_ways(self, lab, forge):
        assert "saved as" in summary_of(lab, "ci-plan", "estate.plan", save="small.json")
        small = post(lab, "ci-plan", "estate.download", file="small.json").json()["return"][0]
        content = json.dumps(json.loads(small["results"]["small.json"]["content"])) + " " * 3 * 2**20
        assert "saved as" in summary_of(lab, "ci-apply", "estate.upload", file="large.json", content=content)
        large = post(lab, "ci-plan", "estate.download", file="large.json").json()["return"][0]
        assert large["results"]["large.json"]["content"] == content

    def test_no_runner_writes_outside_the_output_folder(self, lab):
        outside = str(lab.site.root / "outside")
        for fun, arguments in {
            "estate.plan": {"markdown": outside},
            "estate.upload": {"file": outside, "content": "{}"},
            "nodegrid.inventory": {"csv": outside},
            "nodegrid.adopt": {"tgt": "proxied", "folder": outside},
        }.items():
            assert "may write only below" in summary_of(lab, "operator", fun, **arguments)
        assert "no argument tset" in summary_of(lab, "operator", "estate.apply", tset=True)
