"""Runs steps in CodePipeline and CodeBuild, with the resources and names that the Infralib agent uses."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import PROPAGATION_SECONDS
from saltext_estate.infralib.clouds.aws.identity import cicd_role, cicd_user, policies
from saltext_estate.infralib.clouds.aws.identity.iam import Iam
from saltext_estate.infralib.clouds.aws.names import AGENT_COMMANDS, SOURCE_ZIP, ResourceNames
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.pipelines import Build, IdentityOptions, LogCallback, Phase
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from . import declarations, git_logins
from .codebuild import BuildProjects
from .codepipeline import Pipeline, list_declarations
from .declarations import APPROVE_STAGE, step_layout
from .executions import Execution, require_enabled_transitions
from .logs import BuildLogReader, LogGroup
from .removal import Remover

log = logging.getLogger(__name__)

_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)
_ACCESS_DENIED = ("AccessDeniedException", "AccessDenied")


class AwsPipelines:
    """The ``Pipelines`` of one prefix on AWS. A step has one project, and pipelines to apply and destroy."""

    def __init__(self, cloud: Cloud, api: Api, names: ResourceNames) -> None:
        self._cloud = cloud
        self._api = api
        self._names = names
        self._iam = Iam(api, names)
        self._projects = BuildProjects(api, names)
        self._login_store = git_logins.GitLoginStore(api, names.prefix)
        # A pipeline starts by itself when it is created. This holds the build that it plans, by pipeline.
        self._started_on_creation: dict[str, Build] = {}

    def exist(self) -> bool:
        """Return whether any step of this prefix has a pipeline. The agent's own two do not count."""
        names = self._names
        agent_pipelines = [names.agent_job(command) for command in AGENT_COMMANDS]
        try:
            return any(
                pipeline["name"] not in agent_pipelines and declarations.belongs_to_prefix(names, pipeline)
                for pipeline in list_declarations(self._api, f"{names.prefix}-")
            )
        except ApiError as error:
            if error.code not in _ACCESS_DENIED:
                raise
            raise EstateError(
                f"These credentials may not see whether the prefix {names.prefix} has pipelines, which "
                f"decides where its steps run. Set pillar infralib:pipeline_type to local or cloud. {error}"
            ) from error

    def ensure_shared_resources(self, recorder: Recorder) -> None:
        """Create or repair the log group, the roles, and the source archive."""
        names = self._names
        LogGroup(self._api, names.log_group).ensure(recorder)
        self._iam.ensure_role(
            names.iam_name("build"),
            "codebuild.amazonaws.com",
            policies.build_role_statements(names),
            recorder,
            is_admin=True,
        )
        self._iam.ensure_role(
            names.iam_name("pipeline"),
            "codepipeline.amazonaws.com",
            policies.pipeline_role_statements(names),
            recorder,
        )
        if not self._cloud.get(SOURCE_ZIP):  # a pipeline needs a source, though the builds ignore it
            store = partial(self._cloud.put, SOURCE_ZIP, _EMPTY_ZIP)
            CloudResource(recorder, "file", SOURCE_ZIP, SOURCE_ZIP).create(store, new="stored")

    def ensure_step(self, build: Build, recorder: Recorder) -> None:
        """Create or update a step's git logins, its CodeBuild project and both of its pipelines."""
        names = self._names
        login_variables = git_logins.reference_variables(build.logins)
        layouts = [step_layout(build.name, destroy) for destroy in (True, False)]
        current = {layout: Pipeline(self._api, layout.name).find() for layout in layouts}
        # An action's variables have room for about one login. If they do not fit, they go on the project.
        for action_logins in (login_variables, []):
            desired = {
                layout: declarations.merge_into_current(
                    names, current[layout], declarations.step_pipeline(names, build, layout, action_logins)
                )
                for layout in layouts
            }
            if all(
                desired[layout] == current[layout] or declarations.variables_fit(desired[layout])
                for layout in layouts
            ):
                break
        project_logins = [] if action_logins else login_variables
        if project_logins:
            log.debug("The git logins of %s go on its project, since its actions have no room", build.name)
        for login in build.logins:
            self._login_store.ensure(login, recorder)
        self._projects.ensure_step_project(build, project_logins, recorder)
        for layout in layouts:
            has_started = Pipeline(self._api, layout.name).ensure(
                current[layout],
                desired[layout],
                recorder,
                may_start=not (layout.is_destroy or build.destroy),
                disabled_stages=layout.stages if layout.is_destroy else (),
            )
            if has_started:
                self._started_on_creation[layout.name] = build

    def _execution(self, step: str, destroy: bool, execution_id: str) -> Execution:
        layout = step_layout(step, destroy)
        return Execution(Pipeline(self._api, layout.name), layout, execution_id)

    def _start_execution(self, build: Build) -> str:
        """Return the id of a new execution, or of the one that creating the pipeline has just started."""
        layout = step_layout(build.name, build.destroy)
        pipeline = Pipeline(self._api, layout.name)
        if self._started_on_creation.pop(layout.name, None) == build:
            execution_ids = pipeline.wait_for_first_executions()
            if len(execution_ids) == 1:
                log.debug("Using execution %s, which creating %s has started", execution_ids[0], layout.name)
                return execution_ids[0]
        opposite_layout = step_layout(build.name, not build.destroy)
        Pipeline(self._api, opposite_layout.name).drain()
        stage_states = pipeline.drain()
        require_enabled_transitions(layout, stage_states, layout.plan_stage, APPROVE_STAGE)
        return pipeline.start()

    def plan(self, build: Build, on_log_line: LogCallback, has_plan_summary: Callable[[], bool]) -> str:
        """Run a step's pipeline up to its approval, and return the execution's id. New roles are awaited."""

        def attempt() -> str:
            execution = self._execution(build.name, build.destroy, self._start_execution(build))
            log_reader = BuildLogReader(self._api, self._names.log_group, on_log_line)
            execution.wait_for_plan(log_reader, has_plan_summary)
            return execution.id

        return retry_until(Deadline(PROPAGATION_SECONDS), attempt, longest_pause=15)

    def get_phase(self, build: Build, execution_id: str) -> Phase:
        """Return how far an execution has come."""
        return self._execution(build.name, build.destroy, execution_id).get_phase()

    def apply(self, build: Build, execution_id: str, on_log_line: LogCallback) -> None:
        """Approve an execution if it still waits, and wait for its apply."""
        log_reader = BuildLogReader(self._api, self._names.log_group, on_log_line)
        self._execution(build.name, build.destroy, execution_id).apply(log_reader)

    def abandon(self, step: str, execution_id: str) -> None:
        """Stop an execution that waits, in whichever of the step's two pipelines it is."""
        if not self._execution(step, False, execution_id).abandon():
            self._execution(step, True, execution_id).abandon()

    def ensure_agent_jobs(self, version: str, recorder: Recorder) -> None:
        """Create or update the agent's two projects and pipelines, and start ``run`` if they changed."""
        names = self._names
        earlier_change_count = len(recorder.changes)
        has_started = False
        for command in AGENT_COMMANDS:
            pipeline = Pipeline(self._api, names.agent_job(command))
            current = pipeline.find()
            desired = declarations.merge_into_current(
                names, current, declarations.agent_pipeline(names, command)
            )
            self._projects.ensure_agent_project(command, version, recorder)
            has_started |= pipeline.ensure(current, desired, recorder, may_start=command == "run")
        if len(recorder.changes) > earlier_change_count:
            run_pipeline = Pipeline(self._api, names.agent_job("run"))
            execution = CloudResource(
                recorder, "execution", run_pipeline.name, f"execution of {run_pipeline.name}"
            )
            execution.create(None if has_started else run_pipeline.start, new="started")

    def find_agent_schedule(self) -> str | None:
        """Return the name of the agent's EventBridge schedule, if it is enabled and may be read."""
        name = self._names.agent_job("update")
        # The answer only leads to a warning, which is no reason to require a permission.
        ignored_codes = ("ResourceNotFoundException", *_ACCESS_DENIED)
        schedule = self._api.call_ignoring(ignored_codes, "scheduler", "get_schedule", name, Name=name)
        return name if schedule and schedule.get("State") != "DISABLED" else None

    def ensure_log_encryption(self, key: str, recorder: Recorder) -> None:
        """Give the log group a KMS key, unless it has one."""
        LogGroup(self._api, self._names.log_group).ensure_encryption(key, recorder)

    def get_console_url(self, step: str) -> str:
        """Return the address of a step's pipeline."""
        region = self._names.region
        path = f"codesuite/codepipeline/pipelines/{step_layout(step, destroy=False).name}/view"
        return f"https://{region}.console.aws.amazon.com/{path}?region={region}"

    def ensure_service_account(self, options: IdentityOptions, recorder: Recorder) -> str:
        """Create or repair the CI/CD user with its key, or the CI/CD role."""
        if options.trust_role:
            return cicd_role.ensure(self._cloud, self._iam, self._names, options, recorder)
        return cicd_user.ensure(self._cloud, self._iam, self._names, options.rotate_credentials, recorder)

    def remove_resources(self, with_service_account: bool, recorder: Recorder) -> list[str]:
        """Delete all of this prefix's resources except the bucket, and return the errors."""
        return Remover(self._api, self._names, recorder).remove_all_but_bucket(with_service_account)

    def remove_bucket(self, recorder: Recorder) -> list[str]:
        """Delete the bucket and its config's passwords, and return the errors."""
        return Remover(self._api, self._names, recorder).remove_bucket()
