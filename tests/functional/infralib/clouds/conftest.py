"""One stand-in for each cloud, shared by all of these tests and emptied before each."""

import os
from pathlib import Path

import botocore.loaders
import botocore.session
import pytest

from estate_lab.infralib.aws import Aws
from estate_lab.infralib.google import Google


@pytest.fixture(scope="session")
def aws_server(tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as server:
        yield server


@pytest.fixture(scope="session")
def google_server(tmp_path_factory):
    with Google(tmp_path_factory.mktemp("google")) as server:
        yield server


@pytest.fixture(scope="session")
def service_model_loader():
    """Parse botocore's service models once. Each new session would otherwise parse them again."""
    return botocore.loaders.create_loader()


def reset_and_isolate(server, monkeypatch, home):
    """Empty a stand-in, and hide the developer's own cloud settings and credentials from the test."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    # The lab's download of OpenTofu must stay where it is, although HOME moves.
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    for name, value in {**server.environ, "HOME": str(home)}.items():
        monkeypatch.setenv(name, value)
    server.reset()


@pytest.fixture
def empty_aws(aws_server, service_model_loader, monkeypatch, tmp_path):
    reset_and_isolate(aws_server, monkeypatch, tmp_path)
    monkeypatch.setattr(botocore.session, "create_loader", lambda search_path: service_model_loader)
    return aws_server


@pytest.fixture
def empty_google(google_server, monkeypatch, tmp_path):
    """Also fail the test if any request has broken the discovery documents."""
    reset_and_isolate(google_server, monkeypatch, tmp_path)
    yield google_server
    assert google_server.violations == []
