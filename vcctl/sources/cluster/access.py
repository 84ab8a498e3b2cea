"""Asking the API server what the user may do."""

from collections.abc import Mapping

import msgspec

from vcctl.errors import VcctlError
from vcctl.sources.cluster.live import Cluster

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_SECONDS = 3.0


class _Status(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Status


def may(cluster: Cluster, attributes: Mapping[str, str]) -> bool | None:
    """None if the server does not say. A review stores nothing, so it is sent as a dry run."""
    review = {"spec": {"resourceAttributes": attributes}}
    try:
        reply = cluster.api.write("POST", _REVIEWS, review, query={"dryRun": "All"}, timeout=_SECONDS)
        return msgspec.json.decode(reply, type=_Review).status.allowed
    except (VcctlError, msgspec.DecodeError):
        return None
