"""
Makes a wrong call of a runner a failure.

Left to Salt, an unknown or missing argument prints the usage and exits 0, which a drift check reads as
clean. Any ``TypeError`` does the same, and lets an orchestration go on.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import salt.utils.args
import yaml

from saltext_estate.core.config import yaml_scalars
from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.output.results import Report, runner_return

from . import caller

F = TypeVar("F", bound=Callable[..., dict[str, Any]])

_NUMBERS = ("int", "float", "int | None", "float | None")  # annotations


def _mistake(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """It names no value, since one may be a secret."""
    known = signature.parameters
    if not any(one.kind is one.VAR_KEYWORD for one in known.values()):
        for name in kwargs:
            if name not in known:
                return f"there is no argument {name}.{did_you_mean(name, known)}"
    try:
        signature.bind(*args, **kwargs)
    except TypeError as err:
        return f"{err}."
    return ""


def _altered_argument(signature: inspect.Signature, opts: Mapping[str, Any]) -> str:
    """Find a word of ``salt-run``'s command line that Salt's YAML has altered, such as ``007``."""
    for position, word in enumerate(opts.get("arg") or (), 1):
        if not isinstance(word, str):
            continue
        name, text = salt.utils.args.parse_kwarg(word)
        text = text if name else word
        takes_number = name in signature.parameters and signature.parameters[name].annotation in _NUMBERS
        if takes_number or name in (opts.get("no_parse") or ()):
            continue
        if isinstance(salt.utils.args.yamlify_arg(text), str):
            continue
        try:
            data = yaml_scalars.load(yaml_scalars.SourceFile("the command line", text, text))
        except (yaml.YAMLError, ValueError):
            continue
        if _holds_altered_value(data):
            return (
                f"YAML would alter {name or f'argument {position}'}, as it does 007, 1.10, 22:23 and "
                """a comma inside { }. Quote the value twice, as in '"007"'."""
            )
    return ""


def _holds_altered_value(data: Any) -> bool:
    if isinstance(data, yaml_scalars.Scalar):
        return data.is_altered and not isinstance(data.value, bool)
    return any(
        _holds_altered_value(key) or _holds_altered_value(item)
        for key, item in yaml_scalars.iter_children(data)
    )


def _with_any_keyword(signature: inspect.Signature) -> inspect.Signature:
    """Or Salt would refuse the call before we saw it."""
    known = list(signature.parameters.values())
    if any(one.kind is one.VAR_KEYWORD for one in known):
        return signature
    return signature.replace(parameters=[*known, inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)])


def make_argument_checker(module: str, context: Callable[[], dict[str, Any]]) -> Callable[[F], F]:
    """The decorator for the functions of one runner module. ``context`` gives the loader's."""

    def decorate(function: F) -> F:
        name, signature = f"{module}.{function.__name__}", inspect.signature(function)

        def call(*args: Any, **kwargs: Any) -> dict[str, Any]:
            given = salt.utils.args.clean_kwargs(**kwargs)
            dunders = function.__globals__
            opts = dunders["__opts__"]
            mistake = _mistake(signature, args, given)
            if not mistake and opts.get("fun") == name:
                mistake = _altered_argument(signature, opts)
            if mistake:
                summary = f"{name}: {mistake} Nothing was run. See salt-run -d {name}."
                return runner_return(context(), lambda: Report("failed", summary, {}, []))
            try:
                with caller.restrict_output(
                    opts, dunders.get("__user__") or "", dunders.get("__tag__") or ""
                ):
                    return function(*args, **given)
            except TypeError as err:
                raise RuntimeError(f"{name} broke off: {err}") from err

        # Salt tells a runner its caller through ``__globals__``, which a partial lets us point at the module.
        checked = functools.update_wrapper(functools.partial(call), function)
        vars(checked).update(__globals__=function.__globals__, __signature__=_with_any_keyword(signature))
        del checked.__wrapped__  # Salt would follow it to the narrower signature
        return cast(F, checked)

    return decorate
