"""
``make demo``.

The story checks itself against the stand-ins, and CI runs it in ``full/``.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from estate_lab import cli


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_demo_command_runs_to_its_end():
    process = subprocess.run(
        [Path(sysconfig.get_path("scripts"), "estate-lab"), "demo"],
        capture_output=True,
        text=True,
        timeout=840,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "need root: deployd and k8s_bringup" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("demo --full", "need root"), ("demo rancher --full", "is for the system estate")],
)
def test_full_is_refused_where_it_cannot_work(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["estate-lab", *arguments.split()])
    assert cli.main() == 1
    assert message in capsys.readouterr().err
