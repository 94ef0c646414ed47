"""Runs ``helm`` as root would at a terminal."""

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

_GRACE = 60  # seconds beyond Helm's own deadline, so that it can mark the release as failed


def _environment(host: Host) -> dict[str, str]:
    """A daemon may have no ``HOME``. Proxies are for charts, and never for the API server."""
    server = urlsplit(f"//{control_plane.kubeconfig_server(ADMIN_CONF) or 'localhost'}").hostname
    found = runtime.proxy_variables(host)
    direct = found.get("NO_PROXY") or os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
    return found | {
        "HOME": pwd.getpwuid(os.getuid()).pw_dir,
        "KUBECONFIG": str(ADMIN_CONF),
        "NO_PROXY": ",".join(filter(None, (direct, server))),
    }


def run(
    host: Host,
    *arguments: str,
    stdin: str = "",
    hide: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
) -> str:
    """``hide`` is text that an error must not quote."""
    environment = {**_environment(host), **(env or {})}
    done = host.run_exclusively(
        ["helm", *arguments], max_run_seconds(host), check=False, stdin=stdin, env=environment
    )
    if done.status:
        # Its standard output may be a rendered chart, with every secret.
        message = redaction.mask_urls(redaction.scrub(done.stderr.strip(), [*hide, *host.proxy_passwords]))
        raise EstateError(f"helm {arguments[0]} exited {done.status}: {message}")
    return done.stdout


def max_run_seconds(host: Host) -> float:
    return host.config.timeouts.helm + _GRACE
