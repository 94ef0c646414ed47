"""Runs a Terraform step on this minion, with ``tofu`` or ``terraform``."""

from __future__ import annotations

import base64
import dataclasses
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import tfstate
from saltext_estate.infralib.backend.step_outputs import Outputs
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.config.schema import OCI_SCHEME
from saltext_estate.infralib.config.settings import Settings

from . import plan_json, tofu_process
from .base import ChangeCounts, Plan, StepJob

_PLAN_FILE = "saltext-estate.tfplan"
_PROVIDER_LOCK_FILE = ".terraform.lock.hcl"
# Terraform reads override files in order of name, and this one must come last.
_LOCAL_BACKEND_FILE = "zzz_saltext_estate_override.tf"
_LOCAL_BACKEND = b'terraform {\n  backend "local" {}\n}\n'


def find_tool(settings: Settings, needs_opentofu: bool) -> str:
    """Return the path of the Terraform program to use. Raises InputError if it is not installed."""
    names = [settings.tool] if settings.tool else ["tofu"] if needs_opentofu else ["terraform", "tofu"]
    path = next(filter(None, map(commands.find_program, names)), None)
    if not path:
        raise InputError(f"Install {' or '.join(names)} on this minion, or name it in pillar infralib:tool.")
    return path


def _write_registry_logins(folder: Path, logins: Sequence[GitLogin]) -> dict[str, str]:
    """Write the logins of OCI sources where OpenTofu looks for them, and return the variable for that."""
    if not logins:
        return {}
    auths = {
        login.url.removeprefix(OCI_SCHEME).rstrip("/"): {
            "auth": base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        }
        for login in logins
    }
    file_io.write_atomic(folder / "containers/auth.json", json.dumps({"auths": auths}).encode())
    return {"XDG_RUNTIME_DIR": str(folder)}


@dataclasses.dataclass(frozen=True)
class TofuExecutor:
    """The executor for Terraform steps that run on this minion."""

    settings: Settings
    cloud: Cloud
    needs_opentofu: bool
    account_folder: Path  # which only the minion's user can read
    provider_cache: Path  # shared by all accounts
    inherited_fds: Sequence[int]  # the run's lock file, so that Terraform holds it too

    @contextmanager
    def open(self, job: StepJob) -> Iterator[_Session]:
        """Write the job's files to a working folder, yield a session in it, and remove it afterwards."""
        if job.dry_run:
            work_folder = Path(tempfile.mkdtemp(dir=self.account_folder, prefix="dry-"))
        else:  # always the same for a step, since a saved plan may hold absolute paths
            work_folder = self.account_folder / f"work-{job.prefixed_step}"
        self._remove_work_folder(work_folder, job)
        try:
            for path, data in job.files.items():
                assert layout.is_contained(path)
                target = work_folder / "step" / path
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
            registry_variables = _write_registry_logins(work_folder, job.registry_logins)
            with self.cloud.program_environment(work_folder) as cloud_variables:
                env = self._build_environment(job, {**registry_variables, **cloud_variables})
                yield _Session(self, job, work_folder / "step", env)
        finally:
            self._remove_work_folder(work_folder, job)

    def _remove_work_folder(self, work_folder: Path, job: StepJob) -> None:
        """Remove the folder, but rescue a state that was not uploaded: it is the only record of an apply."""
        errored_state = work_folder / "step" / "errored.tfstate"
        if errored_state.exists():
            errored_state.rename(
                self.account_folder / f"errored-{job.prefixed_step}.{int(time.time())}.tfstate"
            )
        shutil.rmtree(work_folder, ignore_errors=True)
        if job.dry_run:
            return
        rescued_state = next(self.account_folder.glob(f"errored-{job.prefixed_step}.*.tfstate"), None)
        if rescued_state:
            raise EstateError(
                f"Terraform could not save its state, which is in {rescued_state}. "
                "Upload it with state push, and delete that file."
            )

    def _build_environment(self, job: StepJob, access_variables: Mapping[str, str | None]) -> dict[str, str]:
        self.provider_cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        variables = {
            "HOME": str(Path.home()),
            "TF_PLUGIN_CACHE_DIR": str(self.provider_cache),
            **os.environ,
            "CHECKPOINT_DISABLE": "1",
            "TF_IN_AUTOMATION": "1",
            "TF_INPUT": "0",
            # Generated steps have no lock file, and without one the cache would go unused.
            "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE": "true",
            "TF_VAR_prefix": job.prefixed_step,
            "TF_DATA_DIR": None,
            "TF_WORKSPACE": None,
            **job.git_variables,
            **access_variables,
            **{name: value.get_secret_value() for name, value in self.settings.env.items()},
        }
        return {name: value for name, value in variables.items() if value is not None}


