"""Cloud Deploy. Rendering and deploying end when they are next looked at."""

from __future__ import annotations

import copy
import re

from . import skaffold
from .common import Operations, Resource, below, invalid, last, named, now, page
from .discovery import Call, Failure, Violation
from .iam import Iam
from .run import Run
from .storage import Storage

WAITING = "PENDING_APPROVAL"


class Deploy:
    def __init__(self, operations: Operations, iam: Iam, storage: Storage, run: Run) -> None:
        self._operations, self._iam, self._storage, self._run = operations, iam, storage, run
        self.targets: dict[str, Resource] = {}  # each by its full name
        self.pipelines: dict[str, Resource] = {}
        self.releases: dict[str, Resource] = {}
        self.rollouts: dict[str, Resource] = {}
        self._rendered: dict[tuple[str, str], tuple[str, Resource]] = {}  # by release and target
        self.failing_renders = 0  # as when the account's rights have not arrived
        self.projects_locations_operations_get = operations.get

    def _create(self, call: Call, resources: dict[str, Resource], kind: str) -> Resource:
        if not re.fullmatch(
            r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", short := call.parameters.get(f"{kind}Id", "")
        ):
            raise Violation(f"{short} cannot name a {kind}.")
        if (name := f"{call.parameters['parent']}/{kind}s/{short}") in resources:
            raise Failure(409, "ALREADY_EXISTS", f"Resource '{name}' already exists.")
        resources[name] = {key: value for key, value in call.body.items() if value is not False}
        resources[name] |= {"name": name, "createTime": now()}
        return resources[name]

    def _patch(self, call: Call, resources: dict[str, Resource]) -> Resource:
        found = named(resources, call.parameters["name"])
        found |= {key: call.body.get(key) for key in call.parameters["updateMask"].split(",")}
        return self._operations.begin(found["name"])

    def _target(self, child: str, target: str) -> Resource:
        return named(self.targets, "/".join([*child.split("/")[:4], "targets", target]))

    def projects_locations_targets_create(self, call: Call) -> Resource:
        return self._operations.begin(self._create(call, self.targets, "target")["name"])

    def projects_locations_targets_get(self, call: Call) -> Resource:
        return named(self.targets, call.parameters["name"])

    def projects_locations_targets_patch(self, call: Call) -> Resource:
        return self._patch(call, self.targets)

    def projects_locations_targets_delete(self, call: Call) -> Resource:
        named(self.targets, name := call.parameters["name"])
        for one in self.pipelines.values():
            if any(stage["targetId"] == last(name) for stage in one["serialPipeline"]["stages"]):
                raise invalid(f"The target is used by {last(one['name'])}.")
        del self.targets[name]
        return self._operations.begin(name)

    def projects_locations_deliverypipelines_create(self, call: Call) -> Resource:
        return self._operations.begin(self._create(call, self.pipelines, "deliveryPipeline")["name"])

    def projects_locations_deliverypipelines_get(self, call: Call) -> Resource:
        return named(self.pipelines, call.parameters["name"])

    def projects_locations_deliverypipelines_list(self, call: Call) -> Resource:
        return page(call, "deliveryPipelines", below(self.pipelines, call.parameters["parent"]))

    def projects_locations_deliverypipelines_patch(self, call: Call) -> Resource:
        return self._patch(call, self.pipelines)

    def projects_locations_deliverypipelines_delete(self, call: Call) -> Resource:
        named(self.pipelines, name := call.parameters["name"])
        if below(self.releases, name) and call.parameters.get("force") != "true":
            raise invalid("The delivery pipeline has releases.")
        for resources in (self.releases, self.rollouts):
            for one in below(resources, name):
                del resources[one["name"]]
        del self.pipelines[name]
        return self._operations.begin(name)

    def _render(self, release: Resource, stage: Resource) -> Resource:
        target = self._target(release["name"], stage["targetId"])
        bucket, _, key = release["skaffoldConfigUri"].removeprefix("gs://").partition("/")
        try:
            if self.failing_renders or not self._iam.may_work(
                target["executionConfigs"][0]["serviceAccount"]
            ):
                raise skaffold.Unrenderable("The service account may not read the bundle.")
            if not (blob := self._storage.buckets[bucket].objects.get(key)):
                raise skaffold.Unrenderable("There is no bundle.")
            job = skaffold.render(blob.data, release["skaffoldConfigPath"], stage["profiles"])
        except skaffold.Unrenderable as err:
            return {"renderingState": "FAILED", "failureMessage": str(err)}
        self._rendered[release["name"], stage["targetId"]] = job
        return {"renderingState": "SUCCEEDED"}

    def projects_locations_deliverypipelines_releases_create(self, call: Call) -> Resource:
        pipeline = named(self.pipelines, call.parameters["parent"])
        for stage in pipeline["serialPipeline"]["stages"]:
            self._target(pipeline["name"], stage["targetId"])
        release = self._create(call, self.releases, "release")
        release |= {"renderState": "IN_PROGRESS", "deliveryPipelineSnapshot": copy.deepcopy(pipeline)}
        return self._operations.begin(release["name"])

    def projects_locations_deliverypipelines_releases_get(self, call: Call) -> Resource:
        if (release := named(self.releases, call.parameters["name"]))["renderState"] == "IN_PROGRESS":
            stages = release["deliveryPipelineSnapshot"]["serialPipeline"]["stages"]
            renders = {stage["targetId"]: self._render(release, stage) for stage in stages}
            failed = any("failureMessage" in one for one in renders.values())
            release |= {"targetRenders": renders, "renderState": "FAILED" if failed else "SUCCEEDED"}
            self.failing_renders = max(0, self.failing_renders - 1)
        return release

    def projects_locations_deliverypipelines_releases_abandon(self, call: Call) -> Resource:
        """A rollout that exists goes on."""
        named(self.releases, call.parameters["name"])["abandoned"] = True
        return {}

    def projects_locations_deliverypipelines_releases_rollouts_create(self, call: Call) -> Resource:
        release = named(self.releases, call.parameters["parent"])
        if release.get("abandoned") or (release["name"], call.body["targetId"]) not in self._rendered:
            raise invalid("The release is abandoned, or not rendered for this target.")
        waits = self._target(release["name"], call.body["targetId"]).get("requireApproval")
        rollout = self._create(call, self.rollouts, "rollout")
        rollout["state"] = WAITING if waits else "IN_PROGRESS"
        rollout["approvalState"] = "NEEDS_APPROVAL" if waits else "DOES_NOT_NEED_APPROVAL"
        return self._operations.begin(rollout["name"])

    def projects_locations_deliverypipelines_releases_rollouts_get(self, call: Call) -> Resource:
        if (rollout := named(self.rollouts, name := call.parameters["name"]))["state"] == "IN_PROGRESS":
            job, body = self._rendered[name.partition("/rollouts/")[0], rollout["targetId"]]
            try:
                self._run.put(
                    f"{self._target(name, rollout['targetId'])['run']['location']}/jobs/{job}", body
                )
                rollout["state"] = "SUCCEEDED"
            except Failure as err:
                rollout |= {"state": "FAILED", "failureReason": str(err)}
        return rollout

    def projects_locations_deliverypipelines_releases_rollouts_list(self, call: Call) -> Resource:
        if not (state := re.fullmatch(r'state="(\w+)"', call.parameters.get("filter", ""))):
            raise Violation("The lab lists rollouts only by their state.")
        named(self.pipelines, call.parameters["parent"].partition("/releases/")[0])
        found = below(self.rollouts, call.parameters["parent"].removesuffix("/-"))
        return page(call, "rollouts", (one for one in found if one["state"] == state[1]))

    def projects_locations_deliverypipelines_releases_rollouts_approve(self, call: Call) -> Resource:
        self.decide(named(self.rollouts, call.parameters["name"]), call.body["approved"])
        return {}

    def waiting(self, pipeline: str) -> list[Resource]:
        """By the pipeline's short name."""
        return [
            one
            for name, one in self.rollouts.items()
            if name.split("/")[5] == pipeline and one["state"] == WAITING
        ]

    def decide(self, rollout: Resource, approved: bool) -> None:
        if rollout["state"] != WAITING:
            raise invalid("The rollout is not waiting for approval.")
        rollout["state"] = "IN_PROGRESS" if approved else "APPROVAL_REJECTED"
        rollout["approvalState"] = "APPROVED" if approved else "REJECTED"
