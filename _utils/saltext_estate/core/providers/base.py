"""The class that each system's ``provider.py`` subclasses. It is the system's only face to ``estate``."""

from __future__ import annotations

import pkgutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from saltext_estate.core.errors import InputError

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.runtime.pillar_loader import Pillar

    from .machines import VirtualMachines
    from .minion import Minion
    from .stage import Snapshot, Stage
    from .stage_run import StageRun

PillarPath = tuple[Any, ...]

# The operations that every provider handles
CONVERGE = "converge"
LIST_NODES = "list_nodes"
FORGET = "forget"

_FORGET_TIMEOUT = 600  # seconds


class Requirement(NamedTuple):
    """A Python package: its name for pip, its name for import, and the oldest version that works."""

    distribution: str
    module: str
    minimum_version: str


@dataclass
class Health:
    """The health of one system on one host. The field names are keys of the return."""

    reachable: bool | None = True  # None if it could not be asked
    versions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    certificates: dict[str, dict[str, Any]] = field(default_factory=dict)
    plans: list[dict[str, Any]] = field(default_factory=list)  # to approve: each has id, account and reason


def get_mapping(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the mapping under ``key``, or an empty one if it is missing or is anything else."""
    value = parent.get(key)
    return value if isinstance(value, Mapping) else {}


def keep_scopes(settings: Mapping[str, Any], key: str, scopes: Collection[str]) -> dict[str, Any]:
    """Return unchecked settings with only ``scopes`` left under ``key`` and in the consent lists."""
    kept = dict(settings)
    kept[key] = {name: value for name, value in get_mapping(settings, key).items() if str(name) in scopes}
    for consent_key in ("allow_delete", "allow_replace", "allow_restart"):
        value = kept.pop(consent_key, None)
        names = value if isinstance(value, list) else [value]
        selected = [name for name in names if str(name).partition(":")[0] in scopes]
        if selected or consent_key == "allow_delete":
            kept[consent_key] = selected
    return kept


class Provider:
    """
    One system. A subclass needs a ``name``, ``models``, and ``converge`` or a ``formula``.

    Every job imports every provider's module, so that imports the rest of its system only inside methods.
    The methods that take an unchecked pillar must not fail on a wrong one.
    """

    name: ClassVar[str]
    # Its top-level pillar keys, each with the pydantic model as "module:Class"
    models: ClassVar[Mapping[str, str]]
    formula: ClassVar[str] = ""  # the SLS that highstate includes
    position: ClassVar[int] = 100  # among the systems, in highstate and in output
    after: ClassVar[tuple[str, ...]] = ()  # the systems whose default stages its own waits for
    settings_key: ClassVar[str] = ""  # of its runner's settings, in the pillar of a stage's pillar_id
    accepts_keys: ClassVar[bool] = False  # whether its stages may have accept_keys
    has_named_scopes: ClassVar[bool] = False  # whether a scope, such as a VM, can leave a host's pillar
    extra: ClassVar[str] = ""  # the name of the extra that installs ``packages``, if not the system's
    packages: ClassVar[tuple[Requirement, ...]] = ()
    programs: ClassVar[tuple[str, ...]] = ()

    # Pillar

    def applies(self, pillar: Pillar) -> bool:
        """Return whether an unchecked pillar declares this system. Its runner's settings alone do not."""
        settings_name = self.settings_key.partition(":")[2]
        return self.name in pillar and set(get_mapping(pillar, self.name)) != {settings_name}

    def scopes(self, host: str, pillar: Pillar) -> list[str]:
        """Return the devices, VMs, clusters or accounts in an unchecked pillar, or else the host itself."""
        return [host]

    def absent_scopes(self, pillar: Pillar) -> list[str]:
        """Return the scopes that pillar wants deleted, so that an apply can put their deletions in order."""
        return []

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of a pillar that has one of this system's keys."""
        from saltext_estate.core.config import validation

        for key in self.models:
            if key in pillar:
                validation.load(self.model(key), pillar[key], key, diagnostics, resolve_sdb)

    def validate_across_hosts(self, host: str, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        """Add the errors that show only beside other hosts' pillar. It needs ``has_named_scopes``."""

    def model(self, key: str) -> Any:
        """Import and return the model of a top-level pillar key."""
        return pkgutil.resolve_name(self.models[key])

    def allowed_keys(self, key: str) -> set[str]:
        """Return the keys that are allowed directly under a top-level pillar key."""
        return set(self.model(key).model_fields)

    def annotation_at(self, path: PillarPath) -> Any:
        """Return the type annotation of the value at a pillar path, or None if no model describes it."""
        from saltext_estate.core.config import model_types

        return model_types.descend(self.model(path[0]), path[1:])

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Return the part of a pillar that these scopes depend on, by top-level key. A saved plan pins it."""
        return {key: pillar.get(key) for key in self.models}

    def unnamed_files(self, pillar: Pillar) -> Iterable[str]:
        """Return the ``salt://`` files and folders that ``pillar_of`` brings in without naming them."""
        return ()

    def applied_sls(self) -> str:
        """Return the SLS that a stage applies, if any. A saved plan pins it, with its folder."""
        return self.formula

    # What estate.doctor checks

    def program_choices(self, pillar: Pillar) -> list[tuple[str, ...]]:
        """Return the programs that a host with this pillar needs. Each tuple holds alternatives."""
        return [(program,) for program in self.programs]

    def other_minions(self, pillar: Pillar) -> Iterable[str]:
        """Return the other minions that do work for an unchecked pillar, and so need the pack."""
        return ()

    def planning_minions(self, host: str, pillar: Pillar) -> Iterable[str]:
        """Return the minions that every plan of a host asks. A plan pings them first, all at once."""
        return [host]

    # On the master

    def prepare(self, stage: Stage, snapshot: Snapshot) -> None:
        """Read a stage's settings and set its ``waves``, before targets narrow it. Contact no host."""

    def claimed_hosts(self, stage: Stage, snapshot: Snapshot) -> Collection[str]:
        """Return the hosts that no other stage may work on at the same time."""
        return stage.hosts

    def run(self, run: StageRun) -> None:
        """
        Plan or apply a stage, and pass the result of each of its scopes to ``run.report``.

        Those include the ``recorded_scopes`` that have left pillar.
        """
        run.converge_in_one_wave(run.stage.hosts)

    def converge_for_cluster(
        self, run: StageRun, host: str, scopes: list[str], dry_run: bool
    ) -> dict[str, Result]:
        """Converge VMs for the stage of their cluster, which has first removed the nodes of any to delete."""
        raise NotImplementedError

    def forget(self, run: StageRun, patterns: Collection[str]) -> None:
        """Drop what ``patterns`` match from the records of the stage's scopes, and report each scope."""
        from saltext_estate.core.waiting import Deadline

        scopes = {host: names for host, names in run.stage.scopes.items() if names}
        if self.has_named_scopes and scopes:  # one that has moved is still on record on its former host
            all_names = sorted({name for names in scopes.values() for name in names})
            scopes = dict.fromkeys(run.snapshot.hosts_by_system[self.name], all_names)
        arguments = {"patterns": list(patterns), "dry_run": run.dry_run}
        run.report(run.call_for_scopes(scopes, FORGET, Deadline(_FORGET_TIMEOUT), arguments))

    def forget_host(self, opts: Mapping[str, Any], host: str) -> None:
        """Drop whatever the master itself has on record about a host that has left pillar."""

    def collect_health(self, stage: Stage, snapshot: Snapshot, seconds: float) -> dict[str, Health]:
        """Return the health of each host of a stage, which has ``seconds`` to answer."""
        from .health import ask_minions

        return ask_minions(snapshot.opts, self.name, stage.hosts, seconds)

    # On a minion

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Answer ``StageRun.call``. A subclass adds its own operations, and passes the others on."""
        from saltext_estate.core.plan.recorder import run_unit

        if operation == LIST_NODES:
            return {"nodes": self.registered_nodes(minion)}
        if operation not in (CONVERGE, FORGET):
            raise InputError(f"operation: {self.name} has no {operation}.")
        results = {}
        for scope in arguments["scopes"][minion.id]:
            work = partial(self.converge, minion, scope)
            if operation == FORGET:
                work = partial(self.forget_in_scope, minion, scope, arguments["patterns"])
            results[scope] = run_unit(work, arguments["dry_run"]).to_wire()
        return {"scopes": results}

    def converge(self, minion: Minion, scope: str, dry_run: bool) -> Result:
        """Bring one scope to its pillar through a ``Recorder``. By default, apply the formula."""
        from .formula import FormulaRun

        return FormulaRun(minion.functions, self.name, scope, self.formula).run(dry_run)

    def recorded_scopes(self, minion: Minion) -> list[str]:
        """With ``has_named_scopes``, return those on record on this minion. Contact no managed system."""
        from saltext_estate.core.plan import ownership

        return ownership.scopes_with_files(minion.opts, self.name)

    def forget_in_scope(self, minion: Minion, scope: str, patterns: Collection[str], dry_run: bool) -> Result:
        """Drop what ``patterns`` match from a scope's record. By default, that is a file on this minion."""
        from saltext_estate.core.plan import ownership, removals
        from saltext_estate.core.plan.recorder import Recorder

        record = ownership.open_file(minion.opts, self.name, scope, dry_run)
        return Recorder(self.name, scope, dry_run).run(
            lambda recorder: removals.forget(recorder, record, patterns)
        )

    def open_machines(self, minion: Minion) -> VirtualMachines:
        """Return this minion's VMs, if the system has VMs on which a cluster's nodes can run."""
        raise NotImplementedError

    def registered_nodes(self, minion: Minion) -> dict[str, str]:
        """Ask this minion's clusters for their nodes. Return each node's cluster, by its host names."""
        return {}

    def nodes_being_replaced(self, minion: Minion) -> Collection[str]:
        """Return the VMs that an unfinished replacement of a node is working on."""
        return ()

    def check_health(self, minion: Minion, health: Health) -> None:
        """Fill in ``health``. An EstateError becomes one of its problems."""
