"""A program's run is logged, but not what it was given or what it printed."""

import pytest

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import commands

SECRET = "s3cret-value"


def test_the_environment_input_and_output_are_not_logged(debug_log):
    script = 'cat; echo "$PLAIN" >&2; exit 3'
    with pytest.raises(EstateError) as caught:
        commands.run(["sh", "-c", script], stdin=SECRET, env={"PLAIN": SECRET})
    log_failure(caught.value)
    assert str(caught.value) == f"sh exited 3:\n{SECRET}\n{SECRET}"
    assert f"Running sh -c '{script}'" in debug_log.messages
    assert "sh exited 3 after " in debug_log.text
    assert SECRET not in debug_log.text


def test_secret_options_and_url_passwords_are_masked(debug_log):
    commands.run(["true", "--token", SECRET, f"--password={SECRET}", f"https://bob:{SECRET}@example.com"])
    masked = "true --token '********' '--password=********' 'https://bob:********@example.com'"
    assert f"Running {masked}" in debug_log.messages


def test_an_operators_command_can_be_logged_without_its_arguments(debug_log):
    assert commands.run(["echo", SECRET], log_arguments=False).stdout == f"{SECRET}\n"
    assert "Running echo" in debug_log.messages
    assert SECRET not in debug_log.text


def test_a_timeout_is_logged_without_the_arguments_that_its_cause_quotes(debug_log):
    with pytest.raises(commands.CommandTimeoutError) as caught:
        commands.run(["sh", "-c", "sleep 60", SECRET], 0.05, log_arguments=False)
    log_failure(caught.value)
    assert "Killing sh after " in debug_log.text
    assert "Caused by TimeoutExpired" in debug_log.text
    assert SECRET not in debug_log.text


def test_the_query_of_a_signed_url_is_not_logged(debug_log):
    """Helm takes a chart's URL as an argument, and quotes it when the download fails."""
    url = f"https://charts.example.com/app.tgz?name=UTF-8''app.tgz&sig={SECRET}"
    assert commands.run(["echo", url]).stdout == f"{url}\n"
    log_failure(EstateError(f"helm upgrade exited 1: Error: failed to fetch {url} : 403 Forbidden"))
    assert "Running echo 'https://charts.example.com/app.tgz?********'" in debug_log.messages
    assert "failed to fetch https://charts.example.com/app.tgz?******** : 403 Forbidden" in debug_log.text
    assert SECRET not in debug_log.text
