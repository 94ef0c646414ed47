"""Connecting to Kubernetes. The API itself is tested against a real server, under tests/functional."""

import json

import pytest

from saltext_estate.core.errors import InputError, TransientError
from saltext_estate.core.net import kube


@pytest.mark.parametrize("text", [None, "", "token: s3cret: x", "users: [s3cret]"])
def test_an_unusable_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    path = tmp_path / "admin.conf"
    if text is not None:
        path.write_text(text)
    with (
        pytest.raises(InputError, match=r"admin\.conf is not a usable kubeconfig") as caught,
        kube.connect(path),
    ):
        pass
    assert "s3cret" not in str(caught.value)


def test_an_api_server_that_is_down_is_a_transient_error(tmp_path, closed_port):
    config = {
        "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{closed_port}"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    }
    path = tmp_path / "admin.conf"
    path.write_text(json.dumps(config))
    with kube.connect(path, direct=True) as api, pytest.raises(TransientError, match="Connection refused"):
        api.get("/version")
