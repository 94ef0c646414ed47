"""The Kubernetes API as plain mappings, with server-side apply."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import kubernetes.client
import kubernetes.config.kube_config
import kubernetes.dynamic
import urllib3

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff

from .http import TransientError, root_cause

FIELD_MANAGER = "saltext-estate"

_TIMEOUT = (5, 30)
_PAGE = 500
_SERVERS_OWN = ("managedFields", "resourceVersion", "generation")
# Server-side apply answers 500 to a value of the wrong type or form, and only these words tell.
_MALFORMED = ("typed patch object", "failed to convert new object")
_INVALID = " is invalid: "  # an admission policy answers 422 too, with "is forbidden"

KubeObject = dict[str, Any]


class RejectedError(EstateError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnknownKindError(EstateError):
    """The server does not serve this kind, or not yet."""


class ConflictError(TransientError):
    """Somebody else changed the object first."""


def display_name(item: Mapping[str, Any]) -> str:
    meta = item["metadata"]
    return f"{item['kind']} {'/'.join(filter(None, (meta.get('namespace'), meta['name'])))}"


def is_self_deleting(item: Mapping[str, Any]) -> bool:
    """Return whether the cluster itself removes such an object once it has ended."""
    return (item["apiVersion"], item["kind"]) in (("batch/v1", "Job"), ("v1", "Pod"))


@contextmanager
def errors_named_for(item: KubeObject) -> Iterator[None]:
    """Put an object's name before any error of the block, and mask its secrets there."""
    try:
        yield
    except EstateError as err:
        message = redaction.scrub(str(err), _secret_values(item))
        err.args = (f"{display_name(item)}: {redaction.mask_urls(message)}",)
        raise


def get_condition(item: Mapping[str, Any], kind: str) -> dict[str, str]:
    found = (item.get("status") or {}).get("conditions") or []
    return next((one for one in found if one["type"] == kind), {})


@contextmanager
def connect(kubeconfig: Path, *, direct: bool = False) -> Iterator[KubeClient]:
    """``direct`` ignores the proxy variables, which are meant for the outside world."""
    settings = kubernetes.client.Configuration()
    # The client copies the credentials into files, and removes them only at an exit that jobs never reach.
    with tempfile.TemporaryDirectory(prefix="estate-kube-") as folder:
        try:
            kubernetes.config.kube_config.load_kube_config(
                str(kubeconfig), client_configuration=settings, persist_config=False, temp_file_path=folder
            )
        except Exception as err:  # noqa: BLE001 - it raises anything, and its text may quote the file
            raise InputError(f"{kubeconfig} is not a usable kubeconfig ({type(err).__name__}).") from None
        settings.retries = False
        if direct:
            settings.proxy = None
        with kubernetes.client.ApiClient(settings) as client:
            yield KubeClient(client)


