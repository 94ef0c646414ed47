import sys

import pytest

from estate_lab import background, cli


@pytest.mark.parametrize("default", [True, False])
def test_the_commands_that_up_suggests_mean_the_lab_that_it_started(tmp_path, monkeypatch, capsys, default):
    root = tmp_path / "my lab"
    monkeypatch.setenv("ESTATE_LAB_DIR", str(root if default else tmp_path / "other"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(background, "up", lambda *_: None)
    monkeypatch.setattr(sys, "argv", [".venv/bin/estate-lab", "up", "rancher", "--dir", str(root)])
    assert cli.main() == 0
    folder = "" if default else f" --dir '{root}'"
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"Try: .venv/bin/estate-lab shell{folder} salt '*' state.apply test=True",
        f"To stop it: .venv/bin/estate-lab down{folder}",
    ]
