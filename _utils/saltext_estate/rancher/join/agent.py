"""Starts Rancher's agent on a node. The node has no API key, and receives the registration token sealed."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import requests.utils
import salt.utils.http

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.core.net.rest_api import RestClient
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.rancher.settings import masking

from . import command

log = logging.getLogger(__name__)

SEALING_PURPOSE = "registration token"

_RECORD_VERSION = 1
_CONTAINER_LABEL = "saltext-estate.rancher"


class NodeHost:
    """This minion's host, as a node that has joined a cluster or is about to."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._minion_id = opts["id"]
        self._cache_folder = Path(opts["cachedir"], "estate", "rancher")
        self._record_path = self._cache_folder / "join.json"

    def read_facts(self, kind: str) -> dict[str, Any]:
        """Return what the manager needs to decide whether this host may join a cluster of this ``kind``."""
        record = file_io.read_cache(self._record_path, _RECORD_VERSION)
        if record.get("minion") != self._minion_id:  # another minion's record came with the VM template
            record = {}
        agent_folder = Path(os.environ.get("CATTLE_AGENT_CONFIG_DIR") or "/etc/rancher/agent")
        return {
            "machine_id": read_or_empty(agent_folder / "cattle-id").strip() or None,
            "cluster": record.get("cluster"),
            "is_unfinished": bool(record) and not record["done"],
            "no_docker": _describe_docker_problem() if kind == "rke1" else "",
        }

    def join(self, invitation_json: str, name: str, node_settings: Mapping[str, Any]) -> None:
        """Start the agent. Success does not mean that the node has registered: only Rancher can tell."""
        invitation = json.loads(invitation_json)
        options = [*invitation["options"], *command.build_node_flags(name, node_settings)]
        env = {**invitation["variables"], "CATTLE_TOKEN": invitation["token"]}
        self._cache_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        start_agent = self._run_agent_container if invitation["docker"] else self._run_installer
        log.debug("Joining the cluster %s as the node %s", invitation["cluster"], name)
        busy_message = "Another job is still registering this node."
        try:
            with locks.file_lock(self._cache_folder / "join.lock", invitation["seconds"], busy_message):
                self._write_record(invitation["cluster"], is_finished=False)
                start_agent(invitation, options, env)
                self._write_record(invitation["cluster"], is_finished=True)
        except EstateError as error:
            redactor = masking.build_message_redactor(invitation["secrets"], [env])
            # No cause: the agent's output can quote the token or one of its variables.
            raise EstateError(redactor.mask_text(str(error))) from None

    def _write_record(self, cluster_id: str, is_finished: bool) -> None:
        record = {"minion": self._minion_id, "cluster": cluster_id, "done": is_finished}
        file_io.write_document(self._record_path, _RECORD_VERSION, record)

    def _run_agent_container(
        self, invitation: Mapping[str, Any], options: list[str], env: dict[str, str]
    ) -> None:
        """Start the RKE1 agent. Each start makes a new container, so earlier ones are removed first."""
        label = f"{_CONTAINER_LABEL}={invitation['cluster']}"
        old_containers = commands.run(["docker", "ps", "-aq", "--filter", f"label={label}"]).stdout.split()
        if old_containers:
            commands.run(["docker", "rm", "-f", *old_containers])
        *docker_options, image = invitation["docker"]
        env_options = [word for name in env for word in ("-e", name)]  # names only, to keep secrets off argv
        argv = ["docker", "run", *docker_options, "--label", label, *env_options, image, *options]
        commands.run(argv, invitation["seconds"], env=env)

    def _run_installer(self, invitation: Mapping[str, Any], options: list[str], env: dict[str, str]) -> None:
        """Download the installer, then run it. Piped from curl, a failed download would look successful."""
        with tempfile.TemporaryDirectory(dir=self._cache_folder) as folder:
            script = _download_installer(invitation, Path(folder))
            # A killed job leaves the installer running. This lock makes the next job wait for it.
            argv = ["flock", str(self._cache_folder / "installer.lock"), "sh", str(script), *options]
            result = commands.run(argv, invitation["seconds"], check=False, env=env)
        if result.status:
            raise EstateError(f"Rancher's installer exited {result.status}:\n{result.output_tail()}")


def _download_installer(invitation: Mapping[str, Any], folder: Path) -> Path:
    """Save the installer of Rancher's system agent in ``folder``, and return its path."""
    server_url = invitation["server"]
    ca_bundle = folder / "ca.pem"
    system_bundle = salt.utils.http.get_ca_bundle({})
    ca_bundle.write_text(f"{read_or_empty(Path(system_bundle)) if system_bundle else ''}\n{invitation['ca']}")
    verify = str(ca_bundle) if invitation["ca"] else not invitation["insecure"]
    retry_seconds = min(60, invitation["seconds"])
    proxies = _proxies_for(server_url, invitation["variables"])
    api = RestClient(server_url, {"Accept": "*/*"}, verify, lambda response: response.reason, retry_seconds)
    with closing(api):
        content = api.send("GET", "/system-agent-install.sh", proxies=proxies).content
    if not content.startswith(b"#!"):
        raise EstateError(f"{server_url}/system-agent-install.sh is not a script.")
    script = folder / "install.sh"
    script.write_bytes(content)
    return script


def _proxies_for(url: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the proxy that the agent's variables set for ``url``. Rancher's command gives it to curl too."""
    lowercase_variables = {name.lower(): value for name, value in variables.items()}
    proxy = lowercase_variables.get("https_proxy")
    if not proxy or requests.utils.should_bypass_proxies(url, lowercase_variables.get("no_proxy")):
        return {}
    log.debug("Downloading the installer through the agent's HTTPS proxy")
    return {"https": proxy}


def _describe_docker_problem() -> str:
    """Return why Docker cannot be used, or an empty string if it can."""
    if not commands.find_program("docker"):
        return "Docker is not installed"
    return "Docker does not answer" if commands.run(["docker", "info"], check=False).status else ""


def require_docker(facts: Mapping[str, Any]) -> None:
    """Raise InputError if a host's facts say that it needs Docker and cannot use it."""
    if facts["no_docker"]:
        raise InputError(
            f"{facts['no_docker']}, and RKE1 needs it. Apply rancher.docker, or set install_docker."
        )
