"""Counts the pipeline calls of an unchanged step on each cloud, and times the wait after a build."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.measure import report
from estate_lab.infralib import modules
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.forge import Forge
from estate_lab.infralib.google import Google
from saltext_estate.core.errors import TransientError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.engine.plan_apply import Engine

_ROUNDS = 5
_MAX_CALLS = 60
# The prefixes by which the stand-ins' records of calls to pipeline and log services are recognised.
_PIPELINE_SERVICES = ("codepipeline", "codebuild", "logs", "clouddeploy", "run.", "logging")


def _measure_cloud(cloud_name: str, stand_in: Aws | Google, source_url: str, folder: Path) -> None:
    """Apply a step with another subnet in each round, then once more unchanged, and report both figures."""

    def build_account(subnet_number: int) -> Account:
        module = {"name": "m", "source": "demo/network", "inputs": {"cidr": f"10.{subnet_number}.0.0/16"}}
        step = {"name": "net", "type": "terraform", "approve": "force", "modules": [module]}
        settings = {"prefix": "b", "pipeline_type": "cloud", "config_root": str(folder / "root")}
        pillar = {**stand_in.settings, **settings, "sources": [{"url": source_url}], "steps": [step]}
        return Account({"infralib": pillar}, None, {"cachedir": folder, "pki_dir": folder, "id": "bench"}, {})

    def run_step(subnet_number: int) -> float:
        """Run the step, and return the time at which the run ended."""
        result = Engine(build_account(subnet_number), dry_run=False).converge("run", ())
        if result["status"] != "ok":
            raise RuntimeError(result)
        return time.perf_counter()

    def require_build_ended(subnet_number: int) -> float:
        """Return the current time if the new outputs are stored. They are the last thing a build writes."""
        outputs = cloud.get(layout.outputs_key("b-net"))
        if not outputs or f'"10.{subnet_number}.'.encode() not in outputs.data:
            raise TransientError("The build has not stored its outputs.")
        return time.perf_counter()

    cloud = build_account(0).cloud
    run_step(0)
    delays = []
    for subnet_number in range(1, _ROUNDS + 1):
        with ThreadPoolExecutor(1) as pool:
            run_end = pool.submit(run_step, subnet_number)
            build_end = retry_until(
                Deadline(120), partial(require_build_ended, subnet_number), longest_pause=0.05
            )
            delays.append(run_end.result() - build_end)
    calls_before = len(stand_in.calls)
    run_step(_ROUNDS)
    call_count = sum(call.startswith(_PIPELINE_SERVICES) for call in stand_in.calls[calls_before:])
    label = f"{cloud_name}: pipeline calls of a step with no changes"
    report(label, str(call_count), f"at most {_MAX_CALLS}", 0 < call_count <= _MAX_CALLS)
    label = f"{cloud_name}: from a build's end to the run's"
    report(label, f"at most {max(delays):.2f} s", "2 s", max(delays) <= 2)


def run(folder: Path) -> None:
    """Run one step on the stand-ins for AWS and for Google Cloud."""
    with Forge(folder / "git") as forge, Aws(folder / "aws") as aws, Google(folder / "google") as google:
        source_url = forge.release("modules", "v1.0.0", modules.RELEASES["v1.0.0"])
        (folder / "root/ca-certificates").mkdir(parents=True)
        (folder / "root/ca-certificates/git.pem").write_text(forge.authority.pem)
        with mock.patch.dict(os.environ, aws.environ | google.environ):
            _measure_cloud("AWS", aws, source_url, folder)
            _measure_cloud("Google", google, source_url, folder)
