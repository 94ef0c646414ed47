"""Prepares the steps for one pass of a command: chooses their releases, and renders each into a job."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib import layout, secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import secret_inputs
from saltext_estate.infralib.backend.step_outputs import OutputStore
from saltext_estate.infralib.config import checks, templates, versions
from saltext_estate.infralib.config.module_index import StepModule
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.config.templates import StepTemplate
from saltext_estate.infralib.executors.base import Chart, JobSecrets, StepJob
from saltext_estate.infralib.render import argocd, oci_proxy, terraform
from saltext_estate.infralib.render.step_files import (
    Releases,
    StepRenderer,
    add_default_inputs,
    read_module_values,
)
from saltext_estate.infralib.render.tag_lookup import ModuleValues, TagLookup
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.catalog import Catalog, ModuleRelease
from saltext_estate.infralib.sources.git_repository import GitRepository
from saltext_estate.infralib.sources.repositories import Repository
from saltext_estate.infralib.templating import tags

from . import builds
from .scheduler import Dependencies

_DEFAULT_CLUSTER_TAGS = {
    "aws": "{{ .toutput.eks.cluster_name }}",
    "google": "{{ .toutput.gke.cluster_name }}",
}
# A module's version in a generated file: the ref of a Terraform source, or an Application's revision.
_RENDERED_VERSION = re.compile(rb'(?m)\?(ref|tag|digest)=[^"\n]*(?="$)|(?<=^    targetRevision: ).*')


class PreparedStep(NamedTuple):
    """A step whose module releases are chosen and whose defaults are added. Its tags are not resolved yet."""

    template: StepTemplate
    releases: Releases

    @property
    def step(self) -> Step:
        """The step's part of the config."""
        return self.template.step

    @property
    def versions(self) -> dict[str, str]:
        """The version of each module, by module name."""
        return {name: release.version for name, release in self.releases.items()}


def _digest(value: object) -> str:
    return hashing.sha256_hex(json.dumps(value, sort_keys=True, default=repr))


