"""
Finds the providers by their packages' names, since a synced install has no entry points.

A provider's package is ``saltext_estate.NAME`` or ``saltext_estate_NAME``. Its module ``provider`` lists the
instances in ``PROVIDERS``.
"""

from __future__ import annotations

import functools
import importlib
import logging
import sys
from pathlib import Path

import saltext_estate
from saltext_estate.core.errors import EstateError, InputError

from .base import Provider

log = logging.getLogger(__name__)

# On a proxy, Salt has the synced _utils on the path only while it loads a module, as it does now.
_PATH_AT_IMPORT = list(sys.path)


def _find_packages() -> list[str]:
    """Return the names of the packages that have a provider, and make sure that each can be imported."""
    library = Path(saltext_estate.__file__).parent
    built_in = sorted(f"saltext_estate.{file.parent.name}" for file in library.glob("*/provider.py"))
    third_party: set[str] = set()
    for folder in dict.fromkeys([*sys.path, *_PATH_AT_IMPORT, str(library.parent)]):
        if not Path(folder).is_absolute():  # never the working directory
            continue
        names = {file.parent.name for file in Path(folder).glob("saltext_estate_*/provider.py")}
        if names and folder not in sys.path:
            sys.path.append(folder)
        third_party.update(filter(str.isidentifier, names))
    return [*built_in, *sorted(third_party)]


@functools.cache
def all_providers() -> dict[str, Provider]:
    """Return the providers by name, in the order of their positions."""
    providers: dict[str, Provider] = {}
    for package in _find_packages():
        try:
            package_providers = importlib.import_module(f"{package}.provider").PROVIDERS
        except Exception as error:  # leaving it out would make a plan silently incomplete
            raise EstateError(
                f"The provider in {package} cannot be loaded: {error!r}. Repair it, or remove it."
            ) from error
        for provider in package_providers:
            if provider.name in providers:
                raise EstateError(f"{package} has a second provider named {provider.name}. Remove one.")
            providers[provider.name] = provider
    log.debug("Found the providers %s", list(providers))
    return dict(sorted(providers.items(), key=lambda item: item[1].position))


def find_provider(system: object) -> Provider:
    """Return the provider of a system. Raises InputError if this machine has none."""
    providers = all_providers()
    if str(system) not in providers:
        raise InputError(f"system: need one of {', '.join(providers)}.")
    return providers[str(system)]


def providers_by_pillar_key() -> dict[str, Provider]:
    """Return, for each top-level pillar key, the provider that checks it: the first that has the key."""
    providers: dict[str, Provider] = {}
    for provider in all_providers().values():
        for key in provider.models:
            providers.setdefault(key, provider)
    return providers
