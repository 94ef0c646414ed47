"""The ``estate`` runner through Salt's real loader, on emulated Nodegrids and with no daemon."""

from types import SimpleNamespace

import pytest
import salt.loader


@pytest.fixture
def run(fleet):
    """Return a function that writes the fleet's pillar and calls a runner by its full name."""

    def call(function, *args, **kwargs):
        fleet.write()
        return SimpleNamespace(**salt.loader.runner(fleet.opts())[function](*args, **kwargs))

    return call
