"""A stage of deployd hosts: which hosts it takes, and how it takes turns with highstate."""

import threading
from types import SimpleNamespace

import pytest

from saltext_estate.core.errors import InputError, TransientError
from saltext_estate.core.plan import context
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.deployd import stage_lock
from saltext_estate.deployd.config import Rollout
from saltext_estate.deployd.provider import DeploydProvider


def snapshot_with(settings, accepted_minions=("a", "b")):
    return SimpleNamespace(
        opts={"id": "master"},
        accepted_minions=set(accepted_minions),
        hosts_by_system={"deployd": ["a", "b"]},
        settings_under=lambda key, model, pillar_id: settings and Rollout.model_validate(settings),
    )


def test_a_mistyped_pillar_id_does_not_take_hosts_out_of_their_waves():
    with pytest.raises(InputError, match="stages:one:pillar_id: the pillar of prdo has no deployd:"):
        DeploydProvider().prepare(Stage("one", "deployd", ["a"], pillar_id="prdo"), snapshot_with(None))


def test_a_stage_cannot_take_some_hosts_of_the_waves():
    with pytest.raises(InputError, match="but not b"):
        DeploydProvider().prepare(Stage("one", "deployd", ["a"]), snapshot_with({"waves": ["a", "b"]}))


def test_a_managed_hosts_pillar_cannot_name_the_mint_command():
    stage = Stage("one", "deployd", ["a"], pillar_id="a", scopes={"a": ["a"]})
    snapshot = snapshot_with({"waves": ["a"], "mint_command": "true"})
    DeploydProvider().prepare(stage, snapshot)
    assert "managed host's pillar" in StageRun(stage, snapshot, dry_run=True).execute()["a"]["a"].comment


def test_a_glob_takes_no_host_without_a_key_into_its_wave(monkeypatch):
    waves = []
    monkeypatch.setattr(StageRun, "run_waves", lambda self, *arguments: waves.append(arguments[3]))
    stage = Stage("one", "deployd", ["a", "b"], scopes={"a": ["a"], "b": ["b"]})
    snapshot = snapshot_with({"waves": ["*"]}, accepted_minions=["a"])
    DeploydProvider().prepare(stage, snapshot)
    assert "no accepted key" in StageRun(stage, snapshot, dry_run=True).execute()["b"]["b"].comment
    assert waves == [{"wave-1": ["a"]}]


def test_a_stage_lets_a_running_highstate_end_and_makes_a_later_one_wait(tmp_path):
    running, later = (
        threading.Thread(target=stage_lock.wait_until_free, args=[tmp_path], daemon=True) for _ in range(2)
    )

    def require_no_state_run():
        if running.ident is None:
            running.start()
        if running.is_alive():
            raise TransientError("A highstate is running.")

    with stage_lock.hold(tmp_path, require_no_state_run):
        assert not running.is_alive()
        later.start()
        later.join(0.2)
        assert later.is_alive()
        with context.activate(context.PlanContext()):  # the stage's own states do not wait
            stage_lock.wait_until_free(tmp_path)
    later.join(10)
    assert not later.is_alive()
