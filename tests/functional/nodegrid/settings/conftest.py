import pytest


@pytest.fixture
def device(make_device):
    """A device with few serial ports, since their settings are most of an export."""
    return make_device(ports=4)
