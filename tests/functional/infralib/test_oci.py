"""Sources in a real OCI registry, from which the real OpenTofu fetches the modules."""

import base64
import itertools
from types import SimpleNamespace

import pytest
import yaml
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from estate_lab.infralib.registry import LOGIN, PUBLIC, Registry
from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.render import argocd, oci_proxy
from saltext_estate.infralib.sources import oci_repository
from saltext_estate.infralib.sources.oci_client import OciClient
from saltext_estate.infralib.sources.oci_repository import OciRepository
from tests.functional.infralib.testbed import apps_step, terraform_step, thing_module

AUTHORITY = CertificateAuthority("registry")
NUMBERS = itertools.count()
CHART = {"modules/k8s/web/Chart.yaml": "name: web\n", "modules/k8s/web/charts/db/Chart.yaml": "name: db\n"}


def release_files(value):
    proxy = modules.module_files("aws/ecr-proxy", "", {"ghcr_registry": '"proxy.example/ghcr"'})
    return {
        "providers/base.tf": modules.BASE_TF,
        **thing_module(defaults=f"value: {value}"),
        **CHART,
        **proxy,
    }


@pytest.fixture(scope="module")
def registries(tmp_path_factory):
    with (
        Registry(tmp_path_factory.mktemp("token"), AUTHORITY, "token") as with_tokens,
        Registry(tmp_path_factory.mktemp("basic"), AUTHORITY, "basic") as with_passwords,
    ):
        yield {"token": with_tokens, "basic": with_passwords}


@pytest.fixture
def oci(request, bed, registries):
    """Publish a first release, and make it the bed's only source."""
    scheme, folder = getattr(request, "param", ("token", PUBLIC))
    registry = registries[scheme]
    path = f"{folder}/modules-{next(NUMBERS)}"
    login = {} if folder == PUBLIC else {"username": LOGIN[0], "password": LOGIN[1]}
    source = {"url": f"oci://{registry.host}/{path}", "ca_file": "registry.pem", **login}
    bed.write("ca-certificates/registry.pem", AUTHORITY.pem)
    bed.declare(terraform_step("one", approve="never"), sources=[source])

    def release(tag, value):
        return registry.release(path, tag, release_files(value))

    return SimpleNamespace(
        source=source, release=release, digest=release("1.0.0", 1), host=registry.host, path=path
    )


EACH_LOGIN = pytest.mark.parametrize(
    "oci", [("token", PUBLIC), ("token", "own"), ("basic", "own")], ids="-".join, indirect=True
)


@EACH_LOGIN
def test_a_source_is_run_updated_taken_over_and_destroyed(bed, oci, caplog):
    caplog.set_level("DEBUG")
    returns = [bed.run()]
    assert (bed.things("one"), bed.versions("one")) == ({"a": 1}, {"a": "v1.0.0"}), returns
    assert f'source = "{oci.source["url"]}/demo/thing?tag=1.0.0"' in bed.stored("steps/t-one/main.tf")
    oci.release("1.1.0", 2)
    oci.release("latest", 2)
    returns.append(bed.update())
    assert (bed.things("one"), bed.versions("one")) == ({"a": 2}, {"a": "v1.1.0"})
    bed.use_bucket_config()
    assert bed.plan()["status"] == "ok"
    returns.append(bed.destroy("t"))
    assert bed.things("one") == {}
    seen = f"{returns} {caplog.text} {bed.stored('config.yaml')}"
    assert LOGIN[1] not in seen
    assert base64.b64encode(":".join(LOGIN).encode()).decode() not in seen


def test_digests_name_the_modules_even_after_their_tag_has_moved(bed, oci):
    oci.source["use_oci_digests"] = True
    assert "/demo/thing?digest=sha256:" in bed.rendered("one", "main.tf")
    del oci.source["use_oci_digests"]
    oci.source |= {"version": oci.digest, "force_version": True}
    oci.release("1.0.0", 2)
    bed.run()
    assert bed.things("one") == {"a": 1}
    bed.declare(apps_step({"name": "web", "source": "web"}))
    assert bed.application_source("web")["targetRevision"] == "1.0.0"


