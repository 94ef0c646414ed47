"""The DynamoDB table in which Terraform locks its states."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE

_KEY_SCHEMA = [{"AttributeName": "LockID", "KeyType": "HASH"}]
_USABLE = ("ACTIVE", "UPDATING")
_PATIENCE = 300  # seconds


class _NotReady(EstateError):
    pass


class Table:
    def __init__(self, api: Api, name: str) -> None:
        self._api, self.name = api, name

    def _find(self, operation: str, **arguments: Any) -> dict[str, Any]:
        missing = ("ResourceNotFoundException",)
        return self._api.find(missing, "dynamodb", operation, self.name, TableName=self.name, **arguments)

    def _status(self) -> str | None:
        if (table := self._find("describe_table").get("Table")) and table["KeySchema"] != _KEY_SCHEMA:
            raise EstateError(
                f"The DynamoDB table {self.name} is no lock table: its key must be LockID alone."
            )
        return str(table["TableStatus"]) if table else None

    def _make_usable(self) -> None:
        if not (status := self._status()):
            self._api.find(
                ("ResourceInUseException",),  # another run was first
                "dynamodb",
                "create_table",
                self.name,
                TableName=self.name,
                BillingMode="PAY_PER_REQUEST",
                KeySchema=_KEY_SCHEMA,
                AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
                Tags=[{"Key": TAG_KEY, "Value": TAG_VALUE}],
            )
            status = self._status()
        if status not in _USABLE:
            raise _NotReady(f"The DynamoDB table {self.name} is {status or 'missing'} after {_PATIENCE} s.")

    def converge(self, edits: Edits) -> None:
        if (status := self._status()) not in _USABLE:
            edits.do(
                f"lock table {self.name}",
                status and status.lower(),
                "created",
                lambda: retry(self._make_usable, _NotReady, Deadline(_PATIENCE), longest_pause=2),
            )

    def unlock(self, state: str, edits: Edits) -> None:
        """``state`` is the bucket and the key. The state's digest is another item, which stays."""
        key = {"LockID": {"S": state}}
        if "Item" in self._find("get_item", Key=key, ConsistentRead=True):
            edits.do(f"lock of {state}", "held", None, lambda: self._find("delete_item", Key=key))