class _Session:
    def __init__(self, executor: TofuExecutor, job: StepJob, folder: Path, env: Mapping[str, str]) -> None:
        self._executor = executor
        self._job = job
        self._folder = folder
        self._env = env
        self._tool = find_tool(executor.settings, executor.needs_opentofu)
        self._timeout = executor.settings.timeouts.command
        self._redactor = job.secrets.redactor
        self._is_initialized = False
        self._has_read_plan = False

    def _run(self, command: str, *arguments: str) -> tuple[int, bytes]:
        argv = [self._tool, command, "-no-color", *arguments]
        try:
            return tofu_process.run(
                argv, self._folder, self._env, self._timeout, self._executor.inherited_fds
            )
        except EstateError as error:
            message = self._redactor.mask_known_secrets(str(error))
            if "acquiring the state lock" in str(error):
                message += "\nIf that run was killed, use infralib.unlock."
            raise EstateError(message) from None  # the cause has the same text, with its secrets unmasked

    def _read_state(self) -> bytes:
        return tfstate.read_state(self._executor.cloud, self._job.prefixed_step)

    def _initialize(self) -> None:
        """Run ``init`` once. A dry run uses a copy of the state: ``init`` writes to an empty GCS bucket."""
        if self._is_initialized:
            return
        if self._job.dry_run:
            (self._folder / _LOCAL_BACKEND_FILE).write_bytes(_LOCAL_BACKEND)
            state = self._read_state()
            if state:
                file_io.write_atomic(self._folder / "terraform.tfstate", state)
        options = [] if self._job.dry_run else ["-backend-config=backend.conf"]
        cache_lock = Path(f"{self._executor.provider_cache}.lock")  # the cache allows only one writer
        busy_message = f"Another job has been writing to the cache of providers for {self._timeout:g} s."
        with locks.file_lock(cache_lock, self._timeout, busy_message):
            self._run("init", *options)
        self._is_initialized = True

    def read_state_digest(self) -> str:
        return tfstate.read_digest(self._executor.cloud, self._job.prefixed_step)

    def plan(self) -> Plan:
        """Plan without the state lock, which a kill would leave behind. Terraform refuses a stale plan."""
        self._initialize()
        state = self._read_state()
        state_digest = hashing.sha256_hex(state)
        options = [tofu_process.DETAILED_EXIT_CODE, *(["-destroy"] if self._job.destroy else [])]
        has_changes, _ = self._run("plan", "-lock=false", f"-out={_PLAN_FILE}", *options)
        outputs = None if has_changes else tfstate.read_outputs(state)
        if outputs is not None:  # this saves a ``show``, which starts every provider again
            return Plan(ChangeCounts(), [], "", state_digest, outputs=outputs)
        plan = self._read_plan()
        paths = [self._folder / name for name in (_PLAN_FILE, _PROVIDER_LOCK_FILE)]
        plan_files = {path.name: path.read_bytes() for path in paths if path.exists()}
        return dataclasses.replace(plan, state_digest=state_digest, files=plan_files)

    def _read_plan(self) -> Plan:
        """Read the plan file, and learn its sensitive values, which an error of the apply may quote."""
        try:
            content = json.loads(self._run("show", "-json", _PLAN_FILE)[1])
            plan = plan_json.parse_plan(content, self._job.secrets)
            self._redactor = self._redactor.with_secrets(*plan_json.find_sensitive_texts(content))
        except (ValueError, LookupError, TypeError, AttributeError):
            # The cause can quote a key or a value of the plan, which can be a secret.
            raise EstateError("Terraform's JSON plan cannot be read, so nothing was approved.") from None
        self._has_read_plan = True
        return plan

    def apply(self, plan_files: Mapping[str, bytes]) -> Outputs:
        assert not self._job.dry_run
        for name in {_PLAN_FILE, _PROVIDER_LOCK_FILE}.intersection(plan_files):
            (self._folder / name).write_bytes(plan_files[name])
        self._initialize()
        if not self._has_read_plan:
            self._read_plan()
        self._run("apply", "-lock-timeout=20s", _PLAN_FILE)
        outputs = tfstate.read_outputs(self._read_state())  # which saves starting Terraform again
        return dict(json.loads(self._run("output", "-json")[1])) if outputs is None else outputs
