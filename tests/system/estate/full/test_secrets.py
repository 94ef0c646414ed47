"""No secret leaks during the full demo, even at debug level."""

import base64
import secrets
import subprocess
import sys
from urllib.parse import quote

import pytest

from estate_lab.systems import estate
from tests.support import eventually
from tests.system.estate.full.markers import (
    Markers,
    declared_secrets,
    written_files,
)
from tests.system.estate.full.secret_search import SECRET_FIELDS, command_lines, find_leaks

pytestmark = [
    pytest.mark.system,
    pytest.mark.timeout(1500),
    pytest.mark.xdist_group("full-demo"),
]


def test_every_secret_field_has_a_marker_of_its_own(full_demo):
    fields, values = zip(*declared_secrets(full_demo.lab), strict=True)
    assert set(fields) == SECRET_FIELDS
    assert len(set(values)) == len(values)
    assert [
        field
        for field, value in declared_secrets(full_demo.lab)
        if not find_leaks(full_demo.markers, {"": value.encode()})
    ] == []


def test_no_marker_has_leaked(full_demo):
    leaked = find_leaks(full_demo.markers, full_demo.places)
    assert not leaked, "\n".join(leaked)


@pytest.mark.parametrize(
    ("place", "expected_text"),
    [
        ("logs/master.log", b"[DEBUG"),
        ("logs/infra.log", b"[DEBUG"),
        ("logs/con-1.log", b"[DEBUG"),
        ("logs/node-2.log", b"[DEBUG"),
        ("var/log/salt/minion", b"[DEBUG"),
        ("events", b"sealed1."),
        ("return.p", b"address_location"),
        ("plan.html", b"con-2"),
        ("first.json", b"oncall"),
        ("output", b"[DEBUG"),
        ("notifications", b"found drift"),
        ("records/nodegrid/con-2.json", b"oncall"),
        ("processes", b"kubeadm"),
        ("processes", b"tofu"),
    ],
)
def test_the_search_covers_each_place(full_demo, place, expected_text):
    assert any(expected_text in data for name, data in full_demo.places.items() if name.endswith(place))


def test_the_search_finds_a_secret_that_a_job_or_a_process_is_given(full_demo):
    markers = Markers()
    site = full_demo.lab.site
    plain, encoded, quoted, argument = (
        markers.new(name, f"{secrets.token_hex(8)}/+ {name}")
        for name in ("plain", "base64", "url", "argument")
    )
    site.run(
        "salt",
        estate.MINION,
        "test.arg",
        plain,
        base64.b64encode(f"x{encoded}y".encode()).decode(),
        quote(quoted, safe=""),
    )
    waiting_command = [sys.executable, "-c", "import sys; sys.stdin.read()", argument]
    with command_lines() as processes, subprocess.Popen(waiting_command, stdin=subprocess.PIPE):
        eventually(lambda: find_leaks({argument: ""}, {"": b"\n".join(set(processes))}))
    job_files = {name: data for name, data in written_files(full_demo.lab).items() if "/master/jobs/" in name}
    assert {leak.split()[0] for leak in find_leaks(markers, job_files)} == {"plain", "base64", "url"}
