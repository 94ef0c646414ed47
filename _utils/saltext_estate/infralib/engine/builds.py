"""Works out how a cloud pipeline runs a step: its image, variables, network and git logins."""

from __future__ import annotations

import re

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin, Network
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.render.step_files import StepRenderer

_FIRST_PER_CLOUD_IMAGE = (1, 16)  # earlier releases have one base image for all clouds
_DEFAULT_VPC_TAGS = {
    "aws": {
        "id": "{{ .toutput.vpc.vpc_id }}",
        "subnet_ids": "[{{ .toptout.vpc.control_subnets | .toutput.vpc.private_subnets }}]",
        "security_group_ids": "[{{ .toutput.vpc.pipeline_security_group }}]",
    },
    "google": {"id": "{{ .toutput.vpc.vpc_name }}", "subnet_ids": "[{{ .toutput.vpc.private_subnets[0] }}]"},
}


def _runs_in_vpc(step: Step) -> bool:
    return step.is_apps if step.vpc.attach is None else step.vpc.attach


def add_default_network(step: Step, cloud_name: str) -> Step:
    """Return the step with each ``vpc`` field that it needs but omits set to an output of the vpc module."""
    if not _runs_in_vpc(step):
        return step
    defaults = {key: tag for key, tag in _DEFAULT_VPC_TAGS[cloud_name].items() if not getattr(step.vpc, key)}
    return step.model_copy(update={"vpc": step.vpc.model_copy(update=defaults)})


def _render_network(renderer: StepRenderer) -> Network | None:
    step = renderer.template.step
    if not _runs_in_vpc(step):
        return None

    def render_ids(key: str) -> tuple[str, ...]:
        text = renderer.render_text(f"vpc:{key}", getattr(step.vpc, key) or "")
        return tuple(re.findall(r'[^\s\[\],"]+', text))

    vpc_ids = render_ids("id")
    subnet_ids = render_ids("subnet_ids")
    security_group_ids = render_ids("security_group_ids")
    if len(vpc_ids) != 1 or not subnet_ids:
        raise InputError(f"step {step.name}, vpc: need one id, and at least one subnet.")
    return Network(vpc_ids[0], subnet_ids, security_group_ids)


def _collect_git_logins(account: Account, renderer: StepRenderer) -> tuple[GitLogin, ...]:
    sources = [release.repository.source for release in renderer.releases.values() if release.repository]
    modules = renderer.template.step.modules
    credentials = [(source.url, source.username, source.password) for source in sources]
    credentials += [(module.source, module.http_username, module.http_password) for module in modules]
    logins_by_url = {
        url: GitLogin(url, *account.resolve_login(url, username, password))
        for url, username, password in credentials
        if username and password
    }
    return tuple(logins_by_url.values())


def _default_image_tag(renderer: StepRenderer) -> str:
    """Return the highest version of the step's public modules, since the image is released with them."""
    public_versions = [
        versions.parse(version)
        for repository, version in renderer.releases.values()
        if repository and repository.source.is_official and not repository.source.forced_ref
    ]
    return str(max(filter(None, public_versions), default="latest"))


def make_build(
    account: Account, renderer: StepRenderer, cluster: str, namespace: str, destroy: bool
) -> Build:
    """Return what the cloud needs to run the renderer's step. ``cluster`` and ``namespace`` are Argo CD's."""
    step = renderer.template.step
    config = account.definition.config
    image = renderer.render_text(
        "base_image_source", step.base_image_source or config.base_image_source or ""
    )
    configured_tag = step.base_image_version or config.base_image_version or ""
    image_tag = renderer.render_text("base_image_version", configured_tag) or _default_image_tag(renderer)
    image_version = versions.parse(image_tag)
    flavour = (
        "base" if image_version and image_version.numbers < _FIRST_PER_CLOUD_IMAGE else account.cloud.name
    )
    variables = {"TF_VAR_prefix": renderer.prefixed_step, "INFRALIB_STEP": step.name}
    if step.is_apps:
        variables |= {"KUBERNETES_CLUSTER_NAME": cluster, "ARGOCD_NAMESPACE": namespace}
    else:
        variables["TERRAFORM_CACHE"] = str(account.settings.terraform_cache).lower()
        if config.uses_opentofu:
            variables["TF_TOOL"] = "tofu"
    logins = _collect_git_logins(account, renderer)
    return Build(
        name=renderer.prefixed_step,
        is_apps=step.is_apps,
        image=image or None,
        default_image=f"entigolabs/entigo-infralib-{flavour}",
        tag=image_tag,
        variables=variables,
        network=_render_network(renderer),
        logins=logins,
        destroy=destroy,
    )
