"""The decisions that the runners make before they touch a cluster."""

from datetime import datetime, timedelta, timezone

import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.maintenance import etcd, restore, snapshots
from saltext_estate.k8s_bringup.maintenance.upgrade_checks import find_etcd_problem, find_skew_problems
from saltext_estate.k8s_bringup.runner import handlers
from saltext_estate.k8s_bringup.runner.controllers import choose_leader
from saltext_estate.k8s_bringup.starlingx import facts

from .hosts import make_host

SILENT = {"result": False, "comment": "The minion did not answer."}
NEW = {"result": True, "has_cluster": False, "is_api_ready": False, "id": None}
DOWN = NEW | {"has_cluster": True, "id": "one"}
READY = DOWN | {"is_api_ready": True}


@pytest.mark.parametrize(
    ("responses", "leader"),
    [
        ((NEW, NEW), "a"),
        ((NEW, DOWN), "b"),
        ((DOWN, READY), "b"),
        ((SILENT, READY), "b"),
        ((READY, READY), "a"),
    ],
)
def test_the_leader_is_the_first_controller_that_has_the_cluster(responses, leader):
    assert choose_leader(dict(zip("ab", responses, strict=True))) == leader


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ((NEW, SILENT), "not known whether b has a cluster"),
        ((READY, READY | {"id": "two"}), "different clusters"),
    ],
)
def test_no_second_cluster_is_built_or_mixed_in(responses, message):
    with pytest.raises(EstateError, match=message):
        choose_leader(dict(zip("ab", responses, strict=True)))


@pytest.mark.parametrize(
    ("api_server", "kubelet", "problems"),
    [
        ("v1.33.4", "v1.31.0", []),
        ("v1.34.3", "v1.33.4", []),
        ("v1.32.9", "v1.32.9", ["The API server of c is v1.32.9, which is too far behind v1.34.3"]),
        ("v1.33.4", "v1.30.9", ["The kubelet of w is v1.30.9, which is too far behind v1.34.3"]),
        ("v1.34.10", "v1.34.3", ["The API server of c is v1.34.10, and cannot go back to v1.34.3."]),
    ],
)
def test_the_skew_rules(api_server, kubelet, problems):
    messages = find_skew_problems("v1.34.3", {"c": api_server}, {"w": kubelet})
    assert [problem.split(". ")[0] for problem in messages] == problems


@pytest.mark.parametrize(
    ("version", "pinned_tag", "running", "is_refused"),
    [
        ("v1.34.3", None, "3.5.21", True),
        ("v1.34.3", None, "3.5.32", False),
        ("v1.34.3", "3.5.21-0", "3.5.21", False),
        ("v1.33.4", None, "3.5.16", False),
    ],
)
def test_etcd_goes_to_3_6_only_from_a_late_3_5(version, pinned_tag, running, is_refused):
    assert bool(find_etcd_problem(version, pinned_tag, {"a": "3.5.32", "b": running})) is is_refused


@pytest.mark.parametrize(
    ("target", "running", "problem"),
    [
        ("3.6.5-0", "3.5.32", ""),
        ("3.6.5-0", "3.6.5", ""),
        ("3.5.21-0", "3.4.30", ""),
        ("3.6.5-0", "3.4.30", "next minor version"),
        ("3.5.32-0", "3.6.5", "next minor version"),
        ("3.6.5-0", "3.5.16", "needs 3.5.32"),
    ],
)
def test_etcd_goes_up_by_one_minor_version(target, running, problem):
    message = etcd.find_upgrade_problem(target, {"a": running})
    assert (problem in message, bool(message)) == (True, bool(problem))


def test_a_schedule_that_has_never_worked_is_a_problem(tmp_path):
    host = make_host(tmp_path, {"snapshots": {"hours": 12}})
    for hours, expected_count in ((24, 0), (26, 1)):
        host.record.put(snapshots_since=(datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat())
        assert len(snapshots.find_problems(host)) == expected_count


def test_a_restore_that_is_run_again_keeps_the_data_of_each_attempt(tmp_path, monkeypatch):
    host = make_host(tmp_path)
    monkeypatch.setattr(control_plane, "MANIFESTS_DIR", tmp_path / "manifests")
    monkeypatch.setattr(restore, "STATIC_PODS", ())
    monkeypatch.setattr(restore, "_etcd_flags", lambda host: {"data-dir": str(tmp_path)})
    for attempt in "12":
        monkeypatch.setattr(restore, "_timestamp", lambda attempt=attempt: attempt)
        (tmp_path / "member").mkdir()
        restore.stop(host)
    assert sorted(path.name for path in tmp_path.glob("member*")) == ["member-until-1", "member-until-2"]


@pytest.mark.parametrize("is_unlocked", [False, True])
def test_a_starlingx_host_refuses_also_if_pillar_forgets_its_profile(tmp_path, monkeypatch, is_unlocked):
    monkeypatch.setattr(facts, "UNLOCKED_FLAG", tmp_path if is_unlocked else tmp_path / "none")
    host = make_host(tmp_path, {} if is_unlocked else {"profile": "starlingx", "system_mode": "duplex"})
    assert "StarlingX host, which has its own tools" in handlers.handle(host, "inspect", {})["comment"]
