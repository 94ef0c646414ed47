"""A stand-in for Infralib's base image, with the variables, files, log lines and exit codes of its jobs."""

from __future__ import annotations

import io
import re
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlsplit

from . import tofu

_COMMAND = re.compile(r"(?P<apps>argocd-)?(?P<stage>plan|apply)(?P<destroy>-destroy)?")
_MAX_HOLD_SECONDS = 300

# The exit codes of the real image's entry point.
_NO_ARTIFACT = 4
_NO_STEP_FILES = 5
_PLAN_FAILED = 6
_APPLY_FAILED = 11
_OUTPUT_FAILED = 12
_INIT_FAILED = 14
_NO_BACKEND_CONFIG = 100


class JobBucket(Protocol):
    """The Infralib bucket, as a job reads and writes it on either cloud."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys under ``prefix``."""

    def read(self, key: str) -> bytes | None:
        """Return an object's content, or None if it does not exist."""

    def write(self, key: str, data: bytes) -> None:
        """Store an object."""


class JobResult(NamedTuple):
    """How a job has ended."""

    exit_code: int
    artifact: bytes | None = None  # the saved plan on AWS; Google's jobs leave it in the bucket instead


class _JobFailedError(Exception):
    def __init__(self, exit_code: int) -> None:
        super().__init__(exit_code)
        self.exit_code = exit_code


