"""Events that say who did what to an object, and why."""

import time
from collections.abc import Mapping

import msgspec

from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.meta import AnyKind, Object
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

COMPONENT = "vcctl"
_LONGEST = 1000  # events.k8s.io allows a note of 1 kB
_SECONDS = 10.0


def whoami(cluster: Cluster) -> str:
    """The user as the API server knows them. Before Kubernetes 1.28, the kubeconfig's name for them."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        reply = cluster.api.write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review, timeout=_SECONDS)
        return str(msgspec.json.decode(reply)["status"]["userInfo"]["username"])
    except (VcctlError, ValueError, KeyError):
        user = cluster.api.connection.user
        return f"kubeconfig user {user}" if user else "an unknown user"


def post(
    cluster: Cluster,
    kind: AnyKind,
    subject: Object,
    reason: str,
    message: str,
    *,
    type: str = "Warning",
    annotations: Mapping[str, str] | None = None,
    name: str = "",
) -> str:
    """Returns a warning if the Event could not be written, else nothing: no action fails for want of its Event.

    Of Events with one subject and `name` (up to 20 characters), only the first is written, so a retry is safe.
    """
    now = time.time_ns()
    namespace, stamp = subject.namespace or "default", clock.stamp(now / 1e9)
    event = {
        "apiVersion": EVENT.api_version,
        "kind": EVENT.name,
        "metadata": {
            "name": f"{subject.name[:230].rstrip('.-')}.{name or format(now, 'x')}",
            "annotations": annotations or {},
        },
        "involvedObject": {**kind.reference(subject), "uid": subject.uid},
        "type": type,
        "reason": reason,
        "message": message.encode(errors="replace")[:_LONGEST].decode(errors="ignore"),
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
    try:
        cluster.api.write("POST", EVENT.path(namespace), event, timeout=_SECONDS)
    except VcctlError as error:
        if name and isinstance(error, ApiError) and error.code == 409:
            return ""
        return f"No Event could be written in namespace {namespace!r}: {error.message}"
    return ""
