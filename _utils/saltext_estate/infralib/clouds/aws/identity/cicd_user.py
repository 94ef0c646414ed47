"""The IAM user for CI/CD systems. Its access key is stored in SSM, and goes nowhere else."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.aws.names import ResourceNames
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .iam import Iam
from .policies import cicd_user_statements

# The user has this tag while a key is being created. It lists the earlier keys, which may be in use.
# So after a crash, any other key is known to be ours and can be deleted.
_EARLIER_KEYS_TAG = "saltext-estate-earlier-keys"
_MAX_KEYS = 2


def key_parameter_names(names: ResourceNames) -> tuple[str, str]:
    """Return the names of the SSM parameters that hold the key's id and its secret."""
    folder = f"/entigo-infralib/{names.iam_name('service-account')}"
    return f"{folder}/access_key_id", f"{folder}/secret_access_key"


@dataclass(frozen=True)
class _KeyWriter:
    """Creates and stores a user's key, in steps that a later run can finish."""

    cloud: Cloud
    iam: Iam
    names: ResourceNames
    user_name: str
    earlier_ids: list[str]  # of the keys that may be in use

    def _delete_lost_keys(self, except_id: str) -> None:
        for key_id in self.iam.list_access_keys(self.user_name).keys() - {*self.earlier_ids, except_id}:
            self.iam.delete_access_key(self.user_name, key_id)

    def finish(self, new_id: str) -> None:
        """Delete any other key that a creation has made, and then the tag."""
        self._delete_lost_keys(except_id=new_id)
        self.iam.call("untag_user", "user", self.user_name, TagKeys=[_EARLIER_KEYS_TAG])

    def create(self) -> None:
        """Create a key and store it."""
        id_parameter, secret_parameter = key_parameter_names(self.names)
        tag = {"Key": _EARLIER_KEYS_TAG, "Value": " ".join(self.earlier_ids) or "none"}
        self.iam.call("tag_user", "user", self.user_name, Tags=[tag])
        self._delete_lost_keys(except_id="")
        key = self.iam.call("create_access_key", "user", self.user_name)["AccessKey"]
        self.cloud.put_secret(secret_parameter, key["SecretAccessKey"])
        self.cloud.put_secret(id_parameter, key["AccessKeyId"])  # last: a stored id means a stored secret
        self.finish(key["AccessKeyId"])


def ensure(cloud: Cloud, iam: Iam, names: ResourceNames, rotate: bool, recorder: Recorder) -> str:
    """Ensure the user, its policy and a stored key. ``rotate`` stores a new key, and deletes the others."""
    user_name = names.iam_name("service-account")
    id_parameter, secret_parameter = key_parameter_names(names)
    user = iam.ensure_user(user_name, cicd_user_statements(names), recorder)
    key_statuses = iam.list_access_keys(user_name) if user else {}
    tagged_ids = next(
        (tag["Value"].split() for tag in user.get("Tags", []) if tag["Key"] == _EARLIER_KEYS_TAG), None
    )
    earlier_ids = [key_id for key_id in key_statuses if tagged_ids is None or key_id in tagged_ids]
    stored = cloud.get_parameter(id_parameter)
    stored_id = stored.value if stored and cloud.get_parameter(secret_parameter) else ""
    writer = _KeyWriter(cloud, iam, names, user_name, earlier_ids)
    user_resource = CloudResource(recorder, "user", user_name)

    def delete_key(key_id: str) -> None:
        delete = partial(iam.delete_access_key, user_name, key_id)
        CloudResource(recorder, "key", f"ending in {key_id[-4:]} of {user_name}").delete(delete)

    if rotate and stored_id in key_statuses:
        for key_id in key_statuses.keys() - {stored_id}:  # first, as IAM allows only two
            delete_key(key_id)
        user_resource.update(replace(writer, earlier_ids=[stored_id]).create, MASK, MASK, "key")
        delete_key(stored_id)
    elif stored_id not in key_statuses or stored_id in (tagged_ids or ()):
        if len(earlier_ids) >= _MAX_KEYS:
            raise EstateError(
                f"The user {user_name} has {_MAX_KEYS} keys, which is IAM's limit, and neither is stored in "
                f"{secret_parameter}. Delete one that is not in use, and run again."
            )
        user_resource.update(writer.create, None, MASK, "key")
        for key_id in earlier_ids if rotate else ():
            delete_key(key_id)
    elif tagged_ids is not None:
        user_resource.update(partial(writer.finish, stored_id), "unfinished", MASK, "key")
    elif key_statuses[stored_id] != "Active":
        recorder.warnings.append(f"The stored key of {user_name} is inactive. Delete it to get a new one.")
    return f"its key is in the SSM parameters {id_parameter} and {secret_parameter}"
