import logging
import socket

import pytest


@pytest.fixture
def debug_log(caplog):
    """Capture every logger at debug level, those of libraries too, as ``salt-run -l debug`` does."""
    caplog.set_level(logging.DEBUG)
    return caplog


@pytest.fixture
def closed_port():
    """A loopback port that is reserved, and on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
