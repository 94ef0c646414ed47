"""One pass over the steps: each one's versions, what it needs first, and its job."""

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
from saltext_estate.core.errors import InputError
from saltext_estate.infralib import layout, secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import secret_inputs
from saltext_estate.infralib.config import checks, templates, versions
from saltext_estate.infralib.config.module_index import Target
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.config.templates import Draft
from saltext_estate.infralib.executors.base import Chart, Job, Secrets
from saltext_estate.infralib.render import argocd, terraform
from saltext_estate.infralib.render.step_files import Picks, Renderer, with_defaults
from saltext_estate.infralib.render.tag_lookup import Lookup, Store
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.catalog import Catalog, Pick
from saltext_estate.infralib.sources.repositories import Clone, Repository
from saltext_estate.infralib.templating import tags

from . import builds
from .scheduler import Needs

_CLUSTERS = {"aws": "{{ .toutput.eks.cluster_name }}", "google": "{{ .toutput.gke.cluster_name }}"}


class Staged(NamedTuple):
    """A step at certain versions, with its tags not resolved yet."""

    draft: Draft
    picks: Picks

    @property
    def step(self) -> Step:
        return self.draft.step

    @property
    def versions(self) -> dict[str, str]:
        return {name: pick.version for name, pick in self.picks.items()}


def _digest(value: object) -> str:
    return hashing.sha256_hex(json.dumps(value, sort_keys=True, default=repr))


