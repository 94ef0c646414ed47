"""What the debug log shows of a failure and of a program's run."""

import logging
import sys

import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.executors import tofu_process

SECRET = "correct-horse-battery"
URL_TOKEN = "token-in-place-of-a-user-name"


def test_a_failure_is_logged_with_its_causes_and_without_secrets(caplog):
    caplog.set_level(logging.DEBUG)
    account = Account({}, None, {}, {})
    account.redactor.add(SECRET)
    error = EstateError(f"https://{URL_TOKEN}@git.example.org/x refused {SECRET}\nprogram-output")
    error.__cause__ = ValueError("quoted-input")
    account.log_masked_failure(error)
    assert "git.example.org/x refused" in caplog.text
    assert "Caused by ValueError" in caplog.text
    for text in (SECRET, URL_TOKEN, "program-output", "quoted-input"):
        assert text not in caplog.text


def test_a_command_is_logged_without_its_arguments_variables_or_output(caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    argv = [sys.executable, "-c", f"raise SystemExit('{SECRET}')"]
    with pytest.raises(EstateError, match=SECRET):
        tofu_process.run(argv, tmp_path, {"TF_VAR_password": SECRET}, 30, [])
    assert "exited 1" in caplog.text
    assert SECRET not in caplog.text
