"""Gives one Salt job an account's settings, config, cloud and sources, each loaded when first needed."""

from __future__ import annotations

import importlib.util
import logging
import os
import posixpath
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
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.redaction import Redactor, is_secret_name
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.infralib.backend import encryption, lock, mirror
from saltext_estate.infralib.backend.step_outputs import OutputStore
from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.config import definitions, loading
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.config.reporting import GitDestination
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.settings import AccountPillar, Settings
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.git_repository import GitRepository
from saltext_estate.infralib.sources.oci_repository import OciRepository
from saltext_estate.infralib.sources.repositories import FolderRepository, Repository
from saltext_estate.infralib.templating import tag_values, tags

from . import clouds, layout, secret_values
from .pillar import KEY, load_account, select_account

log = logging.getLogger(__name__)


@dataclass
class Account:
    """One AWS account or Google Cloud project, for the length of one job."""

    pillar: Pillar
    name: str | None  # its key in pillar ``infralib:accounts``; may be None if there is only one
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"
    warnings: list[str] = field(default_factory=list)
    redactor: Redactor = field(default_factory=Redactor)  # knows every secret that the job has read so far

    def resolve_sdb(self, address: str) -> Any:
        """Return the value at an ``sdb://`` address."""
        return self.functions["sdb.get"](address)

    @cached_property
    def scope(self) -> str:
        """The account's part of an address: its name, or else the minion's id."""
        return select_account(self.pillar, self.name) or str(self.opts["id"])

    def new_recorder(self, dry_run: bool) -> Recorder:
        """Return a recorder for this account's changes, which shares its warnings."""
        return Recorder(KEY, self.scope, dry_run, warnings=self.warnings)

    def log_masked_failure(self, error: Exception) -> None:
        """Log an error and its causes at debug level, with this account's secrets masked."""
        if isinstance(error, EstateError):
            masked_error = EstateError(self.redactor.mask_known_secrets(str(error)))
            masked_error.__cause__ = error
            error = masked_error
        log_failure(error)

    def _remember_secrets(self, data: Mapping[str, Any]) -> None:
        secrets = [
            leaf.get_secret_value() for _, leaf in diff.iter_leaves(data) if isinstance(leaf, SecretStr)
        ]
        literal_secrets = [text for text in secrets if not mirror.PARAMETER_TAG.fullmatch(text)]
        self.redactor.add(*secret_values.expand_secrets(literal_secrets))

    @cached_property
    def account_pillar(self) -> AccountPillar:
        """The account's validated part of pillar. Raises InputError with every mistake in it."""
        diagnostics = Diagnostics()
        loaded = load_account(self.pillar, self.name, diagnostics, self.resolve_sdb)
        self.warnings += diagnostics.warnings
        account_pillar = diagnostics.value_or_raise(loaded)
        # Most variables are not secret, and masking a region or "true" would garble every message.
        self._remember_secrets(account_pillar.settings.model_dump(exclude={"env"}))
        for name, value in account_pillar.settings.env.items():
            if name in account_pillar.sdb_variables or _is_secret_variable(name):
                self._remember_secrets({name: value})
        return account_pillar

    @property
    def settings(self) -> Settings:
        """The account's options from pillar."""
        return self.account_pillar.settings

    @property
    def is_config_in_bucket(self) -> bool:
        """Whether pillar gives no config, so that the bucket's copy is used."""
        return not (self.settings.config or self.account_pillar.inline_config)

    def load_definition(self, diagnostics: Diagnostics) -> Definition | None:
        """Load the config from a file, from pillar or from the bucket. Mistakes go to ``diagnostics``."""
        settings = self.settings
        file_sources = FileSources(self.functions, self.saltenv)
        if settings.config:
            log.debug("Reading the config from %s", settings.config)
            return definitions.load_from_file(
                file_sources, settings.config, settings.prefix, diagnostics, self.resolve_sdb
            )
        if self.account_pillar.inline_config:
            log.debug("Reading the config from pillar %s", self.account_pillar.path)
            return definitions.load_from_pillar(
                file_sources, self.account_pillar, diagnostics, self.resolve_sdb
            )
        log.debug("Reading the config from the bucket %s", self.cloud.bucket)
        files = mirror.download_config(self.cloud)
        return definitions.load_from_bucket(
            self.cloud.bucket, files, self.prefix, diagnostics, self.resolve_sdb
        )

    @cached_property
    def definition(self) -> Definition:
        """The account's config and the files beside it. Raises InputError with every mistake in them."""
        diagnostics = Diagnostics()
        loaded = self.load_definition(diagnostics)
        self.warnings += diagnostics.warnings
        definition = diagnostics.value_or_raise(loaded)
        self._remember_secrets(definition.config.model_dump())
        return definition

    @cached_property
    def prefix(self) -> str:
        """The prefix of every name in the account: pillar's, or else the config's."""
        return (
            loading.normalize_prefix(self.settings.prefix) if self.settings.prefix else self.definition.prefix
        )

    @cached_property
    def cloud(self) -> clouds.Cloud:
        """The connection to AWS or Google Cloud."""
        return clouds.connect(self.settings, self.prefix)

    @property
    def shared_cache(self) -> Path:
        """The folder in the minion's cache for what all accounts share: git clones and providers."""
        return Path(self.opts["cachedir"], "estate", "infralib")

    @cached_property
    def folder(self) -> Path:
        """This account's working folder, which only the minion's user can read. It is created on demand."""
        self.shared_cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = self.shared_cache / self.cloud.bucket
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @cached_property
    def runs_in_cloud(self) -> bool:
        """Whether the cloud's pipelines run the steps: as pillar says, or else if such pipelines exist."""
        pipeline_type = self.settings.pipeline_type
        in_cloud = pipeline_type == "cloud" if pipeline_type else self.cloud.pipelines.exist()
        log.debug("pipeline_type is %s; the steps run in the cloud: %s", pipeline_type or "not set", in_cloud)
        return in_cloud

    def ensure_backend(self, recorder: Recorder) -> None:
        """Ensure what any step needs in the account, and what the pipelines share if they run the steps."""
        self.cloud.ensure_prerequisites(recorder)
        self.cloud.ensure_storage(recorder)
        if self.runs_in_cloud:
            self.cloud.pipelines.ensure_shared_resources(recorder)

    def encrypt_new_secrets(self) -> None:
        """Use any ``kms`` module's key for new parameters and secrets. A new account has no config yet."""
        if not self.is_config_in_bucket or self.cloud.get(layout.CONFIG_FILE):
            encryption.encrypt_new_secrets(self.cloud, self.definition, OutputStore(self.cloud, self.prefix))

    def require_confirmation(self, confirm: str | None, dry_run: bool, action: str) -> None:
        """Raise InputError unless ``confirm`` is the prefix. A dry run may leave it out."""
        if confirm != self.prefix and (confirm or not dry_run):
            raise InputError(f"To {action}, pass confirm={self.prefix}.")

    def hold_lock(self, command: str) -> AbstractContextManager[lock.Lease]:
        """Return a context manager that keeps other runs off this prefix."""
        holder = f"infralib.{command} on {self.opts['id']}"
        return lock.hold_lock(self.cloud, self.folder, holder, self.settings.timeouts.lock)

    def resolve_parameter_tags(self, value: str | SecretStr, where: str) -> str:
        """Replace the ``output-custom`` tags in a user name or a secret. No other tag works there."""
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if "-custom." not in text.lower():  # a password may contain braces that are no tag
            return text

        def resolve(tag: tags.Tag) -> tag_values.TagValue:
            reference = tag.alternatives[0]
            if reference.kind != "output-custom":
                raise ValueError("only config and output-custom tags work here.")
            parameter = self.cloud.get_parameter(reference.parts[0])
            if not parameter:
                raise ValueError(
                    f"there is no parameter {reference.parts[0]}. Store it with infralib.add_custom."
                )
            tag_value = tag_values.from_parameter(
                parameter.value, reference.subscript, is_list=parameter.is_list
            )
            if isinstance(value, SecretStr):
                self.redactor.add(tag_value.text)
            return tag_value

        try:
            return tag_values.replace_tags(text, resolve)
        except ValueError as error:
            # The cause can quote a part of the password, and only this error is masked later.
            raise InputError(f"{where}: {error}") from None

    def resolve_login(self, url: str, username: str, password: SecretStr) -> tuple[str, str]:
        """Return a repository's user name and password as plain text, with their tags replaced."""
        where = f"the login for {url}"
        plain_username = self.resolve_parameter_tags(username, where).strip("\r\n")
        plain_password = self.resolve_parameter_tags(password, where).strip("\r\n")
        if "\n" in plain_username or "\n" in plain_password:
            raise InputError(f"The login for {url} has a line break in it.")
        return plain_username, plain_password

    def get_source_login(self, source: Source) -> GitLogin | None:
        """Return a source's own login, if it has one."""
        if not (source.username and source.password):
            return None
        return GitLogin(source.url, *self.resolve_login(source.url, source.username, source.password))

    def list_registry_logins(self) -> list[GitLogin]:
        """Return the logins of the OCI sources."""
        logins = [self.get_source_login(source) for source in self.definition.config.sources if source.is_oci]
        return [login for login in logins if login]

    def add_git_login(
        self, access: git.GitAccess, url: str, username: str | None, password: SecretStr | None
    ) -> None:
        """Add a repository's own login to ``access``, or else ``git_token`` if the URL is on its host."""
        token = self.settings.git_token
        if username and password:
            access.add_login(url, *self.resolve_login(url, username, password))
        elif token and url.startswith("https:") and urlsplit(url).netloc == self.settings.git_token_host:
            access.add_login(url, "x-access-token", token.get_secret_value().strip())

    def add_repository_access(self, access: git.GitAccess, repository: Source | GitDestination) -> None:
        """Add a git repository's login and TLS settings to ``access``, and check its ``ca_file``."""
        url = git.clone_url(repository.url) if isinstance(repository, Source) else repository.url
        self.add_git_login(access, url, repository.username, repository.password)
        if repository.insecure:
            access.add_setting(f"http.{url}.sslVerify", "false")
        self._check_ca_file(repository)

    def _check_ca_file(self, repository: Source | GitDestination) -> None:
        if repository.ca_file:
            ca_path = layout.CERTIFICATES_FOLDER + repository.ca_file
            if ca_path not in self.definition.files:
                raise InputError(f"{repository.url}: there is no {ca_path}.")
            file_io.decode_text(self.definition.files[ca_path], ca_path)  # raises if it is not text

    @cached_property
    def _ca_bundle(self) -> Path | None:
        """A file with the system's CAs and the config's, which is what the agent's image trusts."""
        certificates = []
        for path, data in self.definition.files.items():
            if path.startswith(layout.CERTIFICATES_FOLDER):
                with suppress(InputError):  # a file that is not text is an error only if a source names it
                    certificates.append(file_io.decode_text(data, path).encode())
        if not certificates:
            return None
        system_bundle = Path(
            os.environ.get("GIT_SSL_CAINFO") or ssl.get_default_verify_paths().cafile or certifi.where()
        )
        bundle = self.folder / "ca-bundle.pem"
        file_io.write_atomic(bundle, b"\n".join([system_bundle.read_bytes(), *certificates]))
        return bundle

    def git_access(self) -> git.GitAccess:
        """Return new git settings that trust the config's CAs, and have no login yet."""
        return git.GitAccess(self._ca_bundle)

    @cached_property
    def repositories(self) -> list[Repository]:
        """A repository for each of the config's sources, in order of preference."""
        return [self._open_repository(source) for source in self.definition.config.sources]

    def _open_repository(self, source: Source) -> Repository:
        timeout = self.settings.timeouts.git
        if source.is_local:
            return FolderRepository(source, self._locate_folder(source.url))
        if source.is_git:
            access = self.git_access()
            self.add_repository_access(access, source)
            return GitRepository(source, self.shared_cache / "git", access, timeout)
        if not importlib.util.find_spec("oras"):
            raise InputError(f"{source.url} needs the Python package oras. Install it with salt-pip.")
        from saltext_estate.infralib.sources.oci_client import OciClient  # slow to load

        self._check_ca_file(source)
        address = urlsplit(source.url)
        login = self.get_source_login(source)
        client = OciClient(address.netloc, address.path.strip("/"), login, self._ca_bundle, timeout)
        return OciRepository(source, self.shared_cache / "oci", client)

    def _locate_folder(self, path: str) -> Path:
        settings = self.settings
        root = settings.source_root or settings.config_root or posixpath.dirname(settings.config or "")
        if not posixpath.join(root, path).startswith("/"):
            raise InputError(
                f"pillar {self.account_pillar.path}:source_root: the source {path} needs a folder on the "
                "minion to start from, as the config is not in one."
            )
        return Path(posixpath.normpath(posixpath.join(root, path)))


def _is_secret_variable(name: str) -> bool:
    """Return whether a variable of ``infralib:env`` is secret. Providers have many names for their keys."""
    words = ("TOKEN", "SECRET", "PASS", "KEY", "CREDENTIAL", "AUTH", "TF_VAR")
    return is_secret_name(name) or any(word in name.upper() for word in words)