@dataclass
class ReleasePass:
    """Pass number ``index`` over an account's steps. The catalog says which releases that pass has."""

    account: Account
    catalog: Catalog
    output_store: OutputStore
    index: int

    def get_releases(self, step: Step) -> dict[str, ModuleRelease]:
        """Return the release of each of a step's modules in this pass, by module name."""
        return {module.name: self._get_release(step, module) for module in step.modules}

    def _get_release(self, step: Step, module: Module) -> ModuleRelease:
        """Return a module's release. An external module's version may be a tag that follows another's."""
        release = self.catalog.get_module_release(step, module, self.index)
        if not module.is_external or "{{" not in release.version:
            return release
        template = templates.build_template(self.account.definition.config, step, {})
        renderer = self._make_renderer(PreparedStep(template, {}))
        return ModuleRelease(None, renderer.render_text("version", release.version, module))

    def prepare_step(self, step: Step, pinned_versions: Mapping[str, str] | None = None) -> PreparedStep:
        """Choose a step's releases, add its defaults and check it. ``pinned_versions`` replace the pass's."""
        account = self.account
        definition = account.definition
        releases = {
            name: release._replace(version=(pinned_versions or {}).get(name, release.version))
            for name, release in self.get_releases(step).items()
        }
        in_cloud = account.runs_in_cloud
        if in_cloud:
            step = builds.add_default_network(step, account.cloud.name)
        if (
            step.is_apps
            and not step.kubernetes_cluster_name
            and (in_cloud or not account.settings.kubeconfig)
        ):
            step = step.model_copy(
                update={"kubernetes_cluster_name": _DEFAULT_CLUSTER_TAGS[account.cloud.name]}
            )
        for name, release in releases.items():
            if (step.is_apps or in_cloud) and release.repository and release.repository.source.is_local:
                raise InputError(
                    f"step {step.name}, module {name}: only this minion can read the folder {release.url}."
                )
        template = templates.build_template(definition.config, step, definition.files)
        template = add_default_inputs(template, releases, account.cloud.name)
        diagnostics = Diagnostics()
        checks.check_template(template, definition.module_index, diagnostics)
        diagnostics.raise_errors()
        return PreparedStep(template, releases)

    def _list_references(self, prepared: PreparedStep) -> list[tags.Reference]:
        account = self.account
        texts = [text for _, _, text in prepared.template.iter_texts()]
        texts += [
            oci_proxy.find_registry_tag(
                account.definition, account.cloud.name, prepared.step, release.url or ""
            )
            for release in prepared.releases.values()
        ]
        return [reference for text in texts for tag in tags.find_tags(text) for reference in tag.alternatives]

    def find_steps_read_by(self, prepared: PreparedStep) -> set[str]:
        """Return the other steps whose outputs this step's tags name."""
        step_names = set()
        for reference in self._list_references(prepared):
            if reference.is_output:
                with suppress(ValueError):  # an alternative that may never be tried
                    target = self.account.definition.module_index.find_module(reference, prepared.step)
                    if target:
                        step_names.add(target.step.name)
        return step_names - {prepared.step.name}

    def get_dependencies(self, prepared: PreparedStep) -> Dependencies:
        """Return what a step must wait for."""
        # Any earlier step may write a custom parameter, or create something that an application needs.
        reads_parameter = any(
            reference.kind == "output-custom" for reference in self._list_references(prepared)
        )
        needs_all_earlier = (
            prepared.step.is_apps or reads_parameter or not self.account.settings.allow_parallel
        )
        return Dependencies(self.find_steps_read_by(prepared), needs_all_earlier)

    def _make_renderer(
        self, prepared: PreparedStep, is_preview: bool = False, omit_versions: bool = False
    ) -> StepRenderer:
        def get_version(target: StepModule) -> str:
            return "" if omit_versions else self.catalog.get_module_release(*target, self.index).version

        def may_have_output(target: StepModule, key: str) -> bool:
            release = prepared.releases.get(target.module.name)
            if not (release and release.repository):  # an external module's files are not read
                return True
            return key in terraform.read_declared_outputs(target.module, release)

        def read_values(module: Module) -> ModuleValues:
            if module.name not in values_by_module:
                values_by_module[module.name] = read_module_values(*prepared, account.cloud.name, module)
            return values_by_module[module.name]

        account = self.account
        values_by_module: dict[str, ModuleValues] = {}
        lookup = TagLookup(
            account.definition,
            account.cloud,
            self.output_store,
            prepared.step,
            get_version,
            may_have_output,
            read_values,
            is_preview,
        )
        return StepRenderer(
            prepared.template, prepared.releases, lookup, partial(self._read_provider_file, prepared.releases)
        )

    def _read_provider_file(self, releases: Releases, name: str) -> str | None:
        """Read a provider file from the last source that has it, at the highest version the step uses."""
        for repository in reversed(self.catalog.repositories):
            used_versions = [
                versions.parse(release.version)
                for release in releases.values()
                if release.repository is repository
            ]
            pass_release = self.catalog.get_source_release(repository, self.index)
            ref = str(max(filter(None, used_versions), default=pass_release))
            text = repository.read_text(ref, f"providers/{name}.tf")
            if text is not None:
                return text
        return None

    def render_preview(self, prepared: PreparedStep) -> tuple[dict[str, bytes], set[str]]:
        """Return a step's files with secrets masked, and the tags that have no value yet."""
        renderer = self._make_renderer(prepared, is_preview=True)
        return renderer.render_files(), renderer.lookup.unresolved_tags

    def mask_files(self, prepared: PreparedStep, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """Mask in a preview's files the secrets that are written out in the config or in pillar."""
        literal_secrets = secret_values.expand_secrets(
            secret_values.find_literal_secrets(prepared.template, files)
        )
        mask = self.account.redactor.with_secrets(*literal_secrets).mask_known_secrets
        return {
            path: mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            for path, data in files.items()
        }

    def render_masked(self, prepared: PreparedStep) -> dict[str, bytes]:
        """Return a step's files without any secret."""
        return self.mask_files(prepared, self.render_preview(prepared)[0])

    def build_job(self, prepared: PreparedStep, dry_run: bool, destroy: bool = False) -> StepJob:
        """Render a step for an executor. The secrets that this reads are added to the account's redactor."""
        account = self.account
        step = prepared.step
        renderer = self._make_renderer(prepared)
        try:
            files = renderer.render_files()
            cluster_template = (step.kubernetes_cluster_name or "") if step.is_apps else ""
            cluster = renderer.render_text("kubernetes_cluster_name", cluster_template)
            namespace = renderer.render_text("argocd_namespace", step.argocd_namespace)
            build = (
                builds.make_build(account, renderer, cluster, namespace, destroy)
                if account.runs_in_cloud
                else None
            )
        finally:  # an error may quote the secrets that were read before it
            account.redactor.add(*secret_values.expand_secrets(renderer.lookup.secret_texts))
        account.warnings += renderer.warnings
        charts = {}
        if step.is_apps:
            files |= self._render_repository_secrets(prepared)
            charts = {
                module.name: _make_chart(module, step, prepared.releases[module.name])
                for module in step.modules
            }
        return StepJob(
            prefixed_step=renderer.prefixed_step,
            is_apps=step.is_apps,
            files=files,
            dry_run=dry_run,
            destroy=destroy,
            secrets=self._collect_secrets(renderer.lookup, files),
            git_variables=self._build_git_variables(prepared),
            registry_logins=account.list_registry_logins(),
            cluster=cluster or None,
            namespace=namespace,
            charts=charts,
            build=build,
        )

    def _collect_secrets(self, lookup: TagLookup, file_paths: Collection[str]) -> JobSecrets:
        """Return the job's secrets, with those of the last apply, which the state and errors may quote."""
        account = self.account
        last_applied = secret_inputs.read_record(account.cloud, lookup.step.name)
        earlier_secrets = (
            last_applied.read_values(account.cloud, self.output_store) if last_applied else set()
        )
        account.redactor.add(*secret_values.expand_secrets(earlier_secrets))
        in_state = last_applied is None or not last_applied.files.isdisjoint(file_paths)
        texts = frozenset(lookup.secret_texts | earlier_secrets)
        return JobSecrets(frozenset(lookup.secret_origins), texts, in_state, account.redactor)

    def _render_repository_secrets(self, prepared: PreparedStep) -> dict[str, bytes]:
        """Return the manifest that lets Argo CD read each private or OCI source of the step."""
        files = {}
        for release in prepared.releases.values():
            assert release.repository
            source = release.repository.source
            login = self.account.get_source_login(source)
            if login or source.is_oci:
                name, text = argocd.render_repository_secret(source.url, login)
                files[name + layout.NEVER_UPLOADED_SUFFIX] = text.encode()
        return files

    def _build_git_variables(self, prepared: PreparedStep) -> dict[str, str]:
        """Point Terraform's git at the cached clones, which is quick, and gives what was rendered from."""
        access = self.account.git_access()
        for repository in self.catalog.repositories:
            if not isinstance(repository, GitRepository):
                continue
            if any(release.repository is repository for release in prepared.releases.values()):
                access.add_setting(
                    f"url.{repository.path.as_uri()}.insteadOf", git.clone_url(repository.source.url)
                )
            else:  # an external module may be in that repository too
                self.account.add_repository_access(access, repository.source)
        urls_with_login = set()
        for module in prepared.step.modules:
            match = re.match(r"git::(https?://.*?)(//|\?|$)", module.source)
            if match and match[1] not in urls_with_login:
                if module.http_password:
                    urls_with_login.add(match[1])
                self.account.add_git_login(access, match[1], module.http_username, module.http_password)
        return access.variables()

    def get_revisions(self, prepared: PreparedStep) -> dict[str, str | None]:
        """Return what each module's version stands for now, by name, or None if that cannot be found out."""
        revisions: dict[str, str | None] = {}
        for module in prepared.step.modules:
            repository, version = prepared.releases[module.name]
            if repository:
                revisions[module.name] = repository.get_revision(version)
                continue
            source = self._make_renderer(prepared, is_preview=True).render_text(
                "source", module.source, module
            )
            variables = self._build_git_variables(prepared)
            try:
                revision = git.list_remote_refs(
                    source, version, variables, self.account.settings.timeouts.git
                )
            except EstateError as error:
                self.account.log_masked_failure(error)
                revision = None
            revisions[module.name] = revision
        return revisions

    def digest_without_versions(self, prepared: PreparedStep) -> str | None:
        """
        Return a digest of a step's modules and files that is equal in two passes if only versions differ.

        It is None for a step with an external module, whose files are not read.
        """
        if any(module.is_external for module in prepared.step.modules):
            return None
        files = self._make_renderer(prepared, omit_versions=True).render_files()
        for path in {"main.tf", *(f"{name}.yaml" for name in prepared.releases)}.intersection(files):
            files[path] = _RENDERED_VERSION.sub(b"", files[path])
        return _digest([_digest_modules(prepared), files])

    def digest_config(self, prepared: PreparedStep, job: StepJob) -> str:
        """Return a digest of everything that a job is made from, to tell if a saved plan still fits."""
        sources = [
            source.model_dump(include={"url", "version", "force_version"})
            for source in self.account.definition.config.sources
        ]
        return _digest(
            [dict(job.files), job.cluster, _digest_modules(prepared), prepared.step.model_dump(), sources]
        )


def _digest_modules(prepared: PreparedStep) -> dict[str, str]:
    """Return a digest of each module's files, by module name. External modules are left out."""
    digests = {}
    for module in prepared.step.modules:
        repository, version = prepared.releases[module.name]
        if repository:
            digests[module.name] = repository.digest_folder(version, prepared.step.module_folder(module))
    return digests


def _make_chart(module: Module, step: Step, release: ModuleRelease) -> Chart:
    repository, version = release
    assert repository
    folder = step.module_folder(module)
    return Chart(
        module.type,
        partial(_has_same_files, repository, folder, version),
        partial(repository.read_chart, version, folder),
    )


def _has_same_files(repository: Repository, folder: str, ref: str, other_ref: str) -> bool:
    try:
        return repository.digest_folder(other_ref, folder) == repository.digest_folder(ref, folder)
    except InputError:  # the source has no such tag or branch
        return False
