"""A client for the Kubernetes API that works on plain mappings, with server-side apply."""

from __future__ import annotations

import json
import logging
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
from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change

from .http import root_cause

log = logging.getLogger(__name__)

FIELD_MANAGER = "saltext-estate"

_TIMEOUT = (5, 30)  # seconds to connect, and seconds without a byte
_PAGE = 500  # objects in one response to a list request
_SERVER_METADATA = ("managedFields", "resourceVersion", "generation")
# Server-side apply answers 500 to a value of the wrong type or form. Only these words tell it from an outage.
_MALFORMED_OBJECT_TEXTS = ("typed patch object", "failed to convert new object")
_SCHEMA_ERROR_TEXT = " is invalid: "  # an admission policy answers 422 too, but with "is forbidden"

KubeObject = dict[str, Any]


class RejectedError(EstateError):
    """The API server refused a request with the HTTP status ``status``, and would refuse it again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnknownKindError(EstateError):
    """The API server does not serve an object's kind, or not yet."""


class ConflictError(TransientError):
    """Somebody else changed or created the object first."""


def display_name(manifest: Mapping[str, Any]) -> str:
    """Return an object's kind, namespace and name for a message, as in ``Pod kube-system/etcd``."""
    metadata = manifest["metadata"]
    return f"{manifest['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"


def is_self_deleting(manifest: Mapping[str, Any]) -> bool:
    """Return whether the cluster itself may remove such an object once it has ended."""
    return (manifest["apiVersion"], manifest["kind"]) in (("batch/v1", "Job"), ("v1", "Pod"))


@contextmanager
def errors_named_for(manifest: KubeObject) -> Iterator[None]:
    """Put an object's name before the message of any EstateError from the block, and mask its secrets."""
    try:
        yield
    except EstateError as error:
        message = redaction.scrub(str(error), _secret_values(manifest))
        error.args = (f"{display_name(manifest)}: {redaction.mask_urls(message)}",)
        raise


def get_condition(live_object: Mapping[str, Any], condition_type: str) -> dict[str, str]:
    """Return the status condition of a type such as ``Ready``, or ``{}`` if the object has none."""
    conditions = (live_object.get("status") or {}).get("conditions") or []
    return next((condition for condition in conditions if condition["type"] == condition_type), {})


@contextmanager
def connect(kubeconfig: Path, *, direct: bool = False) -> Iterator[KubeClient]:
    """Yield a client for a kubeconfig's cluster. ``direct`` ignores the environment's proxy variables."""
    settings = kubernetes.client.Configuration()
    # The library copies credentials into files and removes them only at exit, which a Salt job never reaches.
    with tempfile.TemporaryDirectory(prefix="estate-kube-") as folder:
        try:
            kubernetes.config.kube_config.load_kube_config(
                str(kubeconfig), client_configuration=settings, persist_config=False, temp_file_path=folder
            )
        except Exception as error:  # noqa: BLE001 - it raises anything, and its text may quote the file
            raise InputError(f"{kubeconfig} is not a usable kubeconfig ({type(error).__name__}).") from None
        settings.retries = False
        if direct:
            settings.proxy = None
        with kubernetes.client.ApiClient(settings) as client:
            yield KubeClient(client)


