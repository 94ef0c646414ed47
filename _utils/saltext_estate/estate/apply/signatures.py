"""Checks that enough of the master's approvers have signed a saved plan, with ``ssh-keygen -Y sign``."""

from __future__ import annotations

import logging
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files

log = logging.getLogger(__name__)

APPROVERS_OPTION = "estate_approvers"
COUNT_OPTION = "estate_approvals"
NAMESPACE = "estate-plan"

_HEADER = "-----BEGIN SSH SIGNATURE-----"
_MAX_SIGNATURES = 20
_MAX_SIGNATURE_BYTES = 2**20
_TIMEOUT = 60  # seconds
_UNCHANGED = "Nothing was changed."


class _Policy(NamedTuple):
    """Who may approve a plan, and how many of them must."""

    signers_path: Path
    signers_text: str
    signer_count: int


class Signature(NamedTuple):
    """One signature in its text form, and what messages call it."""

    label: str
    text: str


class _Signer(NamedTuple):
    name: str
    aliases: set[str]  # all the names that the allowed-signers file gives its key, in lower case
    key: str  # the fingerprint


def _read_policy(opts: Mapping[str, Any]) -> _Policy | None:
    """Return the master's policy, or None if it requires no approval. A wrong one refuses every apply."""
    path = opts.get(APPROVERS_OPTION)
    count = opts.get(COUNT_OPTION)
    if path is None and count is None:
        return None
    if not isinstance(path, str) or not Path(path).is_absolute() or not Path(path).is_file():
        raise InputError(f"master option {APPROVERS_OPTION}: need the full path of an allowed-signers file.")
    if count is not None and (type(count) is not int or count < 1):
        raise InputError(f"master option {COUNT_OPTION}: need a whole number, 1 or more.")
    try:
        return _Policy(Path(path), file_io.read_text(Path(path), path), count or 1)
    except OSError as error:
        raise InputError(
            f"master option {APPROVERS_OPTION}: {path} cannot be read: {error.strerror}."
        ) from error


def parse(value: Any) -> list[Signature]:
    """Return the signatures in the argument ``signatures``, each of which is a file's name or its text."""
    is_text = isinstance(value, str) and _HEADER in value
    items = [value] if is_text else validation.parse_argument("signatures", validation.parse_names, value)
    signatures: list[Signature] = []
    for item in items[: _MAX_SIGNATURES + 1]:
        if _HEADER in item:
            for text in item.split(_HEADER)[1:]:
                signatures.append(Signature(f"Signature {len(signatures) + 1}", _HEADER + text))
            continue
        path = validation.parse_argument("signatures", output_files.parse_path, item)
        try:
            text = file_io.read_text(path, str(path), _MAX_SIGNATURE_BYTES)
        except OSError as error:
            raise InputError(f"signatures: {path} cannot be read: {error.strerror}.") from error
        if _HEADER not in text:
            raise InputError(f"signatures: {path} is not what ssh-keygen -Y sign writes.")
        signatures.append(Signature(str(path), text))
    if len(signatures) > _MAX_SIGNATURES:
        raise InputError(f"signatures: the limit is {_MAX_SIGNATURES}.")
    return signatures


def _run_ssh_keygen(arguments: list[str | Path], data: bytes = b"") -> str | None:
    """Return the output of ``ssh-keygen -Y``, or None if it fails. The signed data must stay bytes."""
    try:
        process = subprocess.run(
            ["ssh-keygen", "-Y", *arguments], input=data, capture_output=True, timeout=_TIMEOUT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EstateError(f"Signatures need OpenSSH's ssh-keygen, 8.2 or later: {error}.") from error
    log.debug("ssh-keygen -Y %s exited %d: %r", arguments[0], process.returncode, process.stderr[-500:])
    return None if process.returncode else process.stdout.decode(errors="replace")


def _write_clean_copy(path: Path, text: str) -> Path:
    """Write text as OpenSSH reads it. It would take a byte order mark for part of a signer's name."""
    path.write_text("".join(f"{line.strip()}\n" for line in text.strip().splitlines()), "utf-8")
    return path


def _verify(signature: Signature, plan_data: bytes, policy: _Policy) -> _Signer:
    """Return who made a signature. Raises InputError unless that is an approver, and it is of this plan."""
    with tempfile.TemporaryDirectory() as folder:
        signature_file = _write_clean_copy(Path(folder, "signature"), signature.text)
        signers_file = _write_clean_copy(Path(folder, "signers"), policy.signers_text)
        if _run_ssh_keygen(["check-novalidate", "-n", NAMESPACE, "-s", signature_file], plan_data) is None:
            raise InputError(
                f"{signature.label} does not match the plan's file. The file has changed since it was "
                f"signed, or it was not signed with -n {NAMESPACE}. {_UNCHANGED}"
            )
        files: list[str | Path] = ["-f", signers_file, "-s", signature_file]
        names = (_run_ssh_keygen(["find-principals", *files]) or "").splitlines()
        for name in names:
            output = _run_ssh_keygen(["verify", *files, "-n", NAMESPACE, "-I", name], plan_data) or ""
            fingerprints = re.findall(r"SHA256:\S+", output)
            if fingerprints:
                return _Signer(name, set(map(str.lower, names)), fingerprints[-1])
    raise InputError(
        f"{signature.label} is from a key that {policy.signers_path} does not allow. {_UNCHANGED}"
    )


def require_approval(opts: Mapping[str, Any], plan_data: bytes, signatures: list[Signature]) -> list[str]:
    """
    Return the names of a plan's signers. ``plan_data`` is its file's content, or empty without a plan.

    Raises InputError if a signature is not valid, a signer is repeated, or the master needs more.
    """
    policy = _read_policy(opts)
    if policy is None:
        if signatures:
            raise InputError(f"signatures: they cannot be checked, as the master has no {APPROVERS_OPTION}.")
        return []
    if not plan_data:
        raise InputError(
            f"plan: this master applies only a saved plan that its approvers have signed. {_UNCHANGED} "
            "Save one with estate.plan save=FILE."
        )
    signers: list[_Signer] = []
    for signature in signatures:
        signer = _verify(signature, plan_data, policy)
        if any(signer.key == other.key or signer.aliases & other.aliases for other in signers):
            raise InputError(f"signatures: {signer.name} has signed twice. {_UNCHANGED}")
        signers.append(signer)
    names = [signer.name for signer in signers]
    if len(names) < policy.signer_count:
        signed_by = f"only {format_names(names)} has signed" if names else "it has none"
        raise InputError(
            f"signatures: this master needs {format_count(policy.signer_count, 'signature')}, and "
            f"{signed_by}. {_UNCHANGED} To sign it: ssh-keygen -Y sign -n {NAMESPACE} -f KEY FILE"
        )
    return names