class KubeClient:
    def __init__(self, client: Any) -> None:
        self._client = kubernetes.dynamic.DynamicClient(client, discoverer=lambda client, cache: None)
        self.server: str = client.configuration.host
        self._kinds: dict[tuple[str, str], Mapping[str, Any]] = {}

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Raises ``Transient`` for what another try may not meet."""
        try:
            data = self._client.request(
                method, path, body, serialize=False, _request_timeout=_TIMEOUT, **options
            ).data
        except kubernetes.client.ApiException as err:
            raise self._explain(err) from None
        except (urllib3.exceptions.HTTPError, OSError) as err:
            raise TransientError(
                f"The API server {self.server} cannot be reached: {root_cause(err)}."
            ) from None
        return json.loads(data) if data.startswith(b"{") else data.decode(errors="replace")

    def _explain(self, err: Any) -> EstateError:
        said = err.reason
        with suppress(ValueError, LookupError, TypeError):
            said = json.loads(err.body)["message"]
        if not err.status:
            return TransientError(f"The API server {self.server} cannot be reached: {said}")
        message = f"The API server answered {err.status}: {said}"
        if err.status == 409:
            return ConflictError(message)
        passing = err.status == 429 or (err.status >= 500 and not any(one in said for one in _MALFORMED))
        return TransientError(message) if passing else RejectedError(message, err.status)

    def get(self, path: str) -> KubeObject | None:
        try:
            return dict(self.request("GET", path))
        except RejectedError as err:
            if err.status == 404:
                return None
            raise

    def list_objects(self, path: str, **selectors: str) -> list[KubeObject]:
        found, token = [], None
        while True:
            page = self.request("GET", path, limit=_PAGE, _continue=token, **selectors)
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                return found

    def patch(self, path: str, body: Mapping[str, Any], dry_run: bool = False) -> None:
        self.request(
            "PATCH",
            path,
            body,
            content_type="application/merge-patch+json",
            field_manager=FIELD_MANAGER,
            dry_run="All" if dry_run else None,
        )

    def delete(self, path: str, **options: str) -> None:
        try:
            self.request("DELETE", path, **options)
        except RejectedError as err:
            if err.status != 404:
                raise

    def _resource(self, item: KubeObject) -> Mapping[str, Any]:
        version, kind = item["apiVersion"], item["kind"]
        if (version, kind) not in self._kinds:
            served = (self.get(_base(item)) or {}).get("resources", ())
            self._kinds |= {(version, one["kind"]): one for one in served if "/" not in one["name"]}
        if not (resource := self._kinds.get((version, kind))):
            raise UnknownKindError(f"{display_name(item)}: the cluster does not serve {kind} in {version}.")
        return resource

    def is_namespaced(self, item: KubeObject) -> bool:
        """Return whether an object needs a namespace. One of a kind that is not served is taken to."""
        try:
            return bool(self._resource(item)["namespaced"])
        except UnknownKindError:
            return True

    def object_path(self, item: KubeObject, namespace: str | None) -> str:
        """Return an object's address. ``namespace`` is for one that needs one and names none."""
        resource = self._resource(item)
        base = _base(item)
        if resource["namespaced"]:
            if not (namespace := item["metadata"].get("namespace") or namespace):
                raise InputError(f"{display_name(item)} names no namespace. Give it one.")
            base += f"/namespaces/{quote(namespace, safe='')}"
        return f"{base}/{resource['name']}/{quote(item['metadata']['name'], safe='')}"

    def find(self, item: KubeObject, namespace: str | None) -> KubeObject | None:
        """Return the live object, or None if it does not exist or its kind is not served."""
        try:
            return self.get(self.object_path(item, namespace))
        except UnknownKindError:
            return None

    def check_creatable(self, item: KubeObject, namespace: str | None, strict: bool = True) -> None:
        """Raise if the server would refuse to create an object. Its namespace or account may be to come."""
        path = self.object_path(item, namespace)
        try:
            if strict:
                self.server_side_apply(path, item, dry_run=True)
            else:
                self.request("POST", path.rpartition("/")[0], item, dry_run="All")
        except RejectedError as err:
            if err.status not in (403, 404):
                raise
            if err.status == 404:
                self._check_in_default_namespace(item)

    def _check_in_default_namespace(self, item: KubeObject) -> None:
        """The server validates nothing in a namespace that is missing. Only the schema counts elsewhere."""
        moved = diff.deep_merge(item, {"metadata": {"namespace": "default"}})
        try:
            self.request("POST", self.object_path(moved, None).rpartition("/")[0], moved, dry_run="All")
        except ConflictError:  # valid, and the name is taken there
            return
        except RejectedError as err:
            if err.status == 422 and _INVALID in str(err):
                raise

    def apply(self, item: KubeObject, test: bool, namespace: str | None = None) -> dict[str, Any]:
        """
        Return what changes. The server works that out, so its defaults and others' fields are no difference.

        ``namespace`` is for an object that needs one and names none.
        """
        path = self.object_path(item, namespace)
        if (old := self.get(path)) is None:
            if test:
                with errors_named_for(item):
                    self.check_creatable(item, namespace)
            else:
                self._apply(path, item, dry=False)
            return describe_change(None, "created")
        if not compare_objects(old, new := self._apply(path, item, dry=True)):
            return {}
        if old["metadata"]["resourceVersion"] != new["metadata"]["resourceVersion"]:
            raise ConflictError(f"{display_name(item)} keeps being changed by somebody else.")
        return compare_objects(old, new if test else self._apply(path, item, dry=False))

    def server_side_apply(
        self, path: str, item: KubeObject, dry_run: bool, manager: str = FIELD_MANAGER
    ) -> KubeObject:
        """The object as the server has it, or would have it, once ``item`` is applied at ``path``."""
        answer = self.request(
            "PATCH",
            path,
            item,
            content_type="application/apply-patch+yaml",
            field_manager=manager,
            force_conflicts=True,
            dry_run="All" if dry_run else None,
            query_params=[("fieldValidation", "Strict")],
        )
        return dict(answer)

    def _apply(self, path: str, item: KubeObject, dry: bool) -> KubeObject:
        with errors_named_for(item):
            return self.server_side_apply(path, item, dry)


def _base(item: KubeObject) -> str:
    version = item["apiVersion"]
    return f"/{'apis' if '/' in version else 'api'}/{version}"


def _secret_values(item: KubeObject) -> list[str]:
    hidden = {key: item.get(key) for key in ("data", "stringData") if item["kind"] == "Secret"}
    return [str(value) for _, value in diff.iter_leaves(hidden) if value]


def compare_objects(old: KubeObject, new: KubeObject) -> dict[str, Any]:
    """Return the masked differences between two states of an object, without the server's own fields."""

    def declared(item: KubeObject) -> KubeObject:
        meta = {key: value for key, value in item["metadata"].items() if key not in _SERVERS_OWN}
        return {**item, "metadata": meta, "status": None}

    before = declared(old)
    after = declared(new)
    differences = diff.compare(before, after, mask=new["kind"] == "Secret")
    return redaction.Redactor().mask_changes(differences, before, after) if differences else {}
