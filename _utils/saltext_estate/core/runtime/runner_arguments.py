"""
Checks a runner's arguments, so that a wrong call fails.

Salt itself prints the usage and exits 0 for an unknown or missing argument, which a drift check reads as
"no drift". It does the same for any TypeError, and lets an orchestration go on.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import salt.utils.args
import yaml

from saltext_estate.core.config import yaml_scalars
from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import log_failure
from saltext_estate.core.output.results import Report, runner_return
from saltext_estate.core.runtime.salt_internals import runner_globals, yaml_loader

from . import caller

log = logging.getLogger(__name__)

RunnerT = TypeVar("RunnerT", bound=Callable[..., dict[str, Any]])

_NUMBER_ANNOTATIONS = ("int", "float", "int | None", "float | None")


def make_argument_checker(
    module: str, get_context: Callable[[], dict[str, Any]]
) -> Callable[[RunnerT], RunnerT]:
    """Return the decorator for the functions of one runner module. ``get_context`` gives ``__context__``."""

    def decorate(function: RunnerT) -> RunnerT:
        name = f"{module}.{function.__name__}"
        signature = inspect.signature(function)

        def check_and_call(*args: Any, **kwargs: Any) -> dict[str, Any]:
            kwargs = salt.utils.args.clean_kwargs(**kwargs)
            opts, user, tag = runner_globals.read_call_context(function)
            problem = _describe_signature_mismatch(signature, args, kwargs)
            if not problem and opts.get("fun") == name:
                problem = _describe_altered_argument(signature, opts)
            if problem:
                summary = f"{name}: {problem} Nothing was run. See salt-run -d {name}."
                return runner_return(get_context(), lambda: Report("failed", summary, {}, []))
            log.debug("Running %s with %d positional arguments and %s", name, len(args), sorted(kwargs))
            try:
                with caller.restrict_output(opts, user, tag):
                    return function(*args, **kwargs)
            except TypeError as error:
                log_failure(error)
                failure = RuntimeError(f"{name} aborted: {error}").with_traceback(error.__traceback__)
                raise failure from None  # Salt would print every cause, whose text can hold a secret

        return cast(RunnerT, runner_globals.wrap_runner(function, check_and_call))

    return decorate


def _describe_signature_mismatch(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str:
    """Return why the arguments do not fit, or nothing. It quotes no value, since one may be a secret."""
    parameters = signature.parameters
    if not runner_globals.takes_any_keyword(signature):
        for name in kwargs:
            if name not in parameters:
                return f"there is no argument {name}.{did_you_mean(name, parameters)}"
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return f"{error}."
    return ""


def _describe_altered_argument(signature: inspect.Signature, opts: Mapping[str, Any]) -> str:
    """Return a message if Salt's YAML has altered a word of the command line, such as ``007``."""
    for position, word in enumerate(opts.get("arg") or (), 1):
        if not isinstance(word, str):
            continue
        name, text = salt.utils.args.parse_kwarg(word)
        text = text if name else word
        parameter = signature.parameters.get(name)
        takes_number = parameter is not None and parameter.annotation in _NUMBER_ANNOTATIONS
        if takes_number or name in (opts.get("no_parse") or ()):
            continue
        if isinstance(salt.utils.args.yamlify_arg(text), str):
            continue
        try:
            data = yaml_loader.load(yaml_scalars.SourceFile("the command line", text, text))
        except (yaml.YAMLError, ValueError):
            continue
        if _contains_altered_value(data):
            return (
                f"YAML would alter {name or f'argument {position}'}, as it does 007, 1.10, 22:23 and "
                """a comma inside { }. Quote the value twice, as in '"007"'."""
            )
    return ""


def _contains_altered_value(data: Any) -> bool:
    if isinstance(data, yaml_scalars.Scalar):
        return data.is_altered and not isinstance(data.value, bool)
    return any(
        _contains_altered_value(key) or _contains_altered_value(item)
        for key, item in yaml_scalars.iter_children(data)
    )
