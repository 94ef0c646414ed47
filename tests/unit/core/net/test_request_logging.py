"""Each request is logged with its status, and no logger gets a secret from its URL, headers or bodies."""

import io
import json
import traceback
from contextlib import closing

import pytest

from estate_lab.web import Response, Server
from saltext_estate.core.errors import DeadlineError, log_failure
from saltext_estate.core.net import http, kube, rest_api
from saltext_estate.core.waiting import Deadline

SECRET = "s3cret-value"


def serve(*responses):
    queue = iter(responses)
    return Server(lambda request: next(queue), None)


def download(url, seconds=20):
    file = io.BytesIO()
    downloader = http.Downloader(url, {"Private-Token": SECRET})
    downloader.download(f"{url}/file?signature={SECRET}", file, 100, Deadline(seconds))
    return file.getvalue()


def post(url, seconds=20):
    with closing(rest_api.RestClient(url, {"Authorization": SECRET}, True, str, seconds)) as api:
        return api.request_json("POST", f"/things?key={SECRET}", json={"plain": SECRET})


def write_kubeconfig(path, url):
    config = {
        "clusters": [{"name": "a", "cluster": {"server": url}}],
        "users": [{"name": "a", "user": {"token": SECRET}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    path.write_text(json.dumps(config))
    return path


def test_a_download_with_a_retry_and_a_redirect(debug_log):
    with serve(
        Response(503, headers={"Retry-After": "0"}),
        Response(302, headers={"Location": f"/moved?signature={SECRET}"}),
        Response(200, SECRET.encode()),
    ) as server:
        assert download(server.url) == SECRET.encode()
    assert server.requests[0].headers["Private-Token"] == SECRET
    assert [message for message in debug_log.messages if " answered " in message] == [
        f"GET {server.url}/file answered 503",
        f"GET {server.url}/file answered 302",
        f"GET {server.url}/moved answered 200",
    ]
    assert "Attempt 1 failed, retrying in 0.00 s: HttpStatusError: status 503" in debug_log.text
    assert SECRET not in debug_log.text


def test_a_signed_query_with_an_apostrophe(debug_log):
    location = f"/moved?name=UTF-8''agent.deb&signature={SECRET}"
    with serve(Response(302, headers={"Location": location}), Response(200, b"package")) as server:
        assert download(server.url) == b"package"
    assert SECRET not in debug_log.text


def test_the_warning_about_a_malformed_header_has_no_query(debug_log):
    headers = {"Not a name": "x", "Content-Location": f"/moved?signature={SECRET}", "Connection": "close"}
    with serve(Response(404, headers=headers)) as server, pytest.raises(http.HttpStatusError):
        download(server.url)
    assert "Failed to parse headers" in debug_log.text
    assert SECRET not in debug_log.text


def test_an_api_call_with_a_retry(debug_log):
    with serve(Response(429, SECRET.encode()), Response.json(201, {"plain": SECRET})) as server:
        assert post(server.url) == {"plain": SECRET}
    assert f"POST {server.url}/things answered 429" in debug_log.messages
    assert f"POST {server.url}/things answered 201" in debug_log.messages
    assert SECRET not in debug_log.text


@pytest.mark.parametrize("call", [download, post])
def test_a_server_that_is_down_leaves_the_systems_reason_and_no_query(call, closed_port, debug_log):
    with pytest.raises(DeadlineError, match="cannot be reached: Connection refused") as caught:
        call(f"http://127.0.0.1:{closed_port}", 0)
    log_failure(caught.value)
    assert "Caused by ConnectionRefusedError: Connection refused" in debug_log.text
    assert SECRET not in debug_log.text + "".join(traceback.format_exception(caught.value))


def test_kubernetes_calls(tmp_path, debug_log):
    path = "/api/v1/namespaces/a/secrets/b"
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}, "stringData": {"a": SECRET}}
    with (
        serve(Response.json(200, manifest), Response.json(422, {"message": f"{SECRET} is wrong"})) as server,
        kube.connect(write_kubeconfig(tmp_path / "admin.conf", server.url), direct=True) as api,
    ):
        assert api.get(path) == manifest
        with pytest.raises(kube.RejectedError) as caught, kube.errors_named_for(manifest):
            api.server_side_apply(path, manifest, dry_run=True)
    log_failure(caught.value)
    assert SECRET in server.requests[0].headers["Authorization"]
    assert f"GET {path} answered 200" in debug_log.messages
    assert f"PATCH {path} (dry run) answered 422" in debug_log.messages
    assert "Caused by UnprocessibleEntityError: status 422" in debug_log.text
    assert SECRET not in debug_log.text
