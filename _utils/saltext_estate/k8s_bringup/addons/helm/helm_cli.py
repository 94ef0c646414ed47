"""Run ``helm`` with the same configuration that root has at a terminal."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import runtime
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, Host

_GRACE_SECONDS = 60  # beyond Helm's own timeout, so that it can mark the release as failed


def _environment(host: Host) -> dict[str, str]:
    """
    Return Helm's environment variables.

    ``HOME`` is set because a daemon may have none. Proxies are for charts, never for the API server.
    """
    api_host = urlsplit(f"//{control_plane.kubeconfig_server(ADMIN_CONF) or 'localhost'}").hostname
    proxy_variables = runtime.proxy_variables(host)
    no_proxy = proxy_variables.get("NO_PROXY") or os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
    return proxy_variables | {
        "HOME": pwd.getpwuid(os.getuid()).pw_dir,
        "KUBECONFIG": str(ADMIN_CONF),
        "NO_PROXY": ",".join(filter(None, (no_proxy, api_host))),
    }


def mask_urls(text: str) -> str:
    """Mask the password and the query of each URL. The query of a signed URL is a credential."""
    return redaction.mask_url_queries(redaction.mask_urls(text))


def run(
    host: Host,
    *arguments: str,
    stdin: str = "",
    secrets: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
) -> str:
    """Run ``helm`` and return its standard output. ``secrets`` are masked in the error if it fails."""
    environment = {**_environment(host), **(env or {})}
    result = host.run_exclusively(
        ["helm", *arguments], max_run_seconds(host), check=False, stdin=stdin, env=environment
    )
    if result.status:
        # Only standard error is quoted: the output may be a rendered chart, with every secret.
        stderr = redaction.scrub(result.stderr.strip(), [*secrets, *host.proxy_passwords])
        raise EstateError(f"helm {arguments[0]} exited {result.status}: {mask_urls(stderr)}")
    return result.stdout


def max_run_seconds(host: Host) -> float:
    """Return how long one ``helm`` command may run before it is killed."""
    return host.config.timeouts.helm + _GRACE_SECONDS
