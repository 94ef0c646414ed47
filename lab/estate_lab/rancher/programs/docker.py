"""A ``docker`` command that can run only Rancher's node agent. Its first argument is its state folder."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

VERSION = "27.5.1"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("docker", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("info", "version"):
        commands.add_parser(name).add_argument("-f", "--format")
    run = commands.add_parser("run", allow_abbrev=False)
    run.add_argument("-d", "--detach", action="store_true", required=True)
    run.add_argument("--privileged", action="store_true", required=True)
    run.add_argument("--net", "--network", choices=["host"], required=True)
    run.add_argument("--restart", choices=["no", "always", "unless-stopped", "on-failure"])
    for flags in (("-e", "--env"), ("-l", "--label"), ("-v", "--volume")):
        run.add_argument(*flags, action="append", default=[])
    run.add_argument("image")
    run.add_argument("arguments", nargs=argparse.REMAINDER)
    ps = commands.add_parser("ps")
    ps.add_argument("-a", "--all", action="store_true")
    ps.add_argument("-q", "--quiet", action="store_true", required=True)
    ps.add_argument("-f", "--filter", action="append", default=[])
    rm = commands.add_parser("rm")
    rm.add_argument("-f", "--force", action="store_true", required=True)
    rm.add_argument("ids", nargs="+")
    logs = commands.add_parser("logs")
    logs.add_argument("-n", "--tail")
    logs.add_argument("id")
    return parser


def _agent_flags_to_variables(arguments: list[str]) -> dict[str, str]:
    """Convert the agent's flags to ``CATTLE_`` variables, as the entry point of its image does."""
    parser = argparse.ArgumentParser("agent", allow_abbrev=False)
    for name in ("server", "token", "ca-checksum", "node-name", "address", "internal-address"):
        parser.add_argument(f"--{name}")
    for role in ("etcd", "controlplane", "worker"):
        parser.add_argument(f"--{role}", dest="role", action="append_const", const=role)
    parser.add_argument("--label", dest="labels", action="append")
    parser.add_argument("--taints", action="append")
    return {
        f"CATTLE_{name.upper()}": value if isinstance(value, str) else ",".join(value)
        for name, value in vars(parser.parse_args(arguments)).items()
        if value
    }


def _run_container(containers_folder: Path, options: argparse.Namespace) -> None:
    """Start the agent in the background, and return at once whether or not it succeeds."""
    if "rancher/rancher-agent:" not in options.image:
        sys.exit(f"Unable to find image '{options.image}' locally")
    if "/var/run:/var/run" not in options.volume:
        sys.exit("The agent needs Docker's socket: -v /var/run:/var/run")
    variables = {}
    for assignment in options.env:
        name, equals_sign, value = assignment.partition("=")
        if equals_sign or name in os.environ:
            variables[name] = value if equals_sign else os.environ[name]
    variables |= _agent_flags_to_variables(options.arguments)
    container_id = secrets.token_hex(32)
    record = {"image": options.image, "labels": options.label, "env": variables}
    with (containers_folder / f"{container_id[:12]}.log").open("w") as log_file:
        (containers_folder / f"{container_id[:12]}.json").write_text(json.dumps(record))
        subprocess.Popen(
            [sys.executable, "-m", "estate_lab.rancher.programs.agent", "node"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    print(container_id)


def _list_containers(containers_folder: Path, filters: list[str]) -> None:
    if not all(condition.startswith("label=") for condition in filters):
        sys.exit("Error response from daemon: invalid filter")
    for record_file in sorted(containers_folder.glob("*.json")):
        labels = json.loads(record_file.read_text())["labels"]
        labels_and_keys = {*labels, *(label.partition("=")[0] for label in labels)}
        if all(condition.removeprefix("label=") in labels_and_keys for condition in filters):
            print(record_file.stem)


def _find_record_file(containers_folder: Path, container_id: str) -> Path:
    record_file = containers_folder / f"{container_id[:12]}.json"
    if not record_file.exists():
        sys.exit(f"Error response from daemon: No such container: {container_id}")
    return record_file


def main(state_folder: Path, arguments: list[str]) -> None:
    """Run one docker command, and log its arguments for tests to inspect."""
    with (state_folder / "argv").open("a") as argv_log:
        print(json.dumps(arguments), file=argv_log)
    options = _build_parser().parse_args(arguments)
    containers_folder = state_folder / "containers"
    if (state_folder / "stopped").exists():
        sys.exit("Cannot connect to the Docker daemon. Is the docker daemon running?")
    if options.command == "run":
        _run_container(containers_folder, options)
    elif options.command == "ps":
        _list_containers(containers_folder, options.filter)
    elif options.command == "rm":
        for container_id in options.ids:
            _find_record_file(containers_folder, container_id).unlink()
            print(container_id)
    elif options.command == "logs":
        sys.stderr.write(_find_record_file(containers_folder, options.id).with_suffix(".log").read_text())
    else:
        print(VERSION if options.format else f"Server Version: {VERSION}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
