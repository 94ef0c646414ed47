"""The ``estate-lab`` command: its arguments, and a function for each subcommand."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from types import ModuleType

from saltext_estate.core.errors import EstateError, log_failure

from . import background, control
from .site import environment

_SYSTEMS = ("estate", "nodegrid", "deployd", "k8s_bringup", "infralib", "rancher")
_LAB_EXTRA_MODULES = ("asyncssh", "legacycrypt", "moto", "pexpect")
_print_line = partial(print, flush=True)


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("need a whole number from 1")
    return int(text)


def _default_dir() -> Path:
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ESTATE_LAB_DIR") or cache_home / "estate-lab")


def _format_command(subcommand: str, root: Path) -> str:
    """Return the command line that runs ``subcommand`` on the lab in ``root``, for the user to copy."""
    program = "estate-lab" if shutil.which("estate-lab") else sys.argv[0]
    dir_option = [] if root == _default_dir().absolute() else ["--dir", str(root)]
    return shlex.join([program, subcommand, *dir_option])


def _parser() -> argparse.ArgumentParser:
    """Build the argument parser. Each subcommand sets ``run`` to the function that carries it out."""
    parser = argparse.ArgumentParser(
        prog="estate-lab",
        description="Run a real Salt master and minions against emulators and throwaway hosts.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_subcommand(
        name: str, run: Callable[[argparse.Namespace], int], summary: str
    ) -> argparse.ArgumentParser:
        subparser = subcommands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        if name != "demo":
            subparser.add_argument(
                "--dir", type=Path, default=_default_dir(), help="the lab's folder (default: %(default)s)"
            )
        if name in ("demo", "up"):
            subparser.add_argument(
                "system",
                nargs="?",
                choices=_SYSTEMS,
                default="estate" if name == "demo" else "nodegrid",
                help="the system to start (default: %(default)s)",
            )
            subparser.add_argument(
                "--full",
                action="store_true",
                help="add the deployd hosts and a Kubernetes node to the system estate; needs root",
            )
        return subparser

    add_subcommand("demo", _run_demo, "start a lab, show the main job, and stop it")

    up = add_subcommand("up", _run_up, "start a lab that keeps running")
    source = up.add_mutually_exclusive_group()
    source.add_argument(
        "--devices", type=_parse_positive_int, help="start this many factory-fresh Nodegrids, with no proxies"
    )
    source.add_argument("--pillar", type=Path, help="rehearse this pillar folder, against emulators only")
    up.add_argument("--id", action="append", default=[], help="a device that top.sls matches only by pattern")
    up.add_argument("--log-level", default="warning", help="every daemon's log level (default: %(default)s)")

    shell = add_subcommand(
        "shell", _run_shell, "open a shell, or run a command, where salt and ssh reach the lab"
    )
    shell.add_argument("command", nargs=argparse.REMAINDER)

    device = add_subcommand(
        "device", _run_device, "switch an emulated Nodegrid off or on, replace it, or fail its next upgrade"
    )
    device.add_argument("id")
    device.add_argument("action", choices=control.ACTION_OUTCOMES)

    add_subcommand("down", _run_down, "stop the lab and delete its folder")
    return parser


def _import_system(name: str) -> ModuleType:
    """Import a module of ``systems``, after checking that what it needs is installed."""
    if not all(map(importlib.util.find_spec, _LAB_EXTRA_MODULES)):
        raise EstateError("The lab's libraries are missing. Install the pack again as saltext-estate[lab].")
    if name.startswith(("estate", "nodegrid")) and not shutil.which("ssh"):
        raise EstateError("The lab needs ssh. Install openssh-client.")
    return importlib.import_module(f".systems.{name}", __package__)


def _select_lab(args: argparse.Namespace) -> Callable[..., AbstractContextManager[object]]:
    """Return the ``running`` function of the chosen system, with ``--full`` applied."""
    if args.full and args.system != "estate":
        raise EstateError("--full is for the system estate. Name that, as in: estate-lab up estate --full")
    running = _import_system(args.system).running
    return partial(running, full=True) if args.full else partial(running)


def _require_running_lab(args: argparse.Namespace) -> Path:
    """Return the lab's folder. Raises EstateError if no lab is running there."""
    root: Path = args.dir.absolute()
    if not background.is_running(root):
        raise EstateError(
            f"No lab is running in {root}. "
            f"Name another folder with --dir, or start one: {_format_command('up', root)}"
        )
    return root


def _run_demo(args: argparse.Namespace) -> int:
    lab_factory = _select_lab(args)
    story = _import_system("estate_story" if args.system == "estate" else args.system)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with (
        tempfile.TemporaryDirectory(prefix="estate-demo-") as root,
        lab_factory(Path(root), _print_line) as lab,
    ):
        story.run_demo(lab, _print_line)
    return 0


def _run_up(args: argparse.Namespace) -> int:
    root = args.dir.absolute()
    pillar_dir = args.pillar and args.pillar.absolute()
    if pillar_dir and not (pillar_dir / "top.sls").is_file():
        raise EstateError(f"{pillar_dir} has no top.sls. Name the root of a pillar tree.")
    options = {"log_level": args.log_level}
    lab_factory = partial(_select_lab(args), root, options=options)
    if args.system == "nodegrid" and args.devices:
        running_fleet = _import_system("nodegrid_fleet").running
        lab_factory = partial(running_fleet, root, options=options, device_count=args.devices)
    elif args.system == "nodegrid":
        lab_factory = partial(lab_factory, pillar=pillar_dir, ids=args.id)
    elif pillar_dir or args.id or args.devices:
        raise EstateError("--pillar, --id and --devices are for the nodegrid lab.")
    background.start_lab(root, lab_factory)
    _print_line(f"The lab is up, with its pillar in {pillar_dir or root / 'pillar'}.")
    shell_command = _format_command("shell", root)
    if args.devices:
        _print_line(f"Open it with {shell_command}, and follow docs/nodegrid/tutorial.md.")
    elif args.system == "estate":
        _print_line(f"Try: {shell_command} salt-run estate.plan")
    else:
        _print_line(f"Try: {shell_command} salt '*' state.apply test=True")
    _print_line(f"To stop it: {_format_command('down', root)}")
    return 0


def _run_device(args: argparse.Namespace) -> int:
    control.send_action(_require_running_lab(args), args.id, args.action)
    _print_line(f"{args.id} {control.ACTION_OUTCOMES[args.action]}.")
    return 0


def _run_shell(args: argparse.Namespace) -> int:
    root = _require_running_lab(args)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    argv = command or [os.environ.get("SHELL", "/bin/sh")]
    try:
        return subprocess.call(argv, env=environment(root) | {"ESTATE_LAB_DIR": str(root)})
    except FileNotFoundError as error:
        raise EstateError(f"{argv[0]}: no such command.") from error


def _run_down(args: argparse.Namespace) -> int:
    had_lab = background.stop_lab(args.dir.absolute())
    _print_line("The lab is down." if had_lab else f"There is no lab in {args.dir}.")
    return 0


def main() -> int:
    """Run the subcommand on the command line, and return the exit status."""
    args = _parser().parse_args()
    try:
        return int(args.run(args))
    except EstateError as error:
        log_failure(error)
        print(f"estate-lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
