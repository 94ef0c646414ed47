"""A run beside the same OpenTofu commands by hand, an idle update, and how rendering grows."""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import report, side_by_side
from estate_lab.infralib import modules
from estate_lab.systems import infralib as lab
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import read_commands
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.engine.plan_apply import Engine
from saltext_estate.infralib.templating import hcl, tags

_STEPS, _ROUNDS = 10, 3
# A real resource takes minutes, in which OpenTofu only waits.
_MAIN = """\
variable "value" { default = "" }
variable "seconds" { default = 0 }
resource "terraform_data" "it" {
  input = var.value
  provisioner "local-exec" { command = "sleep ${var.seconds}" }
}
"""
_COMMANDS = (
    "init -backend-config=backend.conf",
    "plan -out=plan",
    "show -json plan",
    "apply plan",
    "output -json",
)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class _Bench:
    def __init__(self, estate: lab.InfralibLab, folder: Path) -> None:
        self.estate, self._folder, self._numbers = estate, folder, itertools.count()
        files = [
            modules.module_files(f"bench/m{n}", _MAIN, {f"o{n}": "1", "value": "var.value"}, "value: x")
            for n in range(500)
        ]
        estate.forge.release("modules", "v1.0.0", {path: text for one in files for path, text in one.items()})
        estate.forge.release("small", "v1.0.0", {"providers/base.tf": modules.BASE_TF, **files[0]})

    def pillar(self, steps: list[list[dict[str, Any]]], repository: str = "small") -> dict[str, Any]:
        listed = [{"name": f"s{at}", "type": "terraform", "modules": one} for at, one in enumerate(steps)]
        return {
            "prefix": f"b{next(self._numbers)}",
            "config_root": str(self.estate.config.parent),
            "sources": [{"url": f"{self.estate.forge.url}/{repository}"}],
            "steps": listed,
        }

    def account(self, pillar: dict[str, Any]) -> Account:
        return Account(
            {"infralib": self.estate.settings | pillar}, None, {"cachedir": self._folder, "id": "bench"}, {}
        )

    def salt_run(self, function: str) -> None:
        if (done := self.estate.site.run("salt-run", function)).returncode:
            raise RuntimeError(done.stdout)

    def ours(self, steps: list[list[dict[str, Any]]]) -> float:
        self.estate.declare(**self.pillar(steps))
        return _seconds(lambda: self.salt_run("infralib.run"))

    def engine(self, steps: list[list[dict[str, Any]]]) -> float:
        """Without the start of ``salt-run`` and of its jobs."""
        return _seconds(lambda: Engine(self.account(self.pillar(steps)), dry_run=False).converge("run", ()))

    def bare(self, steps: list[list[dict[str, Any]]]) -> float:
        """From the same files, with the bucket made beforehand."""
        account = self.account(self.pillar(steps))
        account.cloud.ensure_storage(Edits(test=False))
        folders = []
        for name, step in read_commands.render(account, ())["steps"].items():
            folders.append(self._folder / account.prefix / name)
            for path, text in step["files"].items():
                (folders[-1] / path).parent.mkdir(parents=True, exist_ok=True)
                (folders[-1] / path).write_text(text)
        tool, own = self.estate.settings["tool"], self.estate.settings["env"]
        with account.cloud.program_environment(self._folder) as access:
            given = {
                **os.environ,
                **self.estate.aws.environ,
                **account.git_access().variables(),
                **access,
                **own,
            }
            env = {name: value for name, value in given.items() if value is not None}
            start = time.perf_counter()
            for folder, command in itertools.product(folders, _COMMANDS):
                subprocess.run(
                    [tool, *command.split()],
                    cwd=folder,
                    env=env,
                    check=True,
                    capture_output=True,
                    timeout=300,
                )
        return time.perf_counter() - start


def _steps(chained: bool, seconds: int) -> list[list[dict[str, Any]]]:
    values = [f"{{{{ .output.s{at - 1}.m.value }}}}" if chained and at else "x" for at in range(_STEPS)]
    return [
        [{"name": "m", "source": "bench/m0", "inputs": {"value": one, "seconds": seconds}}] for one in values
    ]


def _compare(bench: _Bench, seconds: int, ways: dict[str, Callable[[Any], float]], judged: str) -> None:
    chain, apart = _steps(True, seconds), _steps(False, seconds)
    cases = [
        (name, *case) for name in ways for case in (("in a chain", chain, 1.2), ("independent", apart, 1))
    ]
    rounds = [
        [bench.bare(chain), *(ways[name](steps) for name, _, steps, _ in cases)] for _ in range(_ROUNDS)
    ]
    bare, *ours = (statistics.median(column) for column in zip(*rounds, strict=True))
    for (name, what, _, most), took in zip(cases, ours, strict=True):
        figures = f"{took:.1f} s against {bare:.1f} s: {took / bare:.2f}x"
        verdict = (f"under {most}x", took / bare < most) if name == judged else ("", True)
        report(f"Ten steps of {seconds} s, {what}, {name}", figures, *verdict)


def _runs(bench: _Bench) -> None:
    """Beside steps that take no time, Salt's own start alone is more than the target allows."""
    _compare(bench, 0, {"engine alone": bench.engine, "by salt-run": bench.ours}, "engine alone")
    _compare(bench, 2, {"by salt-run": bench.ours}, "by salt-run")


def _idle_update(bench: _Bench, folder: Path) -> None:
    pillar, (spy, calls) = bench.pillar(_steps(False, 0)[:1]), (folder / "spy", folder / "calls")
    spy.write_text(f'#!/bin/sh\necho >>{calls}\nexec {bench.estate.settings["tool"]} "$@"\n')
    spy.chmod(0o755)
    bench.estate.declare(**pillar, tool=str(spy))
    bench.salt_run("infralib.run")
    before = calls.stat().st_size
    bench.salt_run("infralib.update")
    started = calls.stat().st_size - before
    report("Commands of an update with nothing new", f"{started}, after {before} of a run", "0", not started)


def _rendering(bench: _Bench) -> None:
    def render(number: int) -> Callable[[], object]:
        listed = [
            {
                "name": f"m{n}",
                "source": f"bench/m{n}",
                "inputs": {"value": f'["{{{{ .toutput.m0.value }}}}", {n}]\n'},
            }
            for n in range(number)
        ]
        account = bench.account(bench.pillar([listed], "modules"))

        def once() -> None:
            hcl.parse.cache_clear()
            tags.split.cache_clear()
            vars(account).pop("definition", None)
            read_commands.render(account, ())

        return once

    few, many = side_by_side(3, 3, render(50), render(500))
    figures = f"{many:.0f} ms against {few:.0f} ms: {many / few:.1f}x"
    report("Rendering 500 modules, against 50", figures, "at most 12x", many <= 12 * few)


def run(folder: Path) -> None:
    with lab.running(folder, lambda line: None) as estate:
        bench = _Bench(estate, folder)
        _rendering(bench)
        _idle_update(bench, folder)
        _runs(bench)