@dataclass
class Pass:
    account: Account
    catalog: Catalog
    store: Store
    index: int

    def picks(self, step: Step) -> dict[str, Pick]:
        return {module.name: self._pick(step, module) for module in step.modules}

    def _pick(self, step: Step, module: Module) -> Pick:
        """An external module may follow another's version."""
        pick = self.catalog.pick(step, module, self.index)
        if not module.is_external or "{{" not in pick.version:
            return pick
        draft = templates.of(self.account.definition.config, step, {})
        return Pick(None, self._renderer(Staged(draft, {})).text("version", pick.version, module))

    def stage(self, step: Step, fixed: Mapping[str, str] | None = None) -> Staged:
        """``fixed`` versions, by module, replace those of this pass."""
        definition, findings = self.account.definition, Diagnostics()
        picks = {
            name: pick._replace(version=(fixed or {}).get(name, pick.version))
            for name, pick in self.picks(step).items()
        }
        in_cloud = self.account.is_in_cloud
        step = builds.with_network(step, self.account.cloud.name) if in_cloud else step
        if (
            step.is_apps
            and not step.kubernetes_cluster_name
            and (in_cloud or not self.account.settings.kubeconfig)
        ):
            step = step.model_copy(update={"kubernetes_cluster_name": _CLUSTERS[self.account.cloud.name]})
        for name, pick in picks.items():
            if (step.is_apps or in_cloud) and pick.repository and pick.repository.source.is_local:
                raise InputError(
                    f"step {step.name}, module {name}: only this minion can read the folder {pick.url}."
                )
        draft = with_defaults(
            templates.of(definition.config, step, definition.files), picks, self.account.cloud.name
        )
        checks.check_draft(draft, definition.directory, findings)
        findings.raise_errors()
        return Staged(draft, picks)

    def _references(self, staged: Staged) -> list[tags.Reference]:
        return [
            one
            for _, _, text in staged.draft.texts()
            for tag in tags.within(text)
            for one in tag.alternatives
        ]

    def reads(self, staged: Staged) -> set[str]:
        """The other steps whose outputs its tags name."""
        found = set()
        for reference in self._references(staged):
            if reference.is_output:
                with suppress(ValueError):  # an alternative that may never be tried
                    if target := self.account.definition.directory.target(reference, staged.step):
                        found.add(target.step.name)
        return found - {staged.step.name}

    def needs(self, staged: Staged) -> Needs:
        """Any earlier step may write a custom parameter, or make what an application needs."""
        has_custom = any(one.kind == "output-custom" for one in self._references(staged))
        return Needs(
            self.reads(staged), staged.step.is_apps or has_custom or not self.account.settings.allow_parallel
        )

    def _renderer(self, staged: Staged, for_show: bool = False, blank: bool = False) -> Renderer:
        def version_of(target: Target) -> str:
            return "" if blank else self.catalog.pick(*target, self.index).version

        def declares(target: Target, key: str) -> bool:
            pick = staged.picks.get(target.module.name)
            return not (pick and pick.repository) or key in terraform.outputs(target.module, pick)

        account = self.account
        lookup = Lookup(
            account.definition, account.cloud, self.store, staged.step, version_of, declares, for_show
        )
        return Renderer(staged.draft, staged.picks, lookup, partial(self._provider_file, staged.picks))

    def _provider_file(self, picks: Picks, name: str) -> str | None:
        """From the last source that has it, at the highest version that the step takes from there."""
        for repository in reversed(self.catalog.repositories):
            used = [pick.version for pick in picks.values() if pick.repository is repository]
            ref = str(
                max(
                    filter(None, map(versions.parse, used)),
                    default=self.catalog.release(repository, self.index),
                )
            )
            if (text := repository.text(ref, f"providers/{name}.tf")) is not None:
                return text
        return None

    def shown(self, staged: Staged) -> tuple[dict[str, bytes], set[str]]:
        """Its files with secrets masked, and the tags that have no value yet."""
        renderer = self._renderer(staged, for_show=True)
        return renderer.files(), renderer.lookup.unresolved

    def job(self, staged: Staged, dry: bool, destroy: bool = False) -> Job:
        renderer, step = self._renderer(staged), staged.step
        try:
            files = renderer.files()
            cluster = (
                renderer.text("kubernetes_cluster_name", step.kubernetes_cluster_name or "")
                if step.is_apps
                else ""
            )
            namespace = renderer.text("argocd_namespace", step.argocd_namespace)
            in_cloud = self.account.is_in_cloud
            build = builds.of(self.account, renderer, cluster, namespace, destroy) if in_cloud else None
        finally:
            self.account.redactor.add(*secret_values.parts(renderer.lookup.secrets))
        self.account.warnings += renderer.warnings
        files |= self._logins(staged) if step.is_apps else {}
        charts = {one.name: _chart(one, step, staged.picks[one.name]) for one in step.modules if step.is_apps}
        return Job(
            renderer.name,
            step.is_apps,
            files,
            dry,
            destroy,
            self._secrets(renderer.lookup, files),
            self._git(staged),
            cluster or None,
            namespace,
            charts,
            build,
        )

    def _secrets(self, lookup: Lookup, files: Collection[str]) -> Secrets:
        """Return the job's secrets, with those of the last apply, which the state and errors may quote."""
        account = self.account
        applied = secret_inputs.read(account.cloud, lookup.step.name)
        earlier = applied.secrets(account.cloud, self.store) if applied else set()
        account.redactor.add(*secret_values.parts(earlier))
        in_state = applied is None or not applied.files.isdisjoint(files)
        texts = frozenset(lookup.secrets | earlier)
        return Secrets(frozenset(lookup.origins), texts, in_state, account.redactor)

    def _logins(self, staged: Staged) -> dict[str, bytes]:
        found = {}
        for source in (pick.repository.source for pick in staged.picks.values() if pick.repository):
            if source.username and source.password:
                login = self.account.login(source.url, source.username, source.password)
                name, text = argocd.repository(source.url, *login)
                found[name + layout.NEVER_STORED] = text.encode()
        return found

    def _git(self, staged: Staged) -> dict[str, str]:
        """Terraform clones from our copy, which is quick, and is what the step was rendered from."""
        access, reached = self.account.git_access(), set()
        for repository in self.catalog.repositories:
            if not isinstance(repository, Clone):
                continue
            if any(pick.repository is repository for pick in staged.picks.values()):
                access.set(f"url.{repository.path.as_uri()}.insteadOf", git.clone_url(repository.source.url))
            else:  # an external module may live there too
                self.account.reach(access, repository.source)
        for module in staged.step.modules:
            found = re.match(r"git::(https?://.*?)(//|\?|$)", module.source)
            if found and found[1] not in reached:
                if module.http_password:
                    reached.add(found[1])
                self.account.log_in(access, found[1], module.http_username, module.http_password)
        return access.variables()

    def _trees(self, staged: Staged) -> dict[str, str]:
        pairs = [(module, staged.picks[module.name]) for module in staged.step.modules]
        return {
            module.name: pick.repository.digest(pick.version, staged.step.folder_of(module))
            for module, pick in pairs
            if pick.repository
        }

    def content(self, staged: Staged) -> str | None:
        """The same in two passes only if versions are all that differs. Nothing, if that cannot be told."""
        if any(module.is_external for module in staged.step.modules):
            return None
        files = self._renderer(staged, blank=True).files()
        ours = {"main.tf", *(f"{name}.yaml" for name in staged.picks)}
        version = re.compile(rb'(?m)(?<=\?ref=)[^"\n]*(?="$)|(?<=^    targetRevision: ).*')
        return _digest(
            [
                self._trees(staged),
                {path: version.sub(b"", data) if path in ours else data for path, data in files.items()},
            ]
        )

    def config(self, staged: Staged, job: Job) -> str:
        """Changes with anything that the step is made from."""
        sources = [
            one.model_dump(include={"url", "version", "force_version"})
            for one in self.account.definition.config.sources
        ]
        return _digest([dict(job.files), job.cluster, self._trees(staged), staged.step.model_dump(), sources])


def _chart(module: Module, step: Step, pick: Pick) -> Chart:
    repository, folder = pick.repository, step.folder_of(module)
    assert repository
    return Chart(
        module.type,
        partial(_is_same, repository, folder, pick.version),
        partial(repository.files, pick.version, folder),
    )


def _is_same(repository: Repository, folder: str, ours: str, other: str) -> bool:
    try:
        return repository.digest(other, folder) == repository.digest(ours, folder)
    except InputError:
        return False
