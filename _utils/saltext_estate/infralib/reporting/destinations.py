"""Commits a step's files to a branch of a git destination, and pushes it."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.config.reporting import GitDestination
from saltext_estate.infralib.sources.git import BareRepository

_ATTEMPTS = 3  # another account may push to the same branch meanwhile
_PASSPHRASE_VARIABLE = "ESTATE_SSH_PASSPHRASE"


def _build_ssh_variables(account: Account, destination: GitDestination, folder: Path) -> dict[str, str]:
    """Return the variables with which git's ssh asks nothing, and uses any key, written to ``folder``."""
    where = f"the key for {destination.url}"
    options = ["PreferredAuthentications=publickey", "ConnectTimeout=30"]
    if destination.insecure_host_key:
        options += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
    else:
        options.append("StrictHostKeyChecking=yes")
    argv = ["ssh", *(f"-o{option}" for option in options)]
    if destination.key:
        key = account.resolve_parameter_tags(destination.key, where)
        file_io.write_atomic(folder / "key", "\n".join([*key.strip().splitlines(), ""]).encode())
        argv += ["-oIdentitiesOnly=yes", "-i", str(folder / "key")]
    askpass = folder / "askpass"
    file_io.write_atomic(askpass, f'#!/bin/sh\nprintf "%s\\n" "${_PASSPHRASE_VARIABLE}"\n'.encode(), 0o700)
    return {
        "GIT_SSH_COMMAND": shlex.join(argv),
        "SSH_ASKPASS": str(askpass),
        "SSH_ASKPASS_REQUIRE": "force",
        _PASSPHRASE_VARIABLE: account.resolve_parameter_tags(destination.key_password or "", where),
    }


def _build_variables(account: Account, destination: GitDestination, folder: Path) -> dict[str, str]:
    access = account.git_access()
    access.add_setting("user.name", destination.author_name)
    access.add_setting("user.email", destination.author_email)
    if destination.is_ssh:
        return access.variables() | _build_ssh_variables(account, destination, folder)
    account.add_repository_access(access, destination)
    return access.variables()


def _fetch_start(repository: BareRepository, branch_ref: str) -> tuple[str | None, bool]:
    """Fetch the branch, or else the default branch to start it from. Return any commit, and which it was."""
    listing = repository.run("ls-remote", "--", repository.url, branch_ref, "HEAD").decode().split()
    ref = next((ref for ref in (branch_ref, "HEAD") if ref in listing), None)
    if not ref:
        return None, False
    repository.run("fetch", "--quiet", "--depth=1", "--", repository.url, ref)
    return repository.run("rev-parse", "FETCH_HEAD").decode().strip(), ref == branch_ref


def _commit_files(
    repository: BareRepository, branch_ref: str, folder: str, index_entries: bytes
) -> str | None:
    """Return the commit to push, or None if the branch has these files already."""
    parent, has_branch = _fetch_start(repository, branch_ref)
    repository.run("read-tree", parent or "--empty")
    old_tree = repository.run("write-tree")
    old_paths = repository.run("ls-files", "-z", "--", folder).split(b"\0")[:-1]
    removals = b"".join(b"0 %s\t%s\0" % (b"0" * len(old_tree.strip()), path) for path in old_paths)
    repository.run("update-index", "-z", "--index-info", stdin=removals + index_entries)
    tree = repository.run("write-tree")
    if tree == old_tree:
        return None if has_branch else parent
    options = ["--no-gpg-sign", "-m", f"Update {folder}", *(["-p", parent] if parent else [])]
    return repository.run("commit-tree", *options, tree.decode().strip()).decode().strip()


def push_files(
    account: Account, destination: GitDestination, branch: str, folder: str, files: Mapping[str, bytes]
) -> None:
    """Make ``folder`` on a branch hold exactly ``files``. Nothing is committed if it does already."""
    branch_ref = f"refs/heads/{branch}"
    with tempfile.TemporaryDirectory(dir=account.folder, prefix="destination-") as name:
        variables = _build_variables(account, destination, Path(name))
        repository = BareRepository(
            destination.url, Path(name, "git"), variables, account.settings.timeouts.git
        )
        repository.run("init", "--quiet", "--bare")
        index_entries = b"".join(
            b"100644 %s\t%s\0"
            % (repository.run("hash-object", "-w", "--stdin", stdin=data).strip(), (folder + path).encode())
            for path, data in files.items()
        )
        for attempts_left in reversed(range(_ATTEMPTS)):
            commit = _commit_files(repository, branch_ref, folder, index_entries)
            try:
                if commit:
                    repository.run(
                        "push", "--quiet", "--no-verify", "--", repository.url, f"{commit}:{branch_ref}"
                    )
                return
            except EstateError as error:
                if not attempts_left:
                    raise
                account.log_masked_failure(error)
