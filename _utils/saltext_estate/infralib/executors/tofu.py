"""Runs a Terraform step on this minion."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import tfstate
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.settings import Settings

from . import plan_json, tofu_process
from .base import Job, Outputs, Plan

_PLAN, _PROVIDERS = "saltext-estate.tfplan", ".terraform.lock.hcl"
# Overrides are read in order of name, and ours must be the last.
_DRY_BACKEND = ("zzz_saltext_estate_override.tf", b'terraform {\n  backend "local" {}\n}\n')


def tool(settings: Settings, wants_tofu: bool) -> str:
    names = [settings.tool] if settings.tool else ["tofu"] if wants_tofu else ["terraform", "tofu"]
    if not (found := next(filter(None, map(commands.find_program, names)), None)):
        raise InputError(f"Install {' or '.join(names)} on this minion, or name it in pillar infralib:tool.")
    return found


@dataclasses.dataclass(frozen=True)
class Tofu:
    settings: Settings
    cloud: Cloud
    wants_tofu: bool
    folder: Path  # this account's, which only we can read
    cache: Path  # of providers, for all accounts
    keep: Sequence[int]  # the descriptor of the run's lock

    @contextmanager
    def open(self, job: Job) -> Iterator[_Session]:
        """A saved plan may hold absolute paths, so a step's folder is always the same."""
        home = (
            Path(tempfile.mkdtemp(dir=self.folder, prefix="dry-"))
            if job.dry
            else self.folder / f"work-{job.name}"
        )
        self._clear(home, job)
        try:
            for path, data in job.files.items():
                assert layout.is_contained(path)
                (target := home / "step" / path).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
            with self.cloud.program_environment(home) as access:
                yield _Session(self, job, home / "step", self._variables(job, access))
        finally:
            self._clear(home, job)

    def _clear(self, home: Path, job: Job) -> None:
        """A state that could not be uploaded is the only record of what was made."""
        rescue = self.folder / f"errored-{job.name}.{int(time.time())}.tfstate"
        if (errored := home / "step" / "errored.tfstate").exists():
            errored.rename(rescue)
        shutil.rmtree(home, ignore_errors=True)
        if not job.dry and (found := next(self.folder.glob(f"errored-{job.name}.*.tfstate"), None)):
            raise EstateError(
                f"Terraform could not save its state, which is in {found}. "
                "Upload it with state push, and delete that file."
            )

    def _variables(self, job: Job, access: Mapping[str, str | None]) -> dict[str, str]:
        self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = {
            "HOME": str(Path.home()),
            "TF_PLUGIN_CACHE_DIR": str(self.cache),
            **os.environ,
            "CHECKPOINT_DISABLE": "1",
            "TF_IN_AUTOMATION": "1",
            "TF_INPUT": "0",
            # Generated steps have no lock file, and without one the cache would go unused.
            "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE": "true",
            "TF_VAR_prefix": job.name,
            "TF_DATA_DIR": None,
            "TF_WORKSPACE": None,
            **job.git,
            **access,
            **{name: value.get_secret_value() for name, value in self.settings.env.items()},
        }
        return {name: value for name, value in found.items() if value is not None}


class _Session:
    def __init__(self, executor: Tofu, job: Job, folder: Path, env: Mapping[str, str]) -> None:
        self._executor, self._job, self._folder, self._env = executor, job, folder, env
        self._tool, self._is_ready = tool(executor.settings, executor.wants_tofu), False
        self._redactor = job.secrets.redactor
        self._has_read_plan = False

    def _run(self, *arguments: str) -> bytes:
        argv, executor = [self._tool, arguments[0], "-no-color", *arguments[1:]], self._executor
        try:
            return tofu_process.run(
                argv, self._folder, self._env, executor.settings.timeouts.command, executor.keep
            )
        except EstateError as err:
            message = self._redactor.mask_known_secrets(str(err))
            if "acquiring the state lock" in str(err):
                message += "\nIf that run was killed, use infralib.unlock."
            raise EstateError(message) from None

    def _state(self) -> bytes:
        return tfstate.read(self._executor.cloud, self._job.name)

    def _init(self) -> None:
        """A dry run plans against a copy of the state: even ``init`` would write to an empty GCS bucket."""
        if self._is_ready:
            return
        if self._job.dry:
            (self._folder / _DRY_BACKEND[0]).write_bytes(_DRY_BACKEND[1])
            if state := self._state():
                file_io.write_atomic(self._folder / "terraform.tfstate", state)
        timeout = self._executor.settings.timeouts.command
        options = [] if self._job.dry else ["-backend-config=backend.conf"]
        busy = f"Another job has been writing to the cache of providers for {timeout:g} s."
        with locks.file_lock(Path(f"{self._executor.cache}.lock"), timeout, busy):  # it allows one writer
            self._run("init", *options)
        self._is_ready = True

    def basis(self) -> str:
        return tfstate.digest(self._executor.cloud, self._job.name)

    def plan(self) -> Plan:
        """It takes no lock, which a kill would leave. Terraform refuses the plan if the state has moved."""
        self._init()
        basis = self.basis()
        options = ["-destroy"] if self._job.destroy else []
        self._run("plan", "-lock=false", f"-out={_PLAN}", *options)
        plan = self._read_plan()
        paths = [self._folder / name for name in (_PLAN, _PROVIDERS)]
        saved = {path.name: path.read_bytes() for path in paths if path.exists()}
        return dataclasses.replace(plan, basis=basis, saved=saved)

    def _read_plan(self) -> Plan:
        """Read the plan file, and learn its sensitive values, which an error of the apply may quote."""
        try:
            content = json.loads(self._run("show", "-json", _PLAN))
            plan = plan_json.read(content, self._job.secrets)
            self._redactor = self._redactor.with_secrets(*plan_json.sensitive(content))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EstateError("Terraform's JSON plan cannot be read, so nothing was approved.") from None
        self._has_read_plan = True
        return plan

    def apply(self, saved: Mapping[str, bytes]) -> Outputs:
        assert not self._job.dry
        for name in {_PLAN, _PROVIDERS}.intersection(saved):
            (self._folder / name).write_bytes(saved[name])
        self._init()
        if not self._has_read_plan:
            self._read_plan()
        self._run("apply", "-lock-timeout=20s", _PLAN)
        with suppress(ValueError, LookupError):  # reading the state saves a start, unless it is encrypted
            if (state := json.loads(self._state()))["version"] == 4:
                return {name: {"sensitive": False, **one} for name, one in state["outputs"].items()}
        return dict(json.loads(self._run("output", "-json")))
