"""Compares a run with plain OpenTofu commands, and measures an idle update and the growth of rendering."""

from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import column_medians, elapsed_seconds, interleaved_medians_ms, report
from estate_lab.infralib import modules
from estate_lab.systems import infralib as infralib_lab
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.commands import read_commands
from saltext_estate.infralib.engine.plan_apply import Engine
from saltext_estate.infralib.templating import hcl, tags

# The modules of each step.
_StepModules = list[list[dict[str, Any]]]

_STEP_COUNT = 10
_ROUNDS = 3
# The sleep stands for a real resource, which takes minutes during which OpenTofu only waits.
_MAIN_TF = """\
variable "value" { default = "" }
variable "seconds" { default = 0 }
resource "terraform_data" "it" {
  input = var.value
  provisioner "local-exec" { command = "sleep ${var.seconds}" }
}
"""
_PLAN_COMMANDS = ("init -backend-config=backend.conf", "plan -out=plan")
_APPLY_COMMANDS = (*_PLAN_COMMANDS, "show -json plan", "apply plan", "output -json")


class _Bench:
    """Publishes modules to the lab's git server, and times steps through Salt or by plain OpenTofu."""

    def __init__(self, lab: infralib_lab.InfralibLab, folder: Path) -> None:
        self.lab = lab
        self._folder = folder
        self._prefix_numbers = itertools.count()
        files_by_module = [
            modules.module_files(
                f"bench/m{index}", _MAIN_TF, {f"o{index}": "1", "value": "var.value"}, "value: x"
            )
            for index in range(500)
        ]
        all_files = {path: text for files in files_by_module for path, text in files.items()}
        lab.forge.release("modules", "v1.0.0", all_files)
        lab.forge.release("small", "v1.0.0", {"providers/base.tf": modules.BASE_TF, **files_by_module[0]})

    def build_pillar(self, step_modules: _StepModules, repository: str = "small") -> dict[str, Any]:
        """Return ``infralib`` pillar with a new prefix, so that each run starts from nothing."""
        steps = [
            {"name": f"s{index}", "type": "terraform", "approve": "never", "modules": module_list}
            for index, module_list in enumerate(step_modules)
        ]
        return {
            "prefix": f"b{next(self._prefix_numbers)}",
            "config_root": str(self.lab.config.parent),
            "sources": [{"url": f"{self.lab.forge.url}/{repository}"}],
            "steps": steps,
        }

    def build_account(self, pillar: dict[str, Any]) -> Account:
        return Account(
            {"infralib": self.lab.settings | pillar},
            None,
            {"cachedir": self._folder, "pki_dir": self._folder, "id": "bench"},
            {},
        )

    def salt_run(self, function: str) -> None:
        result = self.lab.site.run("salt-run", function)
        if result.returncode:
            raise RuntimeError(result.stdout)

    def time_salt_run(self, pillar: dict[str, Any]) -> float:
        """Return the seconds that ``salt-run infralib.run`` takes from start to exit."""
        self.lab.declare(**pillar)
        return elapsed_seconds(lambda: self.salt_run("infralib.run"))

    def run_engine(self, pillar: dict[str, Any]) -> None:
        """Apply the steps in this process."""
        Engine(self.build_account(pillar), dry_run=False).converge("run", ())

    def time_baseline(self, pillar: dict[str, Any], commands: Sequence[str]) -> float:
        """Return the seconds of plain OpenTofu commands on the same files, each step in a new folder."""
        account = self.build_account(pillar)
        account.cloud.ensure_storage(account.new_recorder(dry_run=False))
        step_dirs = []
        for name, step in read_commands.render(account, ())["steps"].items():
            step_dir = Path(tempfile.mkdtemp(dir=self._folder, prefix=name))
            step_dirs.append(step_dir)
            for path, text in step["files"].items():
                (step_dir / path).parent.mkdir(parents=True, exist_ok=True)
                (step_dir / path).write_text(text)
        tool = self.lab.settings["tool"]
        with account.cloud.program_environment(self._folder) as cloud_variables:
            variables = {
                **os.environ,
                **self.lab.aws.environ,
                **account.git_access().variables(),
                **cloud_variables,
                **self.lab.settings["env"],
            }
            env = {name: value for name, value in variables.items() if value is not None}
            start = time.perf_counter()
            for step_dir, command in itertools.product(step_dirs, commands):
                subprocess.run(
                    [tool, *command.split()],
                    cwd=step_dir,
                    env=env,
                    check=True,
                    capture_output=True,
                    timeout=300,
                )
        return time.perf_counter() - start


