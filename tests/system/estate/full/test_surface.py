"""The event tags, row keys, operations and state ids in ``tests/surface.txt`` are all still there."""

import pytest

from tools import observed_surface, surface

pytestmark = [
    pytest.mark.system,
    pytest.mark.timeout(1500),
    pytest.mark.xdist_group("full-demo"),
]


def test_nothing_that_users_rely_on_is_gone(full_demo):
    observed = observed_surface.facts((full_demo.lab.site.root / "events").read_text())
    recorded = surface.recorded() - surface.recorded_static()
    print("Not yet in tests/surface.txt:", *sorted(observed - recorded), sep="\n")
    assert recorded
    assert sorted(recorded - observed) == []
