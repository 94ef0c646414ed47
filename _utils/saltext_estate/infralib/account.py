"""One account as a job meets it: its settings, config, cloud and sources, each read when first needed."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi
from pydantic import SecretStr

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import Redactor, is_secret_name
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.infralib.sources.repositories import Clone, Folder, Repository

from . import clouds, layout, pillar, secret_values
from .backend import lock
from .config import definitions, loading
from .pillar import Entry
from .sources import git
from .templating import tag_values, tags


@dataclass
class Account:
    pillar: Pillar
    name: str | None
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"
    warnings: list[str] = field(default_factory=list)
    redactor: Redactor = field(default_factory=Redactor)  # has every secret that the job has met

    def resolve(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    def _sound(self, findings: Diagnostics, loaded: Any) -> Any:
        self.warnings += findings.warnings
        return findings.value_or_raise(loaded)

    def _hide(self, data: Mapping[str, Any]) -> None:
        found = [leaf.get_secret_value() for _, leaf in diff.iter_leaves(data) if isinstance(leaf, SecretStr)]
        self.redactor.add(*secret_values.parts(found))

    @cached_property
    def entry(self) -> Entry:
        findings = Diagnostics()
        found: Entry = self._sound(findings, pillar.read(self.pillar, self.name, findings, self.resolve))
        # Most variables are no secret, and masking a region or "true" would garble every message.
        self._hide(found.settings.model_dump(exclude={"env"}))
        for name, value in found.settings.env.items():
            if name in found.sdb_variables or _is_secret_variable(name):
                self._hide({name: value})
        return found

    @property
    def settings(self) -> Settings:
        return self.entry.settings

    @property
    def is_from_bucket(self) -> bool:
        return not (self.settings.config or self.entry.inline)

    def read(self, findings: Diagnostics) -> Definition | None:
        settings, sources = self.settings, FileSources(self.functions, self.saltenv)
        if settings.config:
            return definitions.load_from_file(
                sources, settings.config, settings.prefix, findings, self.resolve
            )
        if self.entry.inline:
            return definitions.from_pillar(sources, self.entry, findings, self.resolve)
        return definitions.from_bucket(self.cloud, self.prefix, findings, self.resolve)

    @cached_property
    def definition(self) -> Definition:
        findings = Diagnostics()
        found: Definition = self._sound(findings, self.read(findings))
        self._hide(found.config.model_dump())
        return found

    @cached_property
    def prefix(self) -> str:
        return loading.effective(self.settings.prefix) if self.settings.prefix else self.definition.prefix

    @cached_property
    def cloud(self) -> clouds.Cloud:
        return clouds.connect(self.settings, self.prefix)

    @property
    def cache(self) -> Path:
        """For all accounts."""
        return Path(self.opts["cachedir"], "estate", "infralib")

    @cached_property
    def folder(self) -> Path:
        self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := self.cache / self.cloud.bucket).mkdir(mode=0o700, exist_ok=True)
        return folder

    @cached_property
    def is_in_cloud(self) -> bool:
        """Whether the cloud runs the steps."""
        chosen = self.settings.pipeline_type
        return chosen == "cloud" if chosen else self.cloud.pipelines.exist()

    def confirm(self, given: str | None, dry: bool, what: str) -> None:
        if given != self.prefix and (given or not dry):
            raise InputError(f"To {what}, pass confirm={self.prefix}.")

    def locked(self, command: str) -> AbstractContextManager[lock.Lease]:
        who = f"infralib.{command} on {self.opts['id']}"
        return lock.held(self.cloud, self.folder, who, self.settings.timeouts.lock)

    def custom(self, given: str | SecretStr, where: str) -> str:
        """Outside a step's inputs, only parameters are looked up. A password may hold braces of its own."""
        text = given.get_secret_value() if isinstance(given, SecretStr) else given

        def look_up(tag: tags.Tag) -> tag_values.Value:
            first = tag.alternatives[0]
            if first.kind != "output-custom":
                raise ValueError("only config and output-custom tags work here.")
            if not (found := self.cloud.get_parameter(first.parts[0])):
                raise ValueError(f"there is no parameter {first.parts[0]}.")
            value = tag_values.of_parameter(found, first.subscript)
            if isinstance(given, SecretStr):
                self.redactor.add(value.text)
            return value

        try:
            return tag_values.joined(text, look_up) if "-custom." in text.lower() else text
        except ValueError as err:
            raise InputError(f"{where}: {err}") from None

    def login(self, url: str, username: str, password: SecretStr) -> list[str]:
        found = [self.custom(one, f"the login for {url}").strip("\r\n") for one in (username, password)]
        if any("\n" in one for one in found):
            raise InputError(f"The login for {url} has a line break in it.")
        return found

    def log_in(self, access: git.Access, url: str, username: str | None, password: SecretStr | None) -> None:
        token = self.settings.git_token
        if username and password:
            access.log_in(url, *self.login(url, username, password))
        elif token and url.startswith("https:") and urlsplit(url).netloc == self.settings.git_token_host:
            access.log_in(url, "x-access-token", token.get_secret_value().strip())

    def reach(self, access: git.Access, source: Source) -> None:
        url = git.clone_url(source.url)
        self.log_in(access, url, source.username, source.password)
        if source.insecure:
            access.set(f"http.{url}.sslVerify", "false")
        if source.ca_file and layout.CERTIFICATES + source.ca_file not in self.definition.files:
            raise InputError(f"The source {source.url}: there is no {layout.CERTIFICATES}{source.ca_file}.")
        if source.ca_file:
            file_io.decode_text(self.definition.files[name := layout.CERTIFICATES + source.ca_file], name)

    @cached_property
    def _ca_bundle(self) -> Path | None:
        """The system's CAs and the config's, as the agent's image trusts them."""
        own = []
        for name, data in self.definition.files.items():
            if name.startswith(layout.CERTIFICATES):
                with suppress(InputError):  # what is not text matters only if a source names it
                    own.append(file_io.decode_text(data, name).encode())
        if not own:
            return None
        system = Path(
            os.environ.get("GIT_SSL_CAINFO") or ssl.get_default_verify_paths().cafile or certifi.where()
        )
        file_io.write_atomic(path := self.folder / "ca-bundle.pem", b"\n".join([system.read_bytes(), *own]))
        return path

    def git_access(self) -> git.Access:
        return git.Access(self._ca_bundle)

    @cached_property
    def repositories(self) -> list[Repository]:
        found: list[Repository] = []
        for source in self.definition.config.sources:
            if source.is_local:
                found.append(Folder(source))
            else:
                self.reach(access := self.git_access(), source)
                found.append(Clone(source, self.cache / "git", access, self.settings.timeouts.git))
        return found


def _is_secret_variable(name: str) -> bool:
    """Return whether a variable of ``infralib:env`` is secret. Providers call keys many things."""
    words = ("TOKEN", "SECRET", "PASS", "KEY", "CREDENTIAL", "AUTH", "TF_VAR")
    return is_secret_name(name) or any(word in name.upper() for word in words)
