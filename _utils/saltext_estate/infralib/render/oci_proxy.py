"""Leads OCI sources through the account's own pull-through registry, for ``use_oci_proxy``."""

from __future__ import annotations

from urllib.parse import urlsplit

from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.config.schema import Step

_MODULE_TYPES = {"aws": "ecr-proxy", "google": "gar-proxy"}
_OUTPUTS_BY_REGISTRY = {"public.ecr.aws": "ecr_registry", "ghcr.io": "ghcr_registry"}


def find_registry_tag(definition: Definition, cloud_name: str, step: Step, url: str) -> str:
    """
    Return the tag for the registry that stands for a source's own, or an empty string if there is none.

    The proxy's own step does not use it, so that it can repair a broken one.
    """
    address = urlsplit(url)
    output = _OUTPUTS_BY_REGISTRY.get(address.netloc) if address.scheme == "oci" else None
    proxy = definition.module_index.find_default(_MODULE_TYPES[cloud_name])
    if not (definition.config.use_oci_proxy and output and proxy) or proxy.step.name == step.name:
        return ""
    return f"{{{{ .optout.{proxy.step.name}.{proxy.module.name}.{output} }}}}"


def replace_registry(url: str, registry: str) -> str:
    """Return a source's URL at another registry. That is empty until the proxy has been applied."""
    return f"oci://{registry.strip().strip('/')}{urlsplit(url).path}" if registry else url