class BaseImage:
    """Runs jobs with the real OpenTofu. Applications are only counted, against those last applied."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._applied_applications: dict[str, dict[str, bytes]] = {}  # by step and file name
        self.commands: list[str] = []  # each that has begun, as PREFIX-STEP COMMAND
        self.holds_applies = False  # while this is set, an apply does not end
        self.mutes_plans = False  # while this is set, OpenTofu's plan is left out of the log

    def run(
        self,
        variables: Mapping[str, str],
        cloud_access: Mapping[str, str],
        bucket: JobBucket,
        write_log: Callable[[str], None],
        artifact: bytes | None = None,
    ) -> JobResult:
        """Run the job that ``variables`` describe. The variables in ``cloud_access`` replace its role."""
        step = variables.get("TF_VAR_prefix")
        command = _COMMAND.fullmatch(variables.get("COMMAND", ""))
        is_google = "GOOGLE_REGION" in variables
        required = ["INFRALIB_BUCKET", *(["GOOGLE_PROJECT", "GOOGLE_ZONE"] if is_google else ["AWS_REGION"])]
        if command and command["apps"]:
            required += ["KUBERNETES_CLUSTER_NAME", "ARGOCD_NAMESPACE"]
        if not (step and command and all(map(variables.get, required))):
            write_log("The environment is incomplete.")
            return JobResult(1)
        self.commands.append(f"{step} {command[0]}")
        is_apps = bool(command["apps"])
        destroy = bool(command["destroy"])
        artifact_key = f"{step}-tf.tar.gz"
        with tempfile.TemporaryDirectory(dir=self._folder) as home:
            job = _Job(step, Path(home), {**variables, **cloud_access}, bucket, write_log)
            try:
                if command["stage"] == "apply":
                    self._apply(job, is_apps, destroy, bucket.read(artifact_key) if is_google else artifact)
                elif is_google:
                    bucket.write(artifact_key, self._plan(job, is_apps, destroy))
                else:
                    return JobResult(0, self._plan(job, is_apps, destroy))
            except _JobFailedError as error:
                return JobResult(error.exit_code)
        return JobResult(0)

    def _plan(self, job: _Job, is_apps: bool, destroy: bool) -> bytes:
        """Plan a step, and return its folder with the saved plan as an archive."""
        job.download_step_files()
        if is_apps:
            applied = self._applied_applications.get(job.step, {})
            desired = {} if destroy else job.read_applications()
            added = len(desired.keys() - applied)
            changed = sum(applied[name] != data for name, data in desired.items() if name in applied)
            removed = len(applied) if destroy else 0
            job.write_log(f"ArgoCD Applications: {added} to add, {changed} to change, {removed} to destroy.")
        else:
            job.init_backend()
            options = ["-input=false", f"-out={job.plan_file(destroy)}", *(["-destroy"] if destroy else [])]
            job.run_tofu(_PLAN_FAILED, "plan", *options, quiet=self.mutes_plans)
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
            archive.add(
                job.folder, job.step, filter=lambda entry: None if "/.terraform/" in entry.name else entry
            )
        return buffer.getvalue()

    def _apply(self, job: _Job, is_apps: bool, destroy: bool, artifact: bytes | None) -> None:
        if not artifact:
            job.write_log("There is no artifact.")
            raise _JobFailedError(_NO_ARTIFACT)
        # tarfile cannot filter what it extracts in Debian 12's Python.
        subprocess.run(["tar", "-xzf", "-", "-C", job.folder.parent], input=artifact, check=True, timeout=60)
        hold_until = time.monotonic() + _MAX_HOLD_SECONDS
        while self.holds_applies and time.monotonic() < hold_until:
            time.sleep(0.05)
        if is_apps:
            self._applied_applications[job.step] = {} if destroy else job.read_applications()
            return
        job.init_backend()
        job.run_tofu(_APPLY_FAILED, "apply", "-input=false", job.plan_file(destroy))
        if not destroy:
            outputs = job.run_tofu(_OUTPUT_FAILED, "output", "-json", quiet=True)
            job.bucket.write(f"{job.step}/terraform-output.json", outputs)


def _git_credential_lines(variables: Mapping[str, str]) -> str:
    """Return the content of ``.git-credentials`` for the logins in the ``GIT_AUTH_*`` variables."""
    lines = []
    for name, url in variables.items():
        if name.startswith("GIT_AUTH_SOURCE_"):
            username = quote(variables[name.replace("SOURCE", "USERNAME", 1)], safe="")
            password = quote(variables[name.replace("SOURCE", "PASSWORD", 1)], safe="")
            host = urlsplit(url.removeprefix("git::")).netloc
            lines.append(f"https://{username}:{password}@{host}\n")
    return "".join(lines)


class _Job:
    """One job's home folder and environment."""

    def __init__(
        self,
        step: str,
        home: Path,
        variables: Mapping[str, str],
        bucket: JobBucket,
        write_log: Callable[[str], None],
    ) -> None:
        self.step = step
        self.folder = home / step
        self.bucket = bucket
        self.write_log = write_log
        self._tofu_path = str(tofu.pillar_settings(home, write_log)["tool"])  # this also writes tofurc
        self._env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home),
            "TF_CLI_CONFIG_FILE": str(home / "tofurc"),
            **variables,
        }
        (home / ".git-credentials").write_text(_git_credential_lines(variables))
        (home / ".gitconfig").write_text("[credential]\nhelper = store\n")

    def plan_file(self, destroy: bool) -> str:
        """Return the name of the saved plan."""
        return f"{self.step}.tf-plan-destroy" if destroy else f"{self.step}.tf-plan"

    def download_step_files(self) -> None:
        """Copy the step's folder from the bucket."""
        prefix = f"steps/{self.step}/"
        keys = self.bucket.list_keys(prefix)
        if not keys:
            self.write_log(f"There is no folder {prefix}.")
            raise _JobFailedError(_NO_STEP_FILES)
        for key in keys:
            path = self.folder / key.removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.bucket.read(key) or b"")

    def read_applications(self) -> dict[str, bytes]:
        """Return the step's Application manifests by file name."""
        return {path.name: path.read_bytes() for path in self.folder.glob("*.yaml")}

    def init_backend(self) -> None:
        """Run ``tofu init``, with git trusting the step's CA certificates."""
        if not (self.folder / "backend.conf").exists():
            raise _JobFailedError(_NO_BACKEND_CONFIG)
        certificates = [path.read_bytes() for path in self.folder.glob("ca-certificates/*")]
        if certificates:
            bundle_path = self.folder.parent / "ca.pem"
            bundle_path.write_bytes(b"\n".join(certificates))
            self._env["GIT_SSL_CAINFO"] = str(bundle_path)
        self.run_tofu(_INIT_FAILED, "init", "-input=false", "-reconfigure", "-backend-config=backend.conf")

    def run_tofu(self, failure_code: int, command: str, *arguments: str, quiet: bool = False) -> bytes:
        """Run OpenTofu, log its output (only stderr if ``quiet``), and return its stdout."""
        process = subprocess.run(
            [self._tofu_path, command, "-no-color", *arguments],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
            check=False,
        )
        output = process.stderr if quiet else process.stdout + process.stderr
        for line in output.decode().splitlines():
            self.write_log(line)
        if process.returncode:
            raise _JobFailedError(failure_code)
        return process.stdout