def _build_steps(chained: bool, value: str = "x", seconds: int = 0) -> _StepModules:
    """Return steps of one module each. A ``chained`` step uses the last one's output."""
    values = [
        f"{{{{ .output.s{index - 1}.m.value }}}}" if chained and index else value
        for index in range(_STEP_COUNT)
    ]
    return [
        [{"name": "m", "source": "bench/m0", "inputs": {"value": value, "seconds": seconds}}]
        for value in values
    ]


def _time_round(bench: _Bench) -> dict[str, tuple[float, float]]:
    """Return each case's seconds, with those of its baseline."""

    def time_first_run(seconds: int) -> tuple[float, float]:
        steps = _build_steps(chained=True, seconds=seconds)
        baseline = bench.time_baseline(bench.build_pillar(steps), _APPLY_COMMANDS)
        return bench.time_salt_run(bench.build_pillar(steps)), baseline

    times = {"first run, 2 s each": time_first_run(2), "first run": time_first_run(0)}
    ours, theirs = (bench.build_pillar(_build_steps(chained=False)) for _ in range(2))
    bench.run_engine(ours)
    bench.run_engine(theirs)
    plan_baseline = bench.time_baseline(theirs, _PLAN_COMMANDS)
    times["unchanged"] = (bench.time_salt_run(ours), plan_baseline)
    times["no Terraform command"] = (
        elapsed_seconds(lambda: bench.salt_run("infralib.update")),
        plan_baseline,
    )
    changed = {"steps": bench.build_pillar(_build_steps(chained=False, value="y"))["steps"]}
    times["a change to each"] = (
        bench.time_salt_run(ours | changed),
        bench.time_baseline(theirs | changed, _APPLY_COMMANDS),
    )
    return times


def _measure_runs(bench: _Bench) -> None:
    """Time runs of ten steps. An update with nothing new is the floor: it only starts Salt, and reads."""
    max_ratios = {"first run, 2 s each": 1.2, "first run": 1.3, "unchanged": 1, "a change to each": 1.3}
    rounds = [_time_round(bench) for _ in range(_ROUNDS)]
    for case in rounds[0]:
        seconds, baseline = column_medians([times[case] for times in rounds])
        figures = f"{seconds:.1f} s against {baseline:.1f} s: {seconds / baseline:.2f}x"
        if case in max_ratios:
            report(
                f"Ten steps, {case}",
                figures,
                f"under {max_ratios[case]}x",
                seconds / baseline < max_ratios[case],
            )
        else:
            report(f"Ten steps, {case}", figures)


def _measure_idle_update(bench: _Bench, folder: Path) -> None:
    """Count the OpenTofu commands of an update with nothing new. A wrapper logs one byte for each."""
    pillar = bench.build_pillar(_build_steps(chained=False)[:1])
    wrapper = folder / "spy"
    call_log = folder / "calls"
    wrapper.write_text(f'#!/bin/sh\necho >>{call_log}\nexec {bench.lab.settings["tool"]} "$@"\n')
    wrapper.chmod(0o755)
    bench.lab.declare(**pillar, tool=str(wrapper))
    bench.salt_run("infralib.run")
    run_commands = call_log.stat().st_size
    bench.salt_run("infralib.update")
    update_commands = call_log.stat().st_size - run_commands
    figures = f"{update_commands}, after {run_commands} of a run"
    report("Commands of an update with nothing new", figures, "0", update_commands == 0)


def _measure_rendering(bench: _Bench) -> None:
    def build_renderer(module_count: int) -> Callable[[], object]:
        module_list = [
            {
                "name": f"m{index}",
                "source": f"bench/m{index}",
                "inputs": {"value": f'["{{{{ .toutput.m0.value }}}}", {index}]\n'},
            }
            for index in range(module_count)
        ]
        account = bench.build_account(bench.build_pillar([module_list], "modules"))

        def render_uncached() -> None:
            hcl.parse.cache_clear()
            tags.split.cache_clear()
            vars(account).pop("definition", None)
            read_commands.render(account, ())

        return render_uncached

    small_ms, large_ms = interleaved_medians_ms(3, 3, build_renderer(50), build_renderer(500))
    figures = f"{large_ms:.0f} ms against {small_ms:.0f} ms: {large_ms / small_ms:.1f}x"
    report("Rendering 500 modules, against 50", figures, "at most 12x", large_ms <= 12 * small_ms)


def run(folder: Path) -> None:
    """Measure rendering, an idle update and runs of ten steps, all in one Infralib lab."""
    with infralib_lab.running(folder, lambda line: None) as lab:
        bench = _Bench(lab, folder)
        _measure_rendering(bench)
        _measure_idle_update(bench, folder)
        _measure_runs(bench)
