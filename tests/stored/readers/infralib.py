"""Readers for what Infralib keeps in an account's bucket. The sample's folder stands for the bucket."""

import hashlib
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.backend import lock, pending_plans
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.clouds import StoredObject
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors.argocd.saved_plan import SavedPlan


class FolderBucket:
    """The object storage of a cloud, on a folder. Every object is ``age`` seconds old."""

    bucket = "dev-111111111111-eu-north-1"

    def __init__(self, folder, age=0):
        self._folder = folder
        self._age = age

    def get(self, key):
        path = self._folder / key
        if not path.is_file():
            return None
        data = path.read_bytes()
        return StoredObject(data, hashlib.sha256(data).hexdigest(), self._age)

    def put(self, key, data, expect=None):
        path = self._folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return hashlib.sha256(data).hexdigest()

    def list_objects(self, prefix):
        keys = [str(path.relative_to(self._folder)) for path in self._folder.rglob("*") if path.is_file()]
        return {key: "" for key in sorted(keys) if key.startswith(prefix)}


def read_infralib_lock(folder: Path):
    def can_take(age):
        try:
            with lock.hold_lock(FolderBucket(folder, age), folder, "another minion", 0):
                return True
        except EstateError:
            return False

    return {
        "holder_after_119_s": lock.get_holder(FolderBucket(folder, 119)),
        "holder_after_121_s": lock.get_holder(FolderBucket(folder, 121)),
        "another_minion_gets_it_after_119_s": can_take(119),
        "another_minion_gets_it_after_121_s": can_take(121),
    }


def read_infralib_pending_plans(folder: Path):
    bucket = FolderBucket(folder)
    plans = {}
    for plan_id, plan in pending_plans.list_plans(bucket).items():
        files = pending_plans.read_plan_files(bucket, plan)
        plans[plan_id] = {
            **plan.describe(),
            "applied_versions": plan.applied,
            "config_digest": plan.config,
            "state_digest": plan.basis,
            "plan_digest": plan.digest,
            "prefixed_step": plan.name,
            "is_argocd": plan.is_apps,
            "execution": plan.execution,
            "files_in_hex": {name: data.hex() for name, data in files.items()},
        }
        if plan.is_apps:
            allowed = SavedPlan.from_files(files)
            plans[plan_id]["allows"] = {
                "install_argocd": allowed.install,
                "objects": allowed.objects,
                "prunes_by_synced_application": allowed.syncs,
            }
    return {"plans": plans, "awaiting_approval": list(pending_plans.list_awaiting_approval(bucket))}


def read_infralib_approvals(folder: Path):
    return {"newest_first": pending_plans.list_decisions(FolderBucket(folder), 10)}


def read_infralib_agent_state(folder: Path):
    def describe(state):
        return {
            step: {
                "applied_at": state.get_applied_at(step),
                "applied_versions": state.get_applied_versions(step),
                "modules": {name: state.get_module(step, name) for name in module_names},
            }
            for step, module_names in {"net": ["main", "own"], "data": ["db", "cache"]}.items()
        }

    bucket = FolderBucket(folder)
    state = AgentState(bucket, False)
    result = {"step_names": state.step_names, "steps": describe(state)}
    original = bucket.get("state.yaml").data
    state.record_versions(Step(name="extra", type="terraform"), {}, False)
    state.drop_step("extra")
    return {**result, "is_rewritten_unchanged": bucket.get("state.yaml").data == original}
