"""Infralib's base image as a cloud job meets it: its variables, files, log lines and exit codes."""

from __future__ import annotations

import io
import re
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlsplit

from . import tofu

_COMMAND = re.compile(r"(argocd-)?(plan|apply)(-destroy)?")


class Bucket(Protocol):
    def keys(self, prefix: str) -> list[str]: ...

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...


class Done(NamedTuple):
    status: int
    artifact: bytes | None = None  # of a plan. Google's jobs leave it in the bucket instead.


class _Exit(Exception):
    pass


class Image:
    """It runs the real OpenTofu. Applications are only counted, against those that it last applied."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._applications = folder, dict[str, dict[str, bytes]]()
        self.commands: list[str] = []  # each that has begun, as PREFIX-STEP COMMAND
        self.hold_applies = threading.Event()  # while it is set, an apply does not end
        self.mutes_plans = False

    def run(
        self,
        variables: Mapping[str, str],
        access: Mapping[str, str],
        bucket: Bucket,
        log: Callable[[str], None],
        artifact: bytes | None = None,
    ) -> Done:
        """``access`` stands for the job's role: the variables with which OpenTofu reaches the cloud."""
        name, found = variables.get("TF_VAR_prefix"), _COMMAND.fullmatch(variables.get("COMMAND", ""))
        in_google = "GOOGLE_REGION" in variables
        needed = ["INFRALIB_BUCKET", *(["GOOGLE_PROJECT", "GOOGLE_ZONE"] if in_google else ["AWS_REGION"])]
        needed += ["KUBERNETES_CLUSTER_NAME", "ARGOCD_NAMESPACE"] * bool(found and found[1])
        if not (name and found and all(map(variables.get, needed))):
            log("The environment is incomplete.")
            return Done(1)
        self.commands.append(f"{name} {found[0]}")
        with tempfile.TemporaryDirectory(dir=self._folder) as home:
            job = _Job(name, Path(home), {**variables, **access}, bucket, log)
            try:
                if found[2] == "plan":
                    packed = self._plan(job, bool(found[1]), bool(found[3]))
                    if in_google:
                        bucket.write(f"{name}-tf.tar.gz", packed)
                    return Done(0, None if in_google else packed)
                self._apply(
                    job,
                    bool(found[1]),
                    bool(found[3]),
                    bucket.read(f"{name}-tf.tar.gz") if in_google else artifact,
                )
            except _Exit as err:
                return Done(err.args[0])
        return Done(0)

    def _plan(self, job: _Job, is_apps: bool, destroy: bool) -> bytes:
        job.download()
        if is_apps:
            old, new = self._applications.get(job.name, {}), {} if destroy else job.applications()
            changed = sum(old[name] != data for name, data in new.items() if name in old)
            added, removed = len(new.keys() - old), len(old) * destroy
            job.log(f"ArgoCD Applications: {added} to add, {changed} to change, {removed} to destroy.")
        else:
            job.init()
            job.tofu(
                6,
                "plan",
                "-input=false",
                f"-out={job.plan(destroy)}",
                *["-destroy"] * destroy,
                quiet=self.mutes_plans,
            )
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
            archive.add(job.folder, job.name, filter=lambda one: None if "/.terraform/" in one.name else one)
        return packed.getvalue()

    def _apply(self, job: _Job, is_apps: bool, destroy: bool, artifact: bytes | None) -> None:
        if not artifact:
            job.log("There is no artifact.")
            raise _Exit(4)
        with tarfile.open(fileobj=io.BytesIO(artifact)) as archive:
            archive.extractall(job.folder.parent, filter="data")
        for _ in range(6000):
            if not self.hold_applies.is_set():
                break
            threading.Event().wait(0.05)
        if is_apps:
            self._applications[job.name] = {} if destroy else job.applications()
            return
        job.init()
        job.tofu(11, "apply", "-input=false", job.plan(destroy))
        if not destroy:
            job.bucket.write(f"{job.name}/terraform-output.json", job.tofu(12, "output", "-json", quiet=True))


class _Job:
    def __init__(
        self, name: str, home: Path, variables: Mapping[str, str], bucket: Bucket, log: Callable[[str], None]
    ) -> None:
        self.name, self.folder, self.bucket, self.log = name, home / name, bucket, log
        own = tofu.pillar_settings(home, log)
        self._tool = str(own["tool"])
        self._env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home),
            "TF_CLI_CONFIG_FILE": str(home / "tofurc"),
            **variables,
        }
        logins = []
        for key in (key for key in variables if key.startswith("GIT_AUTH_SOURCE_")):
            user, password = (
                quote(variables[key.replace("SOURCE", part, 1)], safe="") for part in ("USERNAME", "PASSWORD")
            )
            logins.append(
                f"https://{user}:{password}@{urlsplit(variables[key].removeprefix('git::')).netloc}\n"
            )
        (home / ".git-credentials").write_text("".join(logins))
        (home / ".gitconfig").write_text("[credential]\nhelper = store\n")

    def plan(self, destroy: bool) -> str:
        return f"{self.name}.tf-plan{'-destroy' * destroy}"

    def download(self) -> None:
        if not (keys := self.bucket.keys(prefix := f"steps/{self.name}/")):
            self.log(f"There is no folder {prefix}.")
            raise _Exit(5)
        for key in keys:
            (path := self.folder / key.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.bucket.read(key) or b"")

    def applications(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.folder.glob("*.yaml")}

    def init(self) -> None:
        if not (self.folder / "backend.conf").exists():
            raise _Exit(100)
        if certificates := [path.read_bytes() for path in self.folder.glob("ca-certificates/*")]:
            (bundle := self.folder.parent / "ca.pem").write_bytes(b"\n".join(certificates))
            self._env["GIT_SSL_CAINFO"] = str(bundle)
        self.tofu(14, "init", "-input=false", "-reconfigure", "-backend-config=backend.conf")

    def tofu(self, status: int, command: str, *arguments: str, quiet: bool = False) -> bytes:
        argv = [self._tool, command, "-no-color", *arguments]
        done = subprocess.run(
            argv,
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
            check=False,
        )
        for line in (done.stdout * (not quiet) + done.stderr).decode().splitlines():
            self.log(line)
        if done.returncode:
            raise _Exit(status)
        return done.stdout
