"""
Wraps a runner function so that Salt still treats it as the original, but lets any argument through.

Salt passes ``__user__`` and ``__tag__`` to a runner by writing them into the function's ``__globals__``.
An ordinary wrapper would receive them in the module that defines it, where the runner cannot see them, and
a function's ``__globals__`` is read-only. A ``functools.partial`` has no such attribute, so it can be given
the runner's. Salt also refuses a call that does not fit the signature, so the wrapper's is made wider.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class CallContext(NamedTuple):
    """What Salt has told a runner about its current call."""

    opts: Mapping[str, Any]
    user: str  # empty unless the call is a job
    tag: str  # of the job's events


def read_call_context(runner: Callable[..., Any]) -> CallContext:
    """Return the options, user and tag that Salt has put into a runner's module."""
    module_globals = runner.__globals__
    user = module_globals.get("__user__") or ""
    tag = module_globals.get("__tag__") or ""
    return CallContext(module_globals["__opts__"], user, tag)


def wrap_runner(runner: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``wrapper`` with the name, docstring, globals and signature of ``runner``, plus ``**kwargs``."""
    wrapped = functools.update_wrapper(functools.partial(wrapper), runner)
    signature = _with_any_keyword(inspect.signature(runner))
    vars(wrapped).update(__globals__=runner.__globals__, __signature__=signature)
    del wrapped.__wrapped__  # Salt would follow it to the narrower signature
    return wrapped


def takes_any_keyword(signature: inspect.Signature) -> bool:
    """Return whether a signature has ``**kwargs``."""
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())


def _with_any_keyword(signature: inspect.Signature) -> inspect.Signature:
    if takes_any_keyword(signature):
        return signature
    kwargs = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    return signature.replace(parameters=[*signature.parameters.values(), kwargs])