@pytest.mark.parametrize("oci", [("token", "own"), ("basic", "own")], ids="-".join, indirect=True)
def test_a_wrong_or_missing_login_is_named(bed, oci):
    oci.source["password"] = "wr0ng-password"
    with pytest.raises(CommandExecutionError, match="Check the source's url, username and password"):
        bed.run()
    del oci.source["username"], oci.source["password"]
    with pytest.raises(CommandExecutionError, match="Check the source's url, username and password"):
        bed.run()
    assert bed.server.writes == []


def test_the_registry_must_be_trusted(bed, oci):
    del oci.source["ca_file"]
    (bed.folder / "root/ca-certificates/registry.pem").unlink()
    with pytest.raises(CommandExecutionError, match=r"cannot be read.*certificate"):
        bed.render()


def test_an_application_names_its_chart_and_helm_gets_the_whole_package(bed, oci, tmp_path):
    bed.declare(apps_step({"name": "web", "source": "web"}))
    source = bed.application_source("web")
    assert (source["repoURL"], source["chart"], source["targetRevision"], source.get("path")) == (
        f"{oci.host}/{oci.path}/k8s",
        "web",
        "1.0.0",
        None,
    )
    client = OciClient(oci.host, oci.path, None, bed.folder / "root/ca-certificates/registry.pem", 30)
    repository = OciRepository(Source(url=oci.source["url"]), tmp_path, client)
    assert set(repository.read_chart("v1.0.0", "modules/k8s/web")) == {"Chart.yaml", "charts/db/Chart.yaml"}


@pytest.mark.parametrize("login", [None, GitLogin("oci://r.example/m", "me", "pass")])
def test_argo_cd_gets_a_secret_even_for_a_public_registry(login):
    secret = yaml.safe_load(argocd.render_repository_secret("oci://r.example/m", login)[1])
    data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
    assert (data["type"], data["enableOCI"], data["url"]) == ("helm", "true", "r.example/m/k8s")
    assert data.get("password") == (login and login.password)


def test_a_move_from_git_to_the_registry_keeps_the_applied_release(bed, oci):
    bed.release("v1.0.0", thing_module(defaults="value: 1"))
    bed.pillar["sources"] = [bed.source(bed.url)]
    bed.run()
    oci.release("1.1.0", 2)
    bed.pillar["sources"] = [oci.source]
    assert (bed.run()["summary"], bed.versions("one")) == ("1 unchanged", {"a": "v1.0.0"})
    assert oci.source["url"] in bed.stored("state.yaml")
    bed.update()
    assert bed.things("one") == {"a": 2}


def test_a_proxy_serves_every_step_but_its_own(bed, oci, monkeypatch):
    monkeypatch.setattr(oci_proxy, "_OUTPUTS_BY_REGISTRY", {oci.host: "ghcr_registry"})
    bed.declare(terraform_step("proxy", source="aws/ecr-proxy"), terraform_step("one"))
    bed.run()
    bed.pillar["use_oci_proxy"] = True
    with pytest.raises(CommandExecutionError, match="only the cloud's pipelines can log in"):
        bed.run()
    assert f"oci://{oci.host}/{oci.path}/aws/ecr-proxy?" in bed.rendered("proxy", "main.tf")
    assert f"oci://proxy.example/ghcr/{oci.path}/demo/thing?" in bed.rendered("one", "main.tf")


def test_a_release_past_the_limit_is_not_downloaded(bed, oci, monkeypatch):
    oci.release("1.0.0", "something-never-cached")
    monkeypatch.setattr(oci_repository, "MAX_BYTES", 100)
    with pytest.raises(CommandExecutionError, match=r"A layer of .* is larger than"):
        bed.render()


def test_content_must_match_its_digest(tmp_path):
    (tmp_path / "ca.pem").write_text(AUTHORITY.pem)
    with Server(lambda request: Response(200, b"other content"), AUTHORITY) as server:
        client = OciClient(f"127.0.0.1:{server.port}", "m", None, tmp_path / "ca.pem", 30)
        with pytest.raises(EstateError, match="does not have that digest"):
            client.read_layer("index", {"digest": f"sha256:{'0' * 64}"}, 100)
