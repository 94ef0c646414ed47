import configparser
import re
from datetime import datetime, timedelta

import pytest

from estate_lab import web
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, Reply
from saltext_estate.estate.doctor import host_checks, minion_reports, requirements
from saltext_estate.estate.pillar_checks import validate
from saltext_estate.estate.status import certificates, rows, terminal
from tests.support import ROOT


def test_five_hundred_hosts_in_trouble_fit_one_screen():
    every = []
    for number in range(500):
        name, system = f"host-{number}.ams.example.com", list(validate.SYSTEMS)[number % 6]
        row = rows.Row(system, system, name, "unreachable", [f"5.{number % 20}.1"])
        row.problems = [f"{name} (192.0.2.{number}:22): \x1b[2J{'abcde'[number % 5] * 200}", "more"]
        row.certificates = {"a": {"expires": "2030-01-01T00:00:00Z", "days_left": 3, "expiring": True}}
        row.approvals = {f"net-{number}": {"reason": "why\n" * 50, "command": f"salt-run x {number}"}}
        every.append(row)
    text = terminal.render(rows.report(every)._asdict())
    assert len(text.split("\n")) <= 42
    assert max(map(len, text.split("\n"))) <= 110
    assert ("\x1b" in text, "and 24 more: see --out=json" in text) == (False, True)


@pytest.mark.parametrize(("days", "expiring"), [(40, False), (10, True), (-5, True)])
def test_a_certificate_is_read_even_once_it_has_expired(monkeypatch, days, expiring):
    class Past(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(3650 - days, hours=-1)

    monkeypatch.setattr(web, "datetime", Past)
    with web.Server(lambda request: web.Response.json(200, {}), web.CertificateAuthority()) as server:
        found = certificates.of_server(server.url)
    assert [(one["days_left"], one["expiring"]) for one in found.values()] == [(days, expiring)]
    row = rows.Row("rancher", "rancher", "infra", certificates=found)
    assert rows.report([row]).status == ("failed" if expiring else "ok")


def test_the_doctor_knows_the_requirements_of_the_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    declared = {"": setup["options"]["install_requires"], **setup["options.extras_require"]}
    del declared["lab"]
    wanted = {extra: re.findall(r"^(?!salt>)(\S+)>=([\d.]+)", text, re.M) for extra, text in declared.items()}
    assert {extra: [one[::2] for one in known] for extra, known in requirements.PACKAGES.items()} == wanted


@pytest.mark.parametrize(
    "pillar",
    [
        {"proxy": {"proxytype": "nodegrid"}, "nodegrid": {"proxies": {}}},
        {"nodegrid": {"proxies": {}}, "deployd": {"rollout": {}}, "k8s_bringup": {"run": {}}},
        dict.fromkeys(validate.SYSTEMS),
    ],
)
def test_the_doctor_reads_systems_from_pillar_as_highstate_does(pillar):
    assert requirements.systems(pillar) == validate.declared_systems(pillar)


@pytest.mark.parametrize(
    ("salt", "python", "levels"),
    [(3006, 10, []), (3008, 13, []), (3005, 9, ["error", "error"]), (3009, 12, ["warning"])],
)
def test_the_supported_range(salt, python, levels):
    assert [one.level for one in requirements.platform((salt, 1), (3, python))] == levels


@pytest.mark.parametrize(
    ("delta", "forks", "levels"),
    [(True, False, ["error"]), (True, True, []), (False, True, ["hint"]), (False, False, [])],
)
def test_proxy_modes(delta, forks, levels):
    assert [
        one.level for one in host_checks._proxy_mode({"subproxy": delta, "multiprocessing": forks})
    ] == levels


@pytest.mark.parametrize(
    ("reply", "check"),
    [
        (Reply({}, "'estate.doctor' is not available."), "installed"),
        (Reply({}, NO_ANSWER), "answer"),
        (Reply({"version": "0.0.1", "findings": []}), "version"),
    ],
)
def test_a_minion_that_lacks_the_pack_is_silent_or_differs_has_failed(reply, check):
    judged = minion_reports._judged(reply)
    assert (judged["result"], [one["check"] for one in judged["findings"]]) == (False, [check])
