"""Volcano Commands: how a job is aborted or resumed, and a queue opened or closed.

A controller deletes the Command and then acts on the target's name. It compares no UID and writes no result, so the
target is read again just before, and only the target's state shows afterwards whether anything happened.
"""

from collections.abc import Callable
from typing import Literal

from vcctl.actions import writes
from vcctl.errors import Refused
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Object, T
from vcctl.objects.snapshot import Want
from vcctl.sources.cluster.live import Cluster

Action = Literal["AbortJob", "ResumeJob", "SyncJob", "OpenQueue", "CloseQueue"]
COMMAND = Kind("bus.volcano.sh/v1alpha1", "Command", Object)


def manifest(kind: AnyKind, target: Object, action: Action) -> Manifest:
    owner = {"apiVersion": kind.api_version, "kind": kind.name, "name": target.name, "uid": target.uid}
    reference = {**owner, "controller": True, "blockOwnerDeletion": True}
    scope = {"namespace": target.namespace} if kind.namespaced else {}
    return {
        "apiVersion": COMMAND.api_version,
        "kind": COMMAND.name,
        "metadata": {"generateName": f"{target.name}-{action.lower()}-", **scope, "ownerReferences": [reference]},
        "action": action,
        "target": reference,
    }


def send(
    cluster: Cluster,
    kind: Kind[T],
    target: Object,
    action: Action,
    *,
    check: Callable[[T], object] = lambda _: None,
    namespace: str = "default",
) -> T:
    """Post the Command, and return the target as it was just before.

    Raises Refused if the target is gone or its name now belongs to another object. `check` sees the fresh target and
    may raise too. `namespace` is where a queue's Command goes; a job's goes to the job's own.
    """
    fresh = cluster.read(Want(kind, target.namespace, name=target.name, required=True)).all(kind)
    if not fresh or fresh[0].uid != target.uid:
        fate = "replaced" if fresh else "deleted"
        raise Refused(f"{kind.name.lower()} {target.name!r} has been {fate} meanwhile, so {action} was not sent")
    check(fresh[0])
    writes.send(cluster, "POST", COMMAND.path(target.namespace or namespace), manifest(kind, target, action))
    return fresh[0]
