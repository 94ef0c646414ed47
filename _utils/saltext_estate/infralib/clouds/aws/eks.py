"""Builds a kubeconfig for an EKS cluster."""

from __future__ import annotations

import base64
from typing import Any

from botocore.signers import RequestSigner

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import build_kubeconfig


def _create_token(api: Api, cluster: str) -> str:
    """Return a presigned STS request, which the cluster sends to learn who we are. It lasts 15 minutes."""
    with api.using("sts", f"token for {cluster}") as sts:
        signer = RequestSigner(
            sts.meta.service_model.service_id, api.region, "sts", "v4", api.credentials, sts.meta.events
        )
        request = {
            "method": "GET",
            "url": f"{sts.meta.endpoint_url.rstrip('/')}/?Action=GetCallerIdentity&Version=2011-06-15",
            "body": {},
            "headers": {"x-k8s-aws-id": cluster},
            "context": {},
        }
        url = signer.generate_presigned_url(request, "GetCallerIdentity", expires_in=60)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")


def get_kubeconfig(api: Api, cluster: str) -> dict[str, Any]:
    """Return a kubeconfig with the cluster's endpoint, its CA and a new token."""
    description = api.call("eks", "describe_cluster", cluster, name=cluster)["cluster"]
    endpoint = description.get("endpoint")
    ca_data = description.get("certificateAuthority", {}).get("data")
    if not (endpoint and ca_data):
        raise EstateError(f"The EKS cluster {cluster} has no address yet. It is {description.get('status')}.")
    return build_kubeconfig(cluster, endpoint, ca_data, _create_token(api, cluster))
