"""The screen of ``estate.status``, the gates that it lists, and the expiry of a server's certificate."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from estate_lab import web
from saltext_estate.core.net import certificates
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.estate.status import terminal
from saltext_estate.estate.status.gates import Gate, find_waiting_gates
from saltext_estate.estate.status.rows import StatusRow, build_status_report


def test_five_hundred_hosts_in_trouble_fit_one_screen():
    rows = []
    for number in range(500):
        host = f"host-{number}.ams.example.com"
        system = list(all_providers())[number % 6]
        row = StatusRow(system, system, host, "unreachable", [f"5.{number % 20}.1"])
        row.problems = [f"{host} (192.0.2.{number}:22): \x1b[2J{'abcde'[number % 5] * 200}", "more"]
        row.certificates = {"a": {"expires": "2030-01-01T00:00:00Z", "days_left": 3, "expiring": True}}
        row.approvals = {f"net-{number}": {"reason": "why\n" * 50, "command": f"salt-run x {number}"}}
        rows.append(row)
    text = terminal.render(build_status_report(rows)._asdict())
    assert len(text.split("\n")) <= 42
    assert max(map(len, text.split("\n"))) <= 110
    assert "\x1b" not in text
    assert "and 24 more: see --out=json" in text


@pytest.mark.parametrize(("days", "expiring"), [(40, False), (10, True), (-5, True)])
def test_a_certificate_is_read_even_once_it_has_expired(monkeypatch, days, expiring):
    class PastDatetime(datetime):
        """Makes the lab issue its ten-year certificates so long ago that ``days`` are left."""

        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(3650 - days, hours=-1)

    monkeypatch.setattr(web, "datetime", PastDatetime)
    with web.Server(lambda request: web.Response.json(200, {}), web.CertificateAuthority()) as server:
        expiries = certificates.read_server_expiry(server.url)
    assert [(expiry["days_left"], expiry["expiring"]) for expiry in expiries.values()] == [(days, expiring)]
    row = StatusRow("rancher", "rancher", "infra", certificates=expiries)
    assert build_status_report([row]).status == ("failed" if expiring else "ok")


def test_the_gate_in_a_journal_of_the_release_is_listed():
    cachedir = Path(__file__).parents[2] / "stored/ae75b2c/run_journal/files"
    command = "salt-run deployd.rollout approve=db pillar_id=site/a"
    gate = Gate("deployd", "deployd.rollout/db", ["db-1"], "Is the window open?", command)
    assert list(find_waiting_gates({"cachedir": cachedir})) == [gate]
