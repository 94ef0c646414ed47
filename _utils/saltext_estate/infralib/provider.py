"""Infralib accounts, as ``estate`` sees them."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.providers.base import FORGET, Health, PillarPath, Provider, Requirement, get_mapping

from . import layout

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar

RUN_ACCOUNT = "run_account"  # the operation that plans or applies one account
SCHEDULE_SLS = "infralib.schedule"


class InfralibProvider(Provider):
    """Cloud accounts with their Terraform and Argo CD steps. A scope is an account."""

    name = "infralib"
    models = {"infralib": "saltext_estate.infralib.config.settings:Settings"}
    formula = "infralib"
    position = 50
    has_named_scopes = True
    packages = (
        Requirement("boto3", "boto3", "1.36"),
        Requirement("google-api-python-client", "googleapiclient", "2.150"),
        Requirement("kubernetes", "kubernetes", "31"),
        Requirement("oras", "oras", "0.2.38"),
        Requirement("python-hcl2", "hcl2", "8"),
    )

    def scopes(self, host: str, pillar: Pillar) -> list[str]:
        """Return the accounts' names, or the minion's id if its pillar has one unnamed account."""
        return list(map(str, get_mapping(get_mapping(pillar, self.name), "accounts"))) or [host]

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def allowed_keys(self, key: str) -> set[str]:
        """Also allow ``accounts``, and the keys of Infralib's own configuration file."""
        from .config.schema import Config

        return {*super().allowed_keys(key), "accounts", *Config.model_fields}

    def annotation_at(self, path: PillarPath) -> Any:
        """Also describe each account, and the keys of Infralib's own configuration file."""
        from saltext_estate.core.config import model_types

        from .config.schema import Config

        match path:
            case (_, "accounts", _, *subpath):
                return self.annotation_at((self.name, *subpath))
            case (_, key, *_) if key not in self.model(self.name).model_fields:
                return model_types.descend(Config, path[1:])
        return super().annotation_at(path)

    def _list_settings(self, pillar: Pillar) -> list[dict[str, Any]]:
        """Return each account's unchecked keys, with those that all accounts share."""
        settings = get_mapping(pillar, self.name)
        accounts = get_mapping(settings, "accounts")
        return [{**settings, **get_mapping(accounts, name)} for name in accounts] or [dict(settings)]

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Leave out the other accounts."""
        settings = get_mapping(pillar, self.name)
        accounts = get_mapping(settings, "accounts")
        if not accounts:
            return super().pillar_of(pillar, scopes)
        selected = {name: account for name, account in accounts.items() if str(name) in scopes}
        return {self.name: {**settings, "accounts": selected}}

    def unnamed_files(self, pillar: Pillar) -> Iterator[str]:
        """Yield the folders of inputs and certificates beside each config file."""
        for account in self._list_settings(pillar):
            url, separator, query = str(account.get("config")).partition("?")
            if url.startswith("salt://"):
                parent = posixpath.dirname(url.removeprefix("salt://"))
                for folder in layout.CONFIG_FOLDERS:
                    yield f"salt://{posixpath.join(parent, folder)}{separator}{query}"

    def applied_sls(self) -> str:
        """Return only the schedule's SLS, since users keep their configs under ``salt://infralib`` too."""
        return SCHEDULE_SLS

    def program_choices(self, pillar: Pillar) -> list[tuple[str, ...]]:
        """Return git, and a Terraform for each account that may run its steps on this host."""
        choices: list[tuple[str, ...]] = [("git",)]
        for account in self._list_settings(pillar):
            if account.get("pipeline_type") != "cloud":
                choices.append((str(account["tool"]),) if account.get("tool") else ("terraform", "tofu"))
        return choices

    def claimed_hosts(self, stage: Stage, snapshot: Snapshot) -> Collection[str]:
        """Claim none, since each account has a lease in its bucket."""
        return ()

    def run(self, run: StageRun) -> None:
        """Plan or apply each selected account."""
        from .stage.master import run_accounts

        run_accounts(run)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Plan or apply one account, or forget things in some."""
        if operation == FORGET:
            return super().handle(minion, operation, arguments)
        if operation != RUN_ACCOUNT:
            raise InputError(f"operation: {self.name} has no {operation}.")
        if "infralib.run" not in minion.functions:
            raise EstateError("infralib.run is not available. See estate.doctor.")
        from .stage.minion import run_account

        return run_account(
            minion, arguments["account"], arguments["dry_run"], arguments["progress"]
        ).to_wire()

    def forget_in_scope(self, minion: Minion, scope: str, patterns: Collection[str], dry_run: bool) -> Result:
        """Use this minion's record of the account's bucket, and the record in it if pillar leads there."""
        from saltext_estate.core.plan.result import Result

        from .stage.minion import forget_in_account

        results = [super().forget_in_scope(minion, scope, patterns, dry_run)]
        if scope in self.scopes(minion.id, minion.pillar):
            results.append(forget_in_account(minion, scope, patterns, dry_run))
        return Result.combine(results)

    def check_health(self, minion: Minion, health: Health) -> None:
        """List the plans that wait for approval."""
        from .stage.health import check_accounts

        check_accounts(minion, health)


PROVIDERS = [InfralibProvider()]
