"""The demo's arguments. Its story checks itself against the stand-ins, and ``test_installs.py`` runs it."""

import os
import sys

import pytest

from estate_lab import cli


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
