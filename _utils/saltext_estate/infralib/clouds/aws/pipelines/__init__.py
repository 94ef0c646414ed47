"""Runs steps in CodePipeline and CodeBuild, laid out as the agent does it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import SETTLING
from saltext_estate.infralib.clouds.aws.identity import cicd_user, policies
from saltext_estate.infralib.clouds.aws.identity.iam import Iam
from saltext_estate.infralib.clouds.aws.names import AGENT_COMMANDS, SOURCE, Names
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.pipelines import Build, LogCallback, Phase

from . import declarations, git_logins, removal
from .codebuild import Projects
from .codepipeline import Pipeline
from .declarations import APPROVE, route
from .executions import Execution, TooEarly, check_open
from .logs import Group, Tail

_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)
_DENIED = ("AccessDeniedException", "AccessDenied")


class CodePipelines:
    def __init__(self, cloud: Cloud, api: Api, names: Names) -> None:
        self._cloud, self._api, self._names = cloud, api, names
        self._iam, self._projects = Iam(api, names), Projects(api, names)
        self._logins = git_logins.Logins(api, names.prefix)
        self._started: dict[str, Build] = {}  # by pipeline, what creating it has begun to plan

    def exist(self) -> bool:
        names = self._names
        agents = [names.agent(command) for command in AGENT_COMMANDS]
        try:
            found = removal.pipelines(self._api, f"{names.prefix}-")
            return any(one["name"] not in agents and declarations.is_ours(names, one) for one in found)
        except Refused as err:
            if err.code not in _DENIED:
                raise
            raise EstateError(
                f"These credentials may not see whether the prefix {names.prefix} has pipelines, which "
                f"decides where its steps run. Set pillar infralib:pipeline_type to local or cloud. {err}"
            ) from None

    def ensure_shared_resources(self, edits: Edits) -> None:
        names, iam = self._names, self._iam
        Group(self._api, names.log).converge(edits)
        iam.ensure_role(
            names.identity("build"), "codebuild.amazonaws.com", policies.build(names), edits, is_admin=True
        )
        iam.ensure_role(
            names.identity("pipeline"), "codepipeline.amazonaws.com", policies.pipeline(names), edits
        )
        iam.ensure_linked_role(edits)
        if not self._cloud.get(SOURCE):  # a pipeline needs a source, though the builds ignore it
            edits.do(SOURCE, None, "stored", partial(self._cloud.put, SOURCE, _EMPTY_ZIP))

    def ensure_step(self, build: Build, edits: Edits) -> None:
        names, references = self._names, git_logins.references(build.logins)
        found = {
            way: Pipeline(self._api, way.name).find()
            for way in map(partial(route, build.name), (True, False))
        }
        # An action has room for about one login. More go on the project.
        for on_actions in (references, []):
            wanted = {
                way: declarations.revised(names, old, declarations.step(names, build, way, on_actions))
                for way, old in found.items()
            }
            if all(new == found[way] or declarations.fits(new) for way, new in wanted.items()):
                break
        for login in build.logins:
            self._logins.ensure(login, edits)
        self._projects.ensure_step(build, [] if on_actions else references, edits)
        for way, old in found.items():
            may_run = not (way.is_destroy or build.destroy)
            closed = way.stages if way.is_destroy else ()
            if Pipeline(self._api, way.name).ensure(old, wanted[way], edits, may_run, closed):
                self._started[way.name] = build

    def _execution(self, step: str, destroy: bool, identity: str) -> Execution:
        way = route(step, destroy)
        return Execution(Pipeline(self._api, way.name), way, identity)

    def _start(self, build: Build) -> str:
        way = route(build.name, build.destroy)
        pipeline = Pipeline(self._api, way.name)
        if self._started.pop(way.name, None) == build and len(first := pipeline.first_executions()) == 1:
            return first[0]
        Pipeline(self._api, route(build.name, not build.destroy).name).clear()
        check_open(way, pipeline.clear(), way.plan, APPROVE)
        return pipeline.start()

    def plan(self, build: Build, follow: LogCallback, is_whole: Callable[[], bool]) -> str:
        def attempt() -> str:
            execution = self._execution(build.name, build.destroy, self._start(build))
            execution.await_plan(Tail(self._api, self._names.log, follow), is_whole)
            return execution.id

        return retry(attempt, TooEarly, Deadline(SETTLING), longest_pause=15)

    def get_phase(self, build: Build, execution: str) -> Phase:
        return self._execution(build.name, build.destroy, execution).phase()

    def apply(self, build: Build, execution: str, follow: LogCallback) -> None:
        self._execution(build.name, build.destroy, execution).apply(Tail(self._api, self._names.log, follow))

    def abandon(self, name: str, execution: str) -> None:
        if not self._execution(name, False, execution).abandon():
            self._execution(name, True, execution).abandon()

    def ensure_agent_jobs(self, version: str, edits: Edits) -> None:
        names, own, has_started = self._names, Edits(edits.test, warnings=edits.warnings), False
        try:
            for command in AGENT_COMMANDS:
                pipeline = Pipeline(self._api, names.agent(command))
                wanted = declarations.revised(
                    names, found := pipeline.find(), declarations.agent(names, command)
                )
                self._projects.ensure_agent(command, version, own)
                has_started |= pipeline.ensure(found, wanted, own, may_run=command == "run")
        finally:
            edits.changes |= own.changes
        if own.changes:
            run = Pipeline(self._api, names.agent("run"))
            edits.do(f"execution of {run.name}", None, "started", None if has_started else run.start)

    def find_agent_schedule(self) -> str | None:
        name = self._names.agent("update")
        unseen = ("ResourceNotFoundException", *_DENIED)  # a warning is not worth a permission
        found = self._api.find(unseen, "scheduler", "get_schedule", name, Name=name)
        return name if found and found.get("State") != "DISABLED" else None

    def ensure_service_account(self, edits: Edits) -> str:
        return cicd_user.ensure(self._cloud, self._iam, self._names, edits)

    def remove_resources(self, service_account: bool, edits: Edits) -> list[str]:
        return removal.Removal(self._api, self._names, edits).all_but_bucket(service_account)

    def remove_bucket(self, edits: Edits) -> list[str]:
        return removal.Removal(self._api, self._names, edits).bucket()
