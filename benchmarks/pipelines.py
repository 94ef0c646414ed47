"""What a step with no changes asks of each cloud's pipelines, and how soon a finished stage is noticed."""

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
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.engine.plan_apply import Engine

_ROUNDS, _MOST_CALLS = 5, 60
_SERVICES = ("codepipeline", "codebuild", "logs", "clouddeploy", "run.", "logging")


def _measure(name: str, server: Aws | Google, url: str, folder: Path) -> None:
    def account(cidr: int) -> Account:
        module = {"name": "m", "source": "demo/network", "inputs": {"cidr": f"10.{cidr}.0.0/16"}}
        step = {"name": "net", "type": "terraform", "approve": "force", "modules": [module]}
        own = {"prefix": "b", "pipeline_type": "cloud", "config_root": str(folder / "root")}
        pillar = {**server.settings, **own, "sources": [{"url": url}], "steps": [step]}
        return Account({"infralib": pillar}, None, {"cachedir": folder, "id": "bench"}, {})

    def run(cidr: int) -> float:
        if (answer := Engine(account(cidr), dry_run=False).converge("run", ()))["status"] != "ok":
            raise RuntimeError(answer)
        return time.perf_counter()

    def stored(cidr: int) -> float:
        """The outputs are the last thing that a build writes."""
        if not (found := cloud.get(layout.outputs_key("b-net"))) or f'"10.{cidr}.'.encode() not in found.data:
            raise TimeoutError
        return time.perf_counter()

    cloud, delays = account(0).cloud, []
    run(0)
    for cidr in range(1, _ROUNDS + 1):
        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(run, cidr)
            finished = retry(partial(stored, cidr), TimeoutError, Deadline(120), longest_pause=0.05)
            delays.append(ended.result() - finished)
    before = len(server.calls)
    run(_ROUNDS)
    calls = sum(call.startswith(_SERVICES) for call in server.calls[before:])
    report(
        f"{name}: pipeline calls of a step with no changes",
        str(calls),
        f"at most {_MOST_CALLS}",
        0 < calls <= _MOST_CALLS,
    )
    report(
        f"{name}: from a build's end to the run's", f"at most {max(delays):.2f} s", "2 s", max(delays) <= 2
    )


def run(folder: Path) -> None:
    with Forge(folder / "git") as forge, Aws(folder / "aws") as aws, Google(folder / "google") as google:
        url = forge.release("modules", "v1.0.0", modules.RELEASES["v1.0.0"])
        (folder / "root/ca-certificates").mkdir(parents=True)
        (folder / "root/ca-certificates/git.pem").write_text(forge.authority.pem)
        with mock.patch.dict(os.environ, aws.environ | google.environ):
            _measure("AWS", aws, url, folder)
            _measure("Google", google, url, folder)
