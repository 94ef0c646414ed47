"""How a forked process ends when SIGTERM arrives at an awkward line."""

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


def stop():
    signal.raise_signal(signal.SIGTERM)


class StoppedAsItGoes:
    def __del__(self):
        stop()


class StoppedAsItComes:
    def __init__(self):
        stop()
        self.parts = []

    def __del__(self):
        self.parts.clear()


def stopped_in_a_task():
    async def task():
        stop()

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
def as_salt_run():
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    hook, sys.unraisablehook = sys.unraisablehook, lambda what: os.write(2, repr(what.exc_value).encode())
    yield
    sys.unraisablehook = hook
    signal.signal(signal.SIGTERM, before)


@pytest.mark.usefixtures("as_salt_run")
@pytest.mark.parametrize(
    "awkward", [StoppedAsItGoes, StoppedAsItComes, stopped_in_a_task, stopped_in_salts_loader]
)
def test_it_ends_and_prints_nothing(awkward, capfd):
    def work():
        logging.basicConfig(stream=sys.__stderr__, level=logging.ERROR, force=True)
        with suppress(SystemExit):
            awkward()
            threading.Event().wait(10)
            return "went on"
        gc.collect()
        return "ended"

    assert dict(forks.run_parallel({"one": work}, 1)) == {"one": "ended"}
    assert capfd.readouterr().err == ""
