import sys

import pytest

from estate_lab import background, cli


@pytest.mark.parametrize("is_default_dir", [True, False])
def test_up_suggests_commands_for_the_lab_that_it_started(tmp_path, monkeypatch, capsys, is_default_dir):
    root = tmp_path / "my lab"
    monkeypatch.setenv("ESTATE_LAB_DIR", str(root if is_default_dir else tmp_path / "other"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(background, "start_lab", lambda *_: None)
    monkeypatch.setattr(sys, "argv", [".venv/bin/estate-lab", "up", "rancher", "--dir", str(root)])
    assert cli.main() == 0
    dir_option = "" if is_default_dir else f" --dir '{root}'"
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"Try: .venv/bin/estate-lab shell{dir_option} salt '*' state.apply test=True",
        f"To stop it: .venv/bin/estate-lab down{dir_option}",
    ]
