"""Gives each change of a step its address: ``infralib:ACCOUNT:step:STEP/NAME``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from saltext_estate.core.plan.changes import Action, Address, Change, Deferred, Diff
from saltext_estate.core.plan.recorder import Details, Recorder
from saltext_estate.core.redaction import Redactor
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.executors.base import PlannedChange
from saltext_estate.infralib.pillar import KEY

if TYPE_CHECKING:
    from typing_extensions import Unpack

_KIND = "step"


def get_prefix(account: Account, step_name: str) -> Address:
    """Return what the addresses of a step's changes start with."""
    return Address(KEY, account.scope, _KIND, f"{step_name}/")


def defer_step(account: Account, step_name: str, reason: str) -> Deferred:
    """Return the entry that defers all of a step's changes."""
    return Deferred(get_prefix(account, step_name), reason)


@dataclass
class StepRecorder(Recorder):
    """Records one step's changes. Those to its pipeline share its prefix, so one deferral covers them all."""

    name_prefix: str = ""
    redactor: Redactor = field(default_factory=Redactor)

    @classmethod
    def for_step(cls, account: Account, step_name: str, dry_run: bool) -> StepRecorder:
        """Return a new recorder, which shares the account's warnings."""
        prefix = get_prefix(account, step_name)
        return cls(
            prefix.system,
            prefix.scope,
            dry_run,
            warnings=account.warnings,
            name_prefix=prefix.name,
            redactor=account.redactor,
        )

    def describe(
        self, action: Action, kind: str, name: str, attributes: Mapping[str, Diff], **details: Unpack[Details]
    ) -> Change:
        """Return a change within the step. Its name is masked, since a resource's key can be a secret."""
        masked_name = self.redactor.mask_known_secrets(f"{kind} {name}" if kind else name)
        return super().describe(action, _KIND, self.name_prefix + masked_name, attributes, **details)

    def describe_planned(self, planned_changes: Iterable[PlannedChange]) -> list[Change]:
        """Return the changes of an executor's plan, without recording them."""
        mask = self.redactor.mask_known_secrets
        return [
            self.describe(
                planned.action,
                "",
                planned.name,
                {**planned.attributes, **planned.details},
                desired={mask(name): value for name, value in planned.desired.items()},
                identity=planned.identity,
                path=planned.path,
                importing=planned.importing,
            )
            for planned in planned_changes
        ]
