"""A failure's causes reach the debug log, without secrets, and never reach Salt."""

import logging
import traceback

import pytest
from salt.exceptions import CommandExecutionError

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError, as_salt_error, log_failure
from saltext_estate.core.output import results
from saltext_estate.core.runtime import rpc

SECRET = "s3cret-value"


def read_settings():
    """Fail with three causes: one from the system, one that quotes its input, and one that is masked."""
    try:
        try:
            try:
                raise FileNotFoundError(2, "No such file or directory", "/etc/example")
            except OSError:
                int(SECRET)
        except ValueError as error:
            raise EstateError(f"The server refused {SECRET}.") from error
    except EstateError as error:
        raise InputError("The server refused ********.") from error


def through_a_module_function():
    with pytest.raises(CommandExecutionError) as caught, as_salt_error():
        read_settings()
    return "".join(traceback.format_exception(caught.value))


def through_a_state():
    return results.state_return("name", False, read_settings)


def through_a_runner():
    return results.runner_return({}, read_settings)


def through_a_handler():
    return rpc.run_handler(read_settings)


@pytest.mark.parametrize(
    "call", [through_a_module_function, through_a_state, through_a_runner, through_a_handler]
)
def test_salt_gets_one_message_and_the_log_gets_every_cause(call, debug_log):
    for_salt = str(call())
    assert "The server refused ********." in for_salt
    assert "ValueError" not in for_salt
    assert [message.partition(" [at ")[0] for message in debug_log.messages] == [
        "Failed with InputError: The server refused ********.",
        "Caused by EstateError",
        "Caused by ValueError",
        "Caused by FileNotFoundError: No such file or directory: /etc/example",
    ]
    assert all(f"[at {__name__}.read_settings:" in message for message in debug_log.messages)
    assert SECRET not in debug_log.text + for_salt


@pytest.mark.parametrize(
    "error",
    [
        EstateError(f"helm exited 1:\n{SECRET}"),
        EstateError(f"https://bob:{SECRET}@example.com/ cannot be reached."),
        EstateError(f"https://example.com/?token={SECRET} cannot be reached."),
        KeyError(SECRET),
        OSError(SECRET),
    ],
)
def test_output_urls_and_the_text_of_foreign_errors_are_not_logged(error, debug_log):
    log_failure(error)
    assert f"Failed with {type(error).__name__}" in debug_log.text
    assert SECRET not in debug_log.text


def test_a_cause_that_is_hidden_from_salt_is_logged_by_its_type(debug_log):
    class Login(validation.Model):
        password: validation.Secret

    def broken_driver(address):
        raise PermissionError(f"bad token {SECRET}")

    with pytest.raises(InputError, match="its driver raised PermissionError"):
        validation.load_or_raise(Login, {"password": "sdb://vault/password"}, "login", broken_driver)
    assert f"Caused by PermissionError [at {__name__}.broken_driver:" in debug_log.text
    assert SECRET not in debug_log.text


def test_a_chain_that_loops_is_logged_once(debug_log):
    error = EstateError("No.")
    error.__cause__ = KeyError()
    error.__cause__.__cause__ = error
    log_failure(error)
    assert debug_log.messages == ["Failed with EstateError: No.", "Caused by KeyError"]


def test_nothing_is_logged_above_debug_level(caplog):
    caplog.set_level(logging.INFO)
    assert through_a_runner()["status"] == "failed"
    assert caplog.messages == []
