"""What a cloud needs to know to run a step: its image, variables, network and git logins."""

from __future__ import annotations

import re

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin, Network
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.render.step_files import Renderer

_RELEASES = "github.com/entigolabs/entigo-infralib-release"
_SPLIT_IMAGES = (1, 16)  # from here on, each cloud has its own
_NETWORKS = {
    "aws": {
        "id": "{{ .toutput.vpc.vpc_id }}",
        "subnet_ids": "[{{ .toptout.vpc.control_subnets | .toutput.vpc.private_subnets }}]",
        "security_group_ids": "[{{ .toutput.vpc.pipeline_security_group }}]",
    },
    "google": {"id": "{{ .toutput.vpc.vpc_name }}", "subnet_ids": "[{{ .toutput.vpc.private_subnets[0] }}]"},
}


def is_attached(step: Step) -> bool:
    return step.is_apps if step.vpc.attach is None else step.vpc.attach


def with_network(step: Step, cloud: str) -> Step:
    """Each field that an attached step leaves out comes from the ``vpc`` module."""
    lacking = {key: tag for key, tag in _NETWORKS[cloud].items() if not getattr(step.vpc, key)}
    return step.model_copy(update={"vpc": step.vpc.model_copy(update=lacking)}) if is_attached(step) else step


def _network(renderer: Renderer) -> Network | None:
    if not is_attached(step := renderer.draft.step):
        return None
    own, subnets, groups = (
        tuple(re.findall(r'[^\s\[\],"]+', renderer.text(f"vpc:{key}", getattr(step.vpc, key) or "")))
        for key in ("id", "subnet_ids", "security_group_ids")
    )
    if len(own) != 1 or not subnets:
        raise InputError(f"step {step.name}, vpc: need one id, and at least one subnet.")
    return Network(own[0], subnets, groups)


def _logins(account: Account, renderer: Renderer) -> tuple[GitLogin, ...]:
    sources = [pick.repository.source for pick in renderer.picks.values() if pick.repository]
    given = [(one.url, one.username, one.password) for one in sources]
    given += [(one.source, one.http_username, one.http_password) for one in renderer.draft.step.modules]
    found = {
        url: GitLogin(url, *account.login(url, user, password))
        for url, user, password in given
        if user and password
    }
    return tuple(found.values())


def _tag(renderer: Renderer) -> str:
    """The image is released together with the public modules."""
    public = [
        versions.parse(pick.version)
        for pick in renderer.picks.values()
        if pick.repository and _RELEASES in pick.repository.source.url and not pick.repository.source.forced
    ]
    return str(max(filter(None, public), default="latest"))


def of(account: Account, renderer: Renderer, cluster: str, namespace: str, destroy: bool) -> Build:
    step, config = renderer.draft.step, account.definition.config
    image, tag = (
        renderer.text(key, getattr(step, key) or getattr(config, key) or "")
        for key in ("base_image_source", "base_image_version")
    )
    release = versions.parse(tag := tag or _tag(renderer))
    flavour = "base" if release and release.numbers < _SPLIT_IMAGES else account.cloud.name
    variables = {"TF_VAR_prefix": renderer.name, "INFRALIB_STEP": step.name}
    if step.is_apps:
        variables |= {"KUBERNETES_CLUSTER_NAME": cluster, "ARGOCD_NAMESPACE": namespace}
    else:
        variables |= {"TERRAFORM_CACHE": "true"} | ({"TF_TOOL": "tofu"} if config.enable_opentofu else {})
    default, logins = f"entigolabs/entigo-infralib-{flavour}", _logins(account, renderer)
    return Build(
        renderer.name,
        step.is_apps,
        image or None,
        default,
        tag,
        variables,
        _network(renderer),
        logins,
        destroy,
    )
