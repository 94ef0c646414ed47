"""
Makes sure that SIGTERM ends a forked runner process, and that it ends quietly.

Salt's handler raises SystemExit at whatever line is running. Python drops that exception in a ``__del__``,
and Salt's loader drops it while it imports a module, so the process would go on. In both cases the signal
is sent again a moment later. Nothing public shows that the loader is importing, so the stack is searched
for its private method ``_load_module``.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import traceback
from types import FrameType

STOP_EXCEPTIONS = (KeyboardInterrupt, SystemExit)  # salt-run turns Ctrl-C and SIGTERM into SystemExit

_RESEND_DELAY = 0.02  # seconds


def make_handler_reliable() -> None:
    """Wrap the process's SIGTERM handler, if it has one. Only the main thread may call this."""
    salt_handler = signal.getsignal(signal.SIGTERM)
    if not callable(salt_handler):
        return

    def handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
        if _is_in_salt_loader(frame):
            _resend_sigterm()
            return
        # The exception leaves tasks and objects half built, which is not worth a traceback.
        logging.getLogger("asyncio").disabled = True
        sys.unraisablehook = _resend_if_dropped
        salt_handler(signal_number, frame)

    signal.signal(signal.SIGTERM, handle_sigterm)


def _is_in_salt_loader(frame: FrameType | None) -> bool:
    return any(caller.f_code.co_name == "_load_module" for caller, _ in traceback.walk_stack(frame))


def _resend_if_dropped(unraisable: sys.UnraisableHookArgs) -> None:
    if isinstance(unraisable.exc_value, STOP_EXCEPTIONS):
        _resend_sigterm()


def _resend_sigterm() -> None:
    timer = threading.Timer(_RESEND_DELAY, os.kill, (os.getpid(), signal.SIGTERM))
    timer.daemon = True
    timer.start()
