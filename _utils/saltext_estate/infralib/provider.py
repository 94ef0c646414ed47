"""Infralib accounts, as ``estate`` sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import PillarPath, Provider, Requirement, get_mapping

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.runtime.pillar_loader import Pillar


class InfralibProvider(Provider):
    """Cloud accounts with their Terraform and Argo CD steps. A scope is an account."""

    name = "infralib"
    models = {"infralib": "saltext_estate.infralib.config.settings:Settings"}
    formula = "infralib"
    position = 50
    packages = (
        Requirement("boto3", "boto3", "1.36"),
        Requirement("google-api-python-client", "googleapiclient", "2.150"),
        Requirement("kubernetes", "kubernetes", "31"),
        Requirement("python-hcl2", "hcl2", "8"),
    )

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

    def program_choices(self, pillar: Pillar) -> list[tuple[str, ...]]:
        """Return git, and a Terraform for each account that may run its steps on this host."""
        settings = get_mapping(pillar, self.name)
        accounts = get_mapping(settings, "accounts")
        choices: list[tuple[str, ...]] = [("git",)]
        for account in [{**settings, **get_mapping(accounts, name)} for name in accounts] or [dict(settings)]:
            if account.get("pipeline_type") != "cloud":
                choices.append((str(account["tool"]),) if account.get("tool") else ("terraform", "tofu"))
        return choices


PROVIDERS = [InfralibProvider()]
