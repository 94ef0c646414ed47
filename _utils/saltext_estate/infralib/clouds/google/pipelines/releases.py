"""A release and its two rollouts. A rollout only deploys a job, and never starts it."""

from __future__ import annotations

import uuid

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.google.client.api import INVALID, MISSING, TAKEN
from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource, Unready, last

from . import cloud_deploy
from .job_templates import Stage

_RELEASES = f"{cloud_deploy.PIPELINES}.releases"
_ROLLOUTS = f"{_RELEASES}.rollouts"
WAITING = "PENDING_APPROVAL"
DEAD = ("FAILED", "APPROVAL_REJECTED", "CANCELLING", "CANCELLED", "HALTED")


class Release:
    def __init__(self, project: Project, step: str, release: str | None = None) -> None:
        self._project, self._api, self._step = project, project.api, step
        self.id = release or f"{step[:26]}-{uuid.uuid4()}"
        self._name = f"{cloud_deploy.pipeline(project, step)}/releases/{self.id}"

    def is_live(self) -> bool:
        found = self._project.get(_RELEASES, self._name)
        return found is not None and not found.get("abandoned")

    def render(self, bundle: Resource) -> None:
        project, releases = self._project, self._api.resource(_RELEASES)
        parent, body = cloud_deploy.pipeline(project, self._step), bundle | {"labels": LABELS}
        project.operate(releases.create(parent=parent, releaseId=self.id, body=body), self.id, TAKEN)
        for _ in polling.polls(project.timeout):
            found = self._api.call(releases.get(name=self._name), self.id)
            if found.get("renderState") == "SUCCEEDED":
                return
            if found.get("renderState") == "FAILED":
                reasons = {one.get("failureMessage", "") for one in found.get("targetRenders", {}).values()}
                said = " ".join(sorted(reasons)).strip() or "no reason was given."
                raise Unready(f"Cloud Deploy could not render the release {self.id}: {said}")
        raise polling.overdue(f"The rendering of {self.id}", project.timeout)

    def _rollout_name(self, stage: Stage) -> str:
        return f"{self._name}/rollouts/{self._step}-rollout-{stage}"

    def rollout(self, stage: Stage) -> Resource | None:
        return self._project.get(_ROLLOUTS, self._rollout_name(stage))

    def roll_out(self, stage: Stage) -> None:
        name, body = last(self._rollout_name(stage)), {"targetId": cloud_deploy.target(self._project, stage)}
        request = self._api.resource(_ROLLOUTS).create(parent=self._name, rolloutId=name, body=body)
        self._project.operate(request, name, TAKEN)

    def wait(self, stage: Stage) -> None:
        """Until the job is deployed."""
        what = f"The rollout of {self.id} to {cloud_deploy.target(self._project, stage)}"
        for _ in polling.polls(self._project.timeout):
            found = self.rollout(stage) or {"state": "CANCELLED"}
            if (state := found.get("state")) == "SUCCEEDED":
                return
            if state in DEAD:
                kind = Unready if state == "FAILED" else EstateError
                raise kind(
                    f"{what} is {state}, so its job was not run. {found.get('failureReason', '')}".strip()
                )
            if state == WAITING and stage == "plan":
                raise EstateError(f"{what} asks for approval. Run infralib.bootstrap to repair the target.")
        raise polling.overdue(what, self._project.timeout)

    def decide(self, approved: bool) -> None:
        _decide(self._project, self._rollout_name("apply"), approved)

    def abandon(self) -> None:
        """Abandoning alone would leave a rollout that waits open to approval."""
        if (self.rollout("apply") or {}).get("state") == WAITING:
            self.decide(False)
        try:
            self._api.find(self._api.resource(_RELEASES).abandon(name=self._name, body={}), self.id)
        except Refused:
            if self.is_live():
                raise


def _decide(project: Project, rollout: str, approved: bool) -> None:
    """Somebody else may have been first."""
    request = project.api.resource(_ROLLOUTS).approve(name=rollout, body={"approved": approved})
    try:
        project.api.call(request, last(rollout))
    except Refused as err:
        if err.code not in (INVALID, MISSING, TAKEN):
            raise
        if (project.get(_ROLLOUTS, rollout) or {}).get("state") == WAITING:
            raise


def abandon_waiting(project: Project, step: str) -> None:
    """Also what the agent or a person has rolled out."""
    parent = f"{cloud_deploy.pipeline(project, step)}/releases/-"
    for one in project.listing(_ROLLOUTS, "rollouts", parent=parent, filter=f'state="{WAITING}"'):
        _decide(project, one["name"], False)
        Release(project, step, one["name"].split("/")[-3]).abandon()
