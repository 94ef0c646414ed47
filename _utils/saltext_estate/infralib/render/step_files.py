"""All the files of one step, at the versions of one pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.config.schema import Module
from saltext_estate.infralib.config.templates import TAGGED, Draft
from saltext_estate.infralib.sources.catalog import Pick
from saltext_estate.infralib.templating import goyaml, hcl, interpolation, tag_values

from . import argocd, providers, terraform
from .tag_lookup import Lookup

Picks = Mapping[str, Pick]  # by the module's name


def _merged(base: Any, over: Any) -> Any:
    """Unlike in pillar, null is a value, which switches a default off."""
    if isinstance(base, dict) and isinstance(over, dict):
        return {**base, **{key: _merged(base.get(key), item) for key, item in over.items()}}
    return over


def with_defaults(draft: Draft, picks: Picks, cloud: str) -> Draft:
    inputs = {}
    for module in draft.step.modules:
        (repository, version), found = picks[module.name], {}  # type: ignore[var-annotated]
        for name in ("agent_input.yaml", f"agent_input_{cloud}.yaml"):
            path = f"{draft.step.folder_of(module)}/{name}"
            if repository and (text := repository.text(version, path)):
                found = _merged(found, goyaml.parse(text, repository.name(version, path)))
        try:
            inputs[module.name] = goyaml.exact(_merged(found, draft.inputs[module.name]))
        except ValueError as err:
            hint = "Or override this default in the module's inputs."
            raise InputError(f"{draft.place(module)}: {err} {hint}") from None
    return dataclasses.replace(draft, inputs=inputs)


@dataclasses.dataclass
class Renderer:
    draft: Draft  # with its defaults
    picks: Picks
    lookup: Lookup
    provider_file: Callable[[str], str | None]  # by name, without .tf
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.lookup.definition.prefix}-{self.draft.step.name}"

    @contextmanager
    def at(self, path: str, module: Module | None = None) -> Iterator[None]:
        try:
            yield
        except ValueError as err:
            raise InputError(f"{self.draft.place(module, path)}: {err}") from None

    def text(self, path: str, given: str, module: Module | None = None) -> str:
        with self.at(path, module):
            return tag_values.joined(given, self.lookup.resolver(module))

    def files(self) -> dict[str, bytes]:
        step, beside = self.draft.step, self.lookup.definition.files
        if step.is_apps:
            texts = {f"{module.name}.yaml": self._application(module) for module in step.modules}
        else:
            kind, settings = self.lookup.cloud.backend_config(self.name)
            main = "\n".join(block for module in step.modules for block in self._module(module))
            texts = {
                "main.tf": main,
                "provider.tf": self._providers(kind),
                "backend.conf": terraform.backend(settings),
            }
        found = {path: text.encode() for path, text in texts.items()}
        found |= {path: self._included(path, data) for path, data in self.draft.includes.items()}
        return found | {path: data for path, data in beside.items() if path.startswith(layout.CERTIFICATES)}

    def _module(self, module: Module) -> Iterator[str]:
        pick, resolve = self.picks[module.name], self.lookup.resolver(module)
        with self.at("source", module):
            attributes = {"source": hcl.quoted(terraform.address(module, pick, resolve))}
        attributes["prefix"] = hcl.quoted(f"{self.name}-{module.name}")
        for name, given in sorted(self.draft.inputs[module.name].items()):
            if given is not None:
                with self.at(f"input {name}", module):
                    attributes[name] = terraform.value(given, resolve)
        return terraform.blocks(module, pick, attributes)

    def _providers(self, backend: str) -> str:
        modules = {module.name: (module, self.picks[module.name]) for module in self.draft.step.modules}
        requirements, used = providers.required(modules), set[str]()
        with self.at("providers/base.tf"):
            if (text := self.provider_file("base")) is None:
                raise ValueError("no source has this file.")
            texts = [providers.base(text, backend, requirements)]
        for name in requirements:
            with self.at(f"provider {name}"):
                if text := self.provider_file(name):
                    texts.append(
                        providers.configured(text, self.draft.provider, self.lookup.resolver(), used)
                    )
        self.warnings += [
            f"{self.draft.place(path=f'provider:inputs:{name}')}: no provider file has this variable."
            for name in self.draft.provider.inputs
            if name not in used
        ]
        return "\n".join(f"{text.rstrip()}\n" for text in texts)

    def _application(self, module: Module) -> str:
        given = self.draft.inputs[module.name]
        inputs = tag_values.replaced(given, lambda text, path: self.text(f"input {path}", text, module))
        if isinstance(shared := inputs.get("global") or {}, dict) and not shared.get("prefix"):
            inputs["global"] = {**shared, "prefix": f"{self.name}-{module.name}"}
        repo_url = self.text("repo_url", self.draft.step.repo_url or "")
        return argocd.application(module, self.picks[module.name], inputs, self.lookup.cloud.name, repo_url)

    def _included(self, path: str, data: bytes) -> bytes:
        if not path.endswith(TAGGED):
            return data
        where = f"included file {path}"
        text = file_io.decode_text(data, self.draft.place(path=where))
        with self.at(where):
            if path.endswith((".tf", ".hcl")):
                hcl.parse(text := interpolation.into_hcl(text, self.lookup.resolver()))
            else:
                text = interpolation.into_yaml(text, self.lookup.resolver())
                goyaml.parse_all(text, self.draft.place(path=where))
        return text.encode()
