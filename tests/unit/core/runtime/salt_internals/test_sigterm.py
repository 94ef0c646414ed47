"""How a forked process ends when SIGTERM arrives where Python or Salt would drop its exception."""

import asyncio
import gc
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import salt.config
import salt.loader

from saltext_estate.core.runtime import forks


def send_sigterm():
    signal.raise_signal(signal.SIGTERM)


class StoppedInDel:
    def __del__(self):
        send_sigterm()


class StoppedInInit:
    def __init__(self):
        send_sigterm()
        self.parts = []

    def __del__(self):
        self.parts.clear()


def stopped_in_a_task():
    async def task():
        send_sigterm()

    loop = asyncio.new_event_loop()
    loop.call_soon(loop.create_task, task())
    try:
        loop.run_forever()
    finally:
        loop.close()


def stopped_in_salts_loader():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slow.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\n")
        salt.loader.LazyLoader([folder], dict(salt.config.DEFAULT_MASTER_OPTS), tag="module").get("slow.run")


@pytest.fixture
def sigterm_handler_of_salt_run():
    original_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    original_hook = sys.unraisablehook
    sys.unraisablehook = lambda unraisable: os.write(2, repr(unraisable.exc_value).encode())
    yield
    sys.unraisablehook = original_hook
    signal.signal(signal.SIGTERM, original_handler)


@pytest.mark.usefixtures("sigterm_handler_of_salt_run")
@pytest.mark.parametrize(
    "interrupted_code", [StoppedInDel, StoppedInInit, stopped_in_a_task, stopped_in_salts_loader]
)
def test_the_process_ends_and_prints_nothing(interrupted_code, capfd):
    def work():
        logging.basicConfig(stream=sys.__stderr__, level=logging.ERROR, force=True)
        with suppress(SystemExit):
            interrupted_code()
            threading.Event().wait(10)
            return "went on"
        gc.collect()
        return "ended"

    assert dict(forks.run_parallel({"one": work}, 1)) == {"one": "ended"}
    assert capfd.readouterr().err == ""
