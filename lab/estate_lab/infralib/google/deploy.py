"""Cloud Deploy. A release finishes rendering, and a rollout finishes deploying, when it is next read."""

from __future__ import annotations

import copy
import re

from . import skaffold
from .common import (
    Operations,
    Resource,
    current_timestamp,
    failed_precondition,
    get_or_404,
    list_children,
    paginate,
    short_name,
)
from .discovery import ApiError, Call, ViolationError
from .iam import Iam
from .run import CloudRun
from .storage import CloudStorage

_PENDING_APPROVAL = "PENDING_APPROVAL"


class CloudDeploy:
    """Targets, delivery pipelines, releases and rollouts, each kept by its full name."""

    def __init__(self, operations: Operations, iam: Iam, storage: CloudStorage, cloud_run: CloudRun) -> None:
        self._operations = operations
        self._iam = iam
        self._storage = storage
        self._cloud_run = cloud_run
        self.targets: dict[str, Resource] = {}
        self.pipelines: dict[str, Resource] = {}
        self.releases: dict[str, Resource] = {}
        self.rollouts: dict[str, Resource] = {}
        self._rendered_jobs: dict[tuple[str, str], tuple[str, Resource]] = {}  # by release and target
        self.failing_renders = 0  # this many releases fail, as when the account's roles have not propagated
        self.projects_locations_operations_get = operations.get

    def _create(self, call: Call, resources: dict[str, Resource], kind: str) -> Resource:
        resource_id = call.parameters.get(f"{kind}Id", "")
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", resource_id):
            raise ViolationError(f"{resource_id} cannot name a {kind}.")
        name = f"{call.parameters['parent']}/{kind}s/{resource_id}"
        if name in resources:
            raise ApiError(409, "ALREADY_EXISTS", f"Resource '{name}' already exists.")
        # Google leaves out a field that is false.
        resources[name] = {key: value for key, value in call.body.items() if value is not False}
        resources[name] |= {"name": name, "createTime": current_timestamp()}
        return resources[name]

    def _patch(self, call: Call, resources: dict[str, Resource]) -> Resource:
        resource = get_or_404(resources, call.parameters["name"])
        resource |= {key: call.body.get(key) for key in call.parameters["updateMask"].split(",")}
        return self._operations.begin(resource["name"])

    def _get_target(self, resource_name: str, target_id: str) -> Resource:
        """Return a target in the same project and location as another resource."""
        return get_or_404(self.targets, "/".join([*resource_name.split("/")[:4], "targets", target_id]))

    def projects_locations_targets_create(self, call: Call) -> Resource:
        """Create a target, and return an operation."""
        return self._operations.begin(self._create(call, self.targets, "target")["name"])

    def projects_locations_targets_get(self, call: Call) -> Resource:
        """Return a target."""
        return get_or_404(self.targets, call.parameters["name"])

    def projects_locations_targets_patch(self, call: Call) -> Resource:
        """Replace the target's fields that ``updateMask`` names."""
        return self._patch(call, self.targets)

    def projects_locations_targets_delete(self, call: Call) -> Resource:
        """Delete a target, unless a delivery pipeline still uses it."""
        name = call.parameters["name"]
        get_or_404(self.targets, name)
        for pipeline in self.pipelines.values():
            if any(stage["targetId"] == short_name(name) for stage in pipeline["serialPipeline"]["stages"]):
                raise failed_precondition(f"The target is used by {short_name(pipeline['name'])}.")
        del self.targets[name]
        return self._operations.begin(name)

    def projects_locations_deliverypipelines_create(self, call: Call) -> Resource:
        """Create a delivery pipeline, and return an operation."""
        return self._operations.begin(self._create(call, self.pipelines, "deliveryPipeline")["name"])

    def projects_locations_deliverypipelines_get(self, call: Call) -> Resource:
        """Return a delivery pipeline."""
        return get_or_404(self.pipelines, call.parameters["name"])

    def projects_locations_deliverypipelines_list(self, call: Call) -> Resource:
        """Return a page of a location's delivery pipelines."""
        return paginate(call, "deliveryPipelines", list_children(self.pipelines, call.parameters["parent"]))

    def projects_locations_deliverypipelines_patch(self, call: Call) -> Resource:
        """Replace the delivery pipeline's fields that ``updateMask`` names."""
        return self._patch(call, self.pipelines)

    def projects_locations_deliverypipelines_delete(self, call: Call) -> Resource:
        """Delete a delivery pipeline. One that has releases needs ``force``, which deletes them too."""
        name = call.parameters["name"]
        get_or_404(self.pipelines, name)
        if list_children(self.releases, name) and call.parameters.get("force") != "true":
            raise failed_precondition("The delivery pipeline has releases.")
        for resources in (self.releases, self.rollouts):
            for child in list_children(resources, name):
                del resources[child["name"]]
        del self.pipelines[name]
        return self._operations.begin(name)

    def _render(self, release: Resource, stage: Resource) -> Resource:
        """Render a release's job for one stage, and return the entry for ``targetRenders``."""
        target = self._get_target(release["name"], stage["targetId"])
        bucket, _, key = release["skaffoldConfigUri"].removeprefix("gs://").partition("/")
        service_account = target["executionConfigs"][0]["serviceAccount"]
        try:
            if self.failing_renders or not self._iam.is_editor(service_account):
                raise skaffold.RenderError("The service account may not read the bundle.")
            bundle = self._storage.buckets[bucket].objects.get(key)
            if not bundle:
                raise skaffold.RenderError("There is no bundle.")
            job = skaffold.render_job(bundle.data, release["skaffoldConfigPath"], stage["profiles"])
        except skaffold.RenderError as error:
            return {"renderingState": "FAILED", "failureMessage": str(error)}
        self._rendered_jobs[release["name"], stage["targetId"]] = job
        return {"renderingState": "SUCCEEDED"}

    def projects_locations_deliverypipelines_releases_create(self, call: Call) -> Resource:
        """Create a release with a snapshot of its pipeline, whose targets must exist."""
        pipeline = get_or_404(self.pipelines, call.parameters["parent"])
        for stage in pipeline["serialPipeline"]["stages"]:
            self._get_target(pipeline["name"], stage["targetId"])
        release = self._create(call, self.releases, "release")
        release |= {"renderState": "IN_PROGRESS", "deliveryPipelineSnapshot": copy.deepcopy(pipeline)}
        return self._operations.begin(release["name"])

    def projects_locations_deliverypipelines_releases_get(self, call: Call) -> Resource:
        """Return a release, after rendering it if that is still in progress."""
        release = get_or_404(self.releases, call.parameters["name"])
        if release["renderState"] == "IN_PROGRESS":
            stages = release["deliveryPipelineSnapshot"]["serialPipeline"]["stages"]
            renders = {stage["targetId"]: self._render(release, stage) for stage in stages}
            has_failed = any("failureMessage" in render for render in renders.values())
            release |= {"targetRenders": renders, "renderState": "FAILED" if has_failed else "SUCCEEDED"}
            self.failing_renders = max(0, self.failing_renders - 1)
        return release

    def projects_locations_deliverypipelines_releases_abandon(self, call: Call) -> Resource:
        """Refuse new rollouts of a release. A rollout that already exists goes on."""
        get_or_404(self.releases, call.parameters["name"])["abandoned"] = True
        return {}

    def projects_locations_deliverypipelines_releases_rollouts_create(self, call: Call) -> Resource:
        """Create a rollout of a rendered release. It waits for approval if its target requires that."""
        release = get_or_404(self.releases, call.parameters["parent"])
        if release.get("abandoned") or (release["name"], call.body["targetId"]) not in self._rendered_jobs:
            raise failed_precondition("The release is abandoned, or not rendered for this target.")
        needs_approval = self._get_target(release["name"], call.body["targetId"]).get("requireApproval")
        rollout = self._create(call, self.rollouts, "rollout")
        rollout["state"] = _PENDING_APPROVAL if needs_approval else "IN_PROGRESS"
        rollout["approvalState"] = "NEEDS_APPROVAL" if needs_approval else "DOES_NOT_NEED_APPROVAL"
        return self._operations.begin(rollout["name"])

    def projects_locations_deliverypipelines_releases_rollouts_get(self, call: Call) -> Resource:
        """Return a rollout, after deploying its job if that is still in progress."""
        name = call.parameters["name"]
        rollout = get_or_404(self.rollouts, name)
        if rollout["state"] == "IN_PROGRESS":
            release_name = name.partition("/rollouts/")[0]
            job_id, job = self._rendered_jobs[release_name, rollout["targetId"]]
            try:
                location = self._get_target(name, rollout["targetId"])["run"]["location"]
                self._cloud_run.put_job(f"{location}/jobs/{job_id}", job)
                rollout["state"] = "SUCCEEDED"
            except ApiError as error:
                rollout |= {"state": "FAILED", "failureReason": str(error)}
        return rollout

    def projects_locations_deliverypipelines_releases_rollouts_list(self, call: Call) -> Resource:
        """Return a page of the rollouts in one state. The release ``-`` stands for all releases."""
        state_match = re.fullmatch(r'state="(\w+)"', call.parameters.get("filter", ""))
        if not state_match:
            raise ViolationError("The lab lists rollouts only by their state.")
        get_or_404(self.pipelines, call.parameters["parent"].partition("/releases/")[0])
        rollouts = list_children(self.rollouts, call.parameters["parent"].removesuffix("/-"))
        matching = [rollout for rollout in rollouts if rollout["state"] == state_match[1]]
        return paginate(call, "rollouts", matching)

    def projects_locations_deliverypipelines_releases_rollouts_approve(self, call: Call) -> Resource:
        """Approve or reject a rollout, as the request's ``approved`` says."""
        self.decide(get_or_404(self.rollouts, call.parameters["name"]), call.body["approved"])
        return {}

    def pending_rollouts(self, pipeline_id: str) -> list[Resource]:
        """Return the rollouts that wait for approval in the delivery pipeline with this short name."""
        return [
            rollout
            for name, rollout in self.rollouts.items()
            if name.split("/")[5] == pipeline_id and rollout["state"] == _PENDING_APPROVAL
        ]

    def decide(self, rollout: Resource, approved: bool) -> None:
        """Approve or reject a rollout, which must be waiting for that."""
        if rollout["state"] != _PENDING_APPROVAL:
            raise failed_precondition("The rollout is not waiting for approval.")
        rollout["state"] = "IN_PROGRESS" if approved else "APPROVAL_REJECTED"
        rollout["approvalState"] = "APPROVED" if approved else "REJECTED"
