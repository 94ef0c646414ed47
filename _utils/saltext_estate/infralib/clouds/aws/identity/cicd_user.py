"""The CI/CD user, whose key goes nowhere but to SSM."""

from __future__ import annotations

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.aws.names import Names

from . import policies
from .iam import Iam

# On the user while a key is being made. It lists the earlier keys, which may be in use, so any other is ours.
_MARK = "saltext-estate-earlier-keys"
_MOST_KEYS = 2


def parameters(names: Names) -> tuple[str, str]:
    folder = f"/entigo-infralib/{names.identity('service-account')}"
    return f"{folder}/access_key_id", f"{folder}/secret_access_key"


def ensure(cloud: Cloud, iam: Iam, names: Names, edits: Edits) -> str:
    name, (id_at, secret_at) = names.identity("service-account"), parameters(names)
    user = iam.ensure_user(name, policies.service_account(names), edits)
    keys = iam.keys(name) if user else {}
    mark = next((tag["Value"].split() for tag in user.get("Tags", []) if tag["Key"] == _MARK), None)
    earlier = [key for key in keys if mark is None or key in mark]
    stored = found.value if (found := cloud.get_parameter(id_at)) and cloud.get_parameter(secret_at) else ""

    def tidy(kept: str) -> None:
        for key in iam.keys(name).keys() - {*earlier, kept}:
            iam.delete_key(name, key)

    def finish(kept: str) -> None:
        tidy(kept)
        iam.call("untag_user", "user", name, TagKeys=[_MARK])

    def make() -> None:
        iam.call("tag_user", "user", name, Tags=[{"Key": _MARK, "Value": " ".join(earlier) or "none"}])
        tidy("")
        key = iam.call("create_access_key", "user", name)["AccessKey"]
        cloud.put_secret(secret_at, key["SecretAccessKey"])
        cloud.put_secret(id_at, key["AccessKeyId"])  # last, since it vouches for the secret
        finish(key["AccessKeyId"])

    if stored not in keys or stored in (mark or ()):
        if len(earlier) >= _MOST_KEYS:
            raise EstateError(
                f"The user {name} has {_MOST_KEYS} keys, which is IAM's limit, and neither is stored in "
                f"{secret_at}. Delete one that is not in use, and run again."
            )
        edits.do(f"user {name} key", None, MASK, make)
    elif mark is not None:
        edits.do(f"user {name} key", "unfinished", MASK, lambda: finish(stored))
    elif keys[stored] != "Active":
        edits.warnings.append(f"The stored key of {name} is inactive. Delete it to get a new one.")
    return f"the SSM parameters {id_at} and {secret_at}"
