"""The doctor's checks that need no installation."""

import configparser
import re

import pytest

from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, Reply
from saltext_estate.estate.doctor import host_checks, minion_reports, requirements
from tests.support import ROOT


def test_the_doctor_knows_the_requirements_of_the_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    declared = {"": setup["options"]["install_requires"], **setup["options.extras_require"]}
    del declared["lab"]
    expected = {
        extra: re.findall(r"^(?!salt>)(\S+)>=([\d.]+)", text, re.M) for extra, text in declared.items()
    }
    actual = {
        extra: [(package.distribution, package.minimum_version) for package in packages]
        for extra, packages in requirements.packages_by_extra().items()
    }
    assert actual == expected


@pytest.mark.parametrize(
    ("pillar", "systems"),
    [
        ({"proxy": {"proxytype": "nodegrid"}, "nodegrid": {"proxies": {}}}, ["nodegrid"]),
        (
            {"nodegrid": {"proxies": {}}, "deployd": {"rollout": {}}, "k8s_bringup": {"run": {}}},
            ["nodegrid.proxies"],
        ),
        ({"rancher": None, "deployd": None, "nodegrid": None}, ["deployd", "rancher"]),
    ],
)
def test_which_systems_a_pillar_declares(pillar, systems):
    assert requirements.systems_in_pillar(pillar) == systems


@pytest.mark.parametrize(
    ("salt", "python", "levels"),
    [(3006, 10, []), (3008, 13, []), (3005, 9, ["error", "error"]), (3009, 12, ["warning"])],
)
def test_the_supported_range(salt, python, levels):
    assert [finding.level for finding in requirements.check_platform((salt, 1), (3, python))] == levels


@pytest.mark.parametrize(
    ("is_deltaproxy", "is_multiprocessing", "levels"),
    [(True, False, ["error"]), (True, True, []), (False, True, ["hint"]), (False, False, [])],
)
def test_proxy_modes(is_deltaproxy, is_multiprocessing, levels):
    assert [
        finding.level
        for finding in host_checks.check_proxy_mode(
            {"subproxy": is_deltaproxy, "multiprocessing": is_multiprocessing}
        )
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
    result = minion_reports.result_from_reply(reply)
    assert (result["result"], [finding["check"] for finding in result["findings"]]) == (False, [check])
