"""A Cloud Deploy release and its plan and apply rollouts. A rollout deploys a job, but never starts it."""

from __future__ import annotations

import logging
import uuid

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.google.client.api import BAD_REQUEST, CONFLICT, NOT_FOUND
from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource, short_name
from saltext_estate.infralib.clouds.polling import poll_for, still_running_error

from .cloud_deploy import PIPELINES, pipeline_path, target_id
from .job_templates import Stage

log = logging.getLogger(__name__)

_RELEASES = f"{PIPELINES}.releases"
_ROLLOUTS = f"{_RELEASES}.rollouts"
_PENDING_APPROVAL = "PENDING_APPROVAL"
FAILED_STATES = ("FAILED", "APPROVAL_REJECTED", "CANCELLING", "CANCELLED", "HALTED")


class Release:
    """
    One release of a step: the one with ``release_id``, or else a new one.

    A failed render or plan rollout is a TransientError. It has changed nothing, and a service account whose
    roles have not propagated yet would cause it.
    """

    def __init__(self, project: Project, step: str, release_id: str | None = None) -> None:
        self.id = release_id or f"{step[:26]}-{uuid.uuid4()}"
        self._project = project
        self._api = project.api
        self._step = step
        self._path = f"{pipeline_path(project, step)}/releases/{self.id}"

    def is_active(self) -> bool:
        """Return whether the release exists and has not been abandoned."""
        release = self._project.find(_RELEASES, self._path)
        return release is not None and not release.get("abandoned")

    def create(self, bundle_fields: Resource) -> None:
        """Create the release from an uploaded Skaffold bundle, and wait until it is rendered."""
        project = self._project
        releases = self._api.collection(_RELEASES)
        body = bundle_fields | {"labels": LABELS}
        request = releases.create(parent=pipeline_path(project, self._step), releaseId=self.id, body=body)
        project.run_operation(request, self.id, CONFLICT)
        for _ in poll_for(project.timeout):
            release = self._api.call(releases.get(name=self._path), self.id)
            if release.get("renderState") == "SUCCEEDED":
                return
            if release.get("renderState") == "FAILED":
                renders = release.get("targetRenders", {}).values()
                messages = {render.get("failureMessage", "") for render in renders}
                reason = " ".join(sorted(messages)).strip() or "no reason was given."
                raise TransientError(f"Cloud Deploy could not render the release {self.id}: {reason}")
        raise still_running_error(f"The rendering of {self.id}", project.timeout)

    def _rollout_path(self, stage: Stage) -> str:
        return f"{self._path}/rollouts/{self._step}-rollout-{stage}"

    def find_rollout(self, stage: Stage) -> Resource | None:
        """Return the rollout to a stage's target, or None."""
        return self._project.find(_ROLLOUTS, self._rollout_path(stage))

    def create_rollout(self, stage: Stage) -> None:
        """Create the rollout to a stage's target, unless it exists. The apply rollout needs approval."""
        rollout_id = short_name(self._rollout_path(stage))
        body = {"targetId": target_id(self._project, stage)}
        request = self._api.collection(_ROLLOUTS).create(parent=self._path, rolloutId=rollout_id, body=body)
        self._project.run_operation(request, rollout_id, CONFLICT)

    def wait_for_rollout(self, stage: Stage) -> None:
        """Wait until a stage's rollout has deployed its job, and raise if it does not."""
        title = f"The rollout of {self.id} to {target_id(self._project, stage)}"
        for _ in poll_for(self._project.timeout):
            rollout = self.find_rollout(stage) or {"state": "CANCELLED"}
            state = rollout.get("state")
            if state == "SUCCEEDED":
                return
            if state in FAILED_STATES:
                reason = rollout.get("failureReason", "")
                message = f"{title} is {state}, so its job was not run. {reason}".strip()
                if state == "FAILED" and stage == "plan":
                    raise TransientError(message)
                raise EstateError(message)
            if state == _PENDING_APPROVAL and stage == "plan":
                raise EstateError(f"{title} asks for approval. Run infralib.bootstrap to repair the target.")
        raise still_running_error(title, self._project.timeout)

    def set_approval(self, approved: bool) -> None:
        """Approve or reject the apply rollout, unless somebody else has decided first."""
        _set_approval(self._project, self._rollout_path("apply"), approved)

    def abandon(self) -> None:
        """Abandon the release. A waiting rollout is rejected first, since it could still be approved."""
        if (self.find_rollout("apply") or {}).get("state") == _PENDING_APPROVAL:
            self.set_approval(False)
        request = self._api.collection(_RELEASES).abandon(name=self._path, body={})
        try:
            self._api.call_ignoring(request, self.id)
        except ApiError:
            if self.is_active():
                raise
            log.debug("The release %s had already been abandoned", self.id)


def _set_approval(project: Project, rollout_path: str, approved: bool) -> None:
    request = project.api.collection(_ROLLOUTS).approve(name=rollout_path, body={"approved": approved})
    try:
        project.api.call(request, short_name(rollout_path))
    except ApiError as error:
        if error.code not in (BAD_REQUEST, NOT_FOUND, CONFLICT):
            raise
        if (project.find(_ROLLOUTS, rollout_path) or {}).get("state") == _PENDING_APPROVAL:
            raise
        log.debug("Somebody else has already decided on the rollout %s", rollout_path)


def abandon_waiting(project: Project, step: str) -> None:
    """Reject a step's waiting rollouts and abandon their releases, also those of the agent or a person."""
    all_releases = f"{pipeline_path(project, step)}/releases/-"
    state_filter = f'state="{_PENDING_APPROVAL}"'
    for rollout in project.list_all(_ROLLOUTS, "rollouts", parent=all_releases, filter=state_filter):
        log.debug("Rejecting the earlier rollout %s, which still waits for approval", rollout["name"])
        _set_approval(project, rollout["name"], False)
        release_id = rollout["name"].split("/")[-3]
        Release(project, step, release_id).abandon()
