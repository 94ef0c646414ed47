"""The IAM role that a CI/CD system assumes, in the place of a user with a key."""

from __future__ import annotations

import re
from functools import partial

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.aws.names import ResourceNames
from saltext_estate.infralib.clouds.pipelines import IdentityOptions
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .cicd_user import key_parameter_names
from .iam import Iam
from .policies import cicd_user_statements

_PRINCIPAL = re.compile(r"arn:[\w-]+:(iam|sts)::\d{12}:\S+")


def ensure(cloud: Cloud, iam: Iam, names: ResourceNames, options: IdentityOptions, recorder: Recorder) -> str:
    """Ensure the role and its policy, and only then delete the user if that is asked for."""
    principal = str(options.trust_role)
    if not _PRINCIPAL.fullmatch(principal):
        raise InputError("trust_role: need an ARN such as arn:aws:iam::123456789012:role/ci.")
    name = names.iam_name("service-account")
    iam.ensure_assumable_role(
        name, principal, cicd_user_statements(names), options.rotate_credentials, recorder
    )
    if options.remove_user:
        iam.remove("user", name, recorder)
        for parameter in filter(cloud.get_parameter, key_parameter_names(names)):
            CloudResource(recorder, "parameter", parameter).delete(partial(cloud.delete_secret, parameter))
    elif iam.find("user", name):
        recorder.warnings.append(f"The user {name} keeps its keys. To delete it, pass remove_user=True.")
    return f"{principal} may assume {names.role_arn('service-account')}"
