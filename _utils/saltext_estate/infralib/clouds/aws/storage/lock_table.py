"""The DynamoDB table in which Terraform locks its states."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.resource_changes import CloudResource

_KEY_SCHEMA = [{"AttributeName": "LockID", "KeyType": "HASH"}]
_USABLE_STATUSES = ("ACTIVE", "UPDATING")
_CREATION_SECONDS = 300


class LockTable:
    """Creates the table, and removes the locks that a killed Terraform has left in it."""

    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self.name = name

    def _call_if_exists(self, operation: str, **arguments: Any) -> dict[str, Any]:
        not_found = ("ResourceNotFoundException",)
        return self._api.call_ignoring(
            not_found, "dynamodb", operation, self.name, TableName=self.name, **arguments
        )

    def _get_status(self) -> str | None:
        table = self._call_if_exists("describe_table").get("Table")
        if table and table["KeySchema"] != _KEY_SCHEMA:
            raise EstateError(
                f"The DynamoDB table {self.name} cannot hold Terraform's locks: its key must be LockID alone."
            )
        return str(table["TableStatus"]) if table else None

    def _create_if_missing(self) -> None:
        """Create the table if it is missing, and raise TransientError until it can be used."""
        status = self._get_status()
        if not status:
            self._api.call_ignoring(
                ("ResourceInUseException",),  # another run has just created it
                "dynamodb",
                "create_table",
                self.name,
                TableName=self.name,
                BillingMode="PAY_PER_REQUEST",
                KeySchema=_KEY_SCHEMA,
                AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
                Tags=[{"Key": TAG_KEY, "Value": TAG_VALUE}],
            )
            status = self._get_status()
        if status not in _USABLE_STATUSES:
            raise TransientError(
                f"The DynamoDB table {self.name} is {status or 'missing'} after {_CREATION_SECONDS} s."
            )

    def ensure(self, recorder: Recorder) -> None:
        """Create the table if it is missing, and wait until it can be used."""
        status = self._get_status()
        if status not in _USABLE_STATUSES:
            CloudResource(recorder, "lock table", self.name).create(
                lambda: retry_until(Deadline(_CREATION_SECONDS), self._create_if_missing, longest_pause=2),
                status and status.lower(),
            )

    def unlock(self, state_path: str, recorder: Recorder) -> None:
        """Delete the lock of the state at ``BUCKET/KEY``. Its digest is a separate item, which stays."""
        key = {"LockID": {"S": state_path}}
        if "Item" in self._call_if_exists("get_item", Key=key, ConsistentRead=True):
            lock = CloudResource(recorder, "lock", state_path, f"lock of {state_path}")
            lock.delete(lambda: self._call_if_exists("delete_item", Key=key), "held")
