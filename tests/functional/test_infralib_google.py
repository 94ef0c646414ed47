"""Steps on Cloud Deploy and Cloud Run, against the Google stand-in."""

import json
from dataclasses import replace

import pytest

from estate_lab.infralib.google import Google
from saltext_estate.core.edits import Edits
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.config import Settings


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Google(tmp_path_factory.mktemp("google")) as lab:
        yield lab


@pytest.fixture
def lab(server, monkeypatch):
    for name, value in server.environ.items():
        monkeypatch.setenv(name, value)
    server.reset()
    yield server
    assert server.violations == []


def connect(lab, prefix="dev", **settings):
    return clouds.connect(Settings(**{**lab.settings, **settings}), prefix)


def changes(action, *arguments, test=False):
    action(*arguments, edits := Edits(test))
    return edits.changes


def prepared(lab, prefix="dev"):
    cloud = connect(lab, prefix)
    changes(cloud.converge)
    changes(cloud.pipelines.converge)
    return cloud


@pytest.fixture
def cloud(lab):
    return prepared(lab)


def build(name="dev-apps", **more):
    """Of Applications, which the image only counts."""
    variables = {"TF_VAR_prefix": name, "KUBERNETES_CLUSTER_NAME": "gke", "ARGOCD_NAMESPACE": "argocd"}
    return replace(Build(name, True, None, "entigolabs/entigo-infralib-google", "v1.20.0", variables), **more)


def ensured(cloud, step):
    cloud.put(f"steps/{step.name}/a.yaml", b"kind: Application")
    changes(cloud.pipelines.ensure, step)
    return step


def plan(cloud, step, lines=None):
    lines = [] if lines is None else lines
    return cloud.pipelines.plan(step, lines.append, lambda: any(" to destroy." in line for line in lines))


def resources(cloud, step):
    return [one["name"] for one in json.loads(cloud.get(cloud.state_key(step.name)).data)["resources"]]


def test_opentofu_applies_and_destroys_and_nothing_is_left(lab, cloud):
    step, lines, pipelines = build("dev-net", is_apps=False), [], cloud.pipelines
    cloud.put(
        "steps/dev-net/main.tf", b'terraform {\nbackend "gcs" {}\n}\nresource "terraform_data" "it" {}\n'
    )
    backend = "".join(f'{key} = "{value}"\n' for key, value in cloud.backend(step.name)[1].items())
    cloud.put("steps/dev-net/backend.conf", backend.encode())
    changes(pipelines.ensure, step)
    execution = plan(cloud, step, lines)
    assert "Plan: 1 to add, 0 to change, 0 to destroy." in lines
    assert (pipelines.phase(step, execution), lab.waiting(step.name)) == ("waiting", True)
    pipelines.apply(step, execution, lines.append)
    assert (pipelines.phase(step, execution), resources(cloud, step)) == ("applied", ["it"])
    assert any(line.startswith("Apply complete!") for line in lines)

    step = replace(step, destroy=True)
    execution = plan(cloud, step)
    assert (pipelines.phase(step, execution), resources(cloud, step)) == ("waiting", ["it"])
    pipelines.apply(step, execution, lines.append)
    assert resources(cloud, step) == []
    assert lab.commands == [f"dev-net {one}" for one in ("plan", "apply", "plan-destroy", "apply-destroy")]

    changes(pipelines.service_account)
    assert pipelines.remove(True, Edits(False)) + pipelines.remove_bucket(Edits(False)) == []
    assert (lab.leftovers(), lab.operations.open) == ([], set())
