"""Access to an EKS cluster."""

from __future__ import annotations

import base64
from typing import Any

from botocore.signers import RequestSigner

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds import common
from saltext_estate.infralib.clouds.aws.client.api import Api


def _token(api: Api, cluster: str) -> str:
    """A signed question to STS, which the cluster passes on to learn who we are. It lasts 15 minutes."""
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


def kubeconfig(api: Api, cluster: str) -> dict[str, Any]:
    found = api.call("eks", "describe_cluster", cluster, name=cluster)["cluster"]
    if not (found.get("endpoint") and (authority := found.get("certificateAuthority", {}).get("data"))):
        raise EstateError(f"The EKS cluster {cluster} has no address yet. It is {found.get('status')}.")
    return common.kubeconfig(cluster, found["endpoint"], authority, _token(api, cluster))