class KubeClient:
    """Reads and changes the objects of one cluster. Every ``path`` is a path of the API, from ``/api``."""

    def __init__(self, client: Any) -> None:
        self._client = kubernetes.dynamic.DynamicClient(client, discoverer=lambda client, cache: None)
        self.server: str = client.configuration.host
        self._resources: dict[tuple[str, str], Mapping[str, Any]] = {}  # by apiVersion and kind

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """
        Send one request, and return the response's JSON object or else its text.

        Raises TransientError if another attempt may succeed, and RejectedError if not.
        """
        request_label = f"{method} {path.partition('?')[0]}{' (dry run)' if options.get('dry_run') else ''}"
        log.debug("%s", request_label)
        try:
            response = self._client.request(
                method, path, body, serialize=False, _request_timeout=_TIMEOUT, **options
            )
            data = response.data
        except kubernetes.client.ApiException as error:
            log.debug("%s answered %s", request_label, error.status)
            raise self._translate_error(error) from None  # its text can quote a Secret's values
        except (urllib3.exceptions.HTTPError, OSError) as error:
            message = f"The API server {self.server} cannot be reached: {root_cause(error)}."
            raise TransientError(message) from error
        log.debug("%s answered %s", request_label, response.status)
        return json.loads(data) if data.startswith(b"{") else data.decode(errors="replace")

    def _translate_error(self, error: Any) -> EstateError:
        reason = error.reason
        with suppress(ValueError, LookupError, TypeError):
            reason = json.loads(error.body)["message"]
        if not error.status:
            return TransientError(f"The API server {self.server} cannot be reached: {reason}")
        message = f"The API server answered {error.status}: {reason}"
        if error.status == 409:
            return ConflictError(message)
        is_outage = error.status >= 500 and not any(text in reason for text in _MALFORMED_OBJECT_TEXTS)
        if is_outage or error.status == 429:
            return TransientError(message)
        return RejectedError(message, error.status)

    def get(self, path: str) -> KubeObject | None:
        """Return the object at ``path``, or None if there is none."""
        try:
            return dict(self.request("GET", path))
        except RejectedError as error:
            if error.status == 404:
                return None
            raise

    def list_objects(self, path: str, **selectors: str) -> list[KubeObject]:
        """Return all the objects of the collection at ``path``, fetched page by page."""
        objects = []
        continue_token = None
        while True:
            page = self.request("GET", path, limit=_PAGE, _continue=continue_token, **selectors)
            objects += page["items"]
            continue_token = page["metadata"].get("continue")
            if not continue_token:
                return objects

    def patch(self, path: str, body: Mapping[str, Any], dry_run: bool = False) -> None:
        """Change the object at ``path`` with a JSON merge patch."""
        self.request(
            "PATCH",
            path,
            body,
            content_type="application/merge-patch+json",
            field_manager=FIELD_MANAGER,
            dry_run="All" if dry_run else None,
        )

    def delete(self, path: str, **options: Any) -> None:
        """Delete the object at ``path``. It is no error if it is already gone."""
        try:
            self.request("DELETE", path, **options)
        except RejectedError as error:
            if error.status != 404:
                raise

    def evict(self, path: str, eviction: Mapping[str, Any]) -> None:
        """Post an eviction. It is no error if the pod is already gone, or another has its name."""
        try:
            with suppress(ConflictError):
                self.request("POST", path, eviction)
        except RejectedError as error:
            if error.status != 404:
                raise

    def _discover_resource(self, manifest: KubeObject) -> Mapping[str, Any]:
        """Return the server's description of an object's kind, with its plural name and its scope."""
        api_version = manifest["apiVersion"]
        kind = manifest["kind"]
        if (api_version, kind) not in self._resources:
            served = (self.get(_api_prefix(manifest)) or {}).get("resources", ())
            self._resources |= {
                (api_version, resource["kind"]): resource
                for resource in served
                if "/" not in resource["name"]  # a subresource, such as pods/status
            }
        resource = self._resources.get((api_version, kind))
        if not resource:
            raise UnknownKindError(
                f"{display_name(manifest)}: the cluster does not serve {kind} in {api_version}."
            )
        return resource

    def is_namespaced(self, manifest: KubeObject) -> bool:
        """Return whether an object needs a namespace. A kind that is not served is assumed to."""
        try:
            return bool(self._discover_resource(manifest)["namespaced"])
        except UnknownKindError:
            return True

    def object_path(self, manifest: KubeObject, namespace: str | None) -> str:
        """Return an object's path. ``namespace`` is the default for an object that needs one."""
        resource = self._discover_resource(manifest)
        prefix = _api_prefix(manifest)
        if resource["namespaced"]:
            namespace = manifest["metadata"].get("namespace") or namespace
            if not namespace:
                raise InputError(f"{display_name(manifest)} names no namespace. Give it one.")
            prefix += f"/namespaces/{quote(namespace, safe='')}"
        return f"{prefix}/{resource['name']}/{quote(manifest['metadata']['name'], safe='')}"

    def find(self, manifest: KubeObject, namespace: str | None) -> KubeObject | None:
        """Return the live object, or None if it does not exist or its kind is not served."""
        try:
            return self.get(self.object_path(manifest, namespace))
        except UnknownKindError:
            return None

    def check_creatable(self, manifest: KubeObject, namespace: str | None, strict: bool = True) -> None:
        """
        Raise if a dry run shows that the server would refuse to create an object.

        A missing namespace or service account is no error, since the same run may yet create it.
        ``strict`` refuses unknown fields too.
        """
        path = self.object_path(manifest, namespace)
        try:
            if strict:
                self.server_side_apply(path, manifest, dry_run=True)
            else:
                self.request("POST", path.rpartition("/")[0], manifest, dry_run="All")
        except RejectedError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 404:
                self._check_in_default_namespace(manifest)

    def _check_in_default_namespace(self, manifest: KubeObject) -> None:
        """
        Validate an object whose namespace is missing, where the server would validate nothing.

        Only a schema error counts, since the policies of ``default`` do not apply to the object.
        """
        moved = diff.deep_merge(manifest, {"metadata": {"namespace": "default"}})
        try:
            self.request("POST", self.object_path(moved, None).rpartition("/")[0], moved, dry_run="All")
        except ConflictError:  # it is valid, and the name is taken there
            return
        except RejectedError as error:
            if error.status == 422 and _SCHEMA_ERROR_TEXT in str(error):
                raise

    def apply(self, manifest: KubeObject, test: bool, namespace: str | None = None) -> dict[str, Any]:
        """
        Create or update an object, unless ``test`` is set, and return the changes.

        A dry run on the server gives the changes, so its defaults and other managers' fields are not among
        them. ``namespace`` is the default for an object that needs one.
        """
        path = self.object_path(manifest, namespace)
        live = self.get(path)
        if live is None:
            if test:
                with errors_named_for(manifest):
                    self.check_creatable(manifest, namespace)
            else:
                self._apply_with_named_errors(path, manifest, dry_run=False)
            return dict(describe_change(None, "created"))
        preview = self._apply_with_named_errors(path, manifest, dry_run=True)
        if not compare_objects(live, preview):
            log.debug("%s is already as declared", display_name(manifest))
            return {}
        if live["metadata"]["resourceVersion"] != preview["metadata"]["resourceVersion"]:
            raise ConflictError(f"{display_name(manifest)} keeps being changed by somebody else.")
        applied = preview if test else self._apply_with_named_errors(path, manifest, dry_run=False)
        return compare_objects(live, applied)

    def server_side_apply(
        self, path: str, manifest: KubeObject, dry_run: bool, manager: str = FIELD_MANAGER
    ) -> KubeObject:
        """Apply a manifest at ``path``, taking over conflicting fields, and return the resulting object."""
        response = self.request(
            "PATCH",
            path,
            manifest,
            content_type="application/apply-patch+yaml",
            field_manager=manager,
            force_conflicts=True,
            dry_run="All" if dry_run else None,
            query_params=[("fieldValidation", "Strict")],
        )
        return dict(response)

    def _apply_with_named_errors(self, path: str, manifest: KubeObject, dry_run: bool) -> KubeObject:
        with errors_named_for(manifest):
            return self.server_side_apply(path, manifest, dry_run)


def _api_prefix(manifest: KubeObject) -> str:
    api_version = manifest["apiVersion"]
    return f"/{'apis' if '/' in api_version else 'api'}/{api_version}"


def _secret_values(manifest: KubeObject) -> list[str]:
    contents = {key: manifest.get(key) for key in ("data", "stringData") if manifest["kind"] == "Secret"}
    return [str(value) for _, value in diff.iter_leaves(contents) if value]


def compare_objects(old: KubeObject, new: KubeObject) -> dict[str, Any]:
    """Return the masked differences between two states of an object, without the server's own fields."""
    before = _without_server_fields(old)
    after = _without_server_fields(new)
    differences = diff.compare(before, after, mask=new["kind"] == "Secret")
    return redaction.Redactor().mask_changes(differences, before, after) if differences else {}


def _without_server_fields(kube_object: KubeObject) -> KubeObject:
    metadata = {key: value for key, value in kube_object["metadata"].items() if key not in _SERVER_METADATA}
    return {**kube_object, "metadata": metadata, "status": None}
