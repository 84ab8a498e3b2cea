"""The Lease that the leader among a program's replicas renews every few seconds."""

from msgspec import field

from vcctl.objects.kubernetes.deployments import Deployment
from vcctl.objects.meta import Kind, Object, Part


class LeaseSpec(Part):
    renew_time: str | None = None


class Lease(Object):
    spec: LeaseSpec = field(default_factory=LeaseSpec)


LEASE = Kind("coordination.k8s.io/v1", "Lease", Lease)
FLAGS = ("leader-elect", "leader-elect-resource-name", "leader-elect-resource-namespace", "lock-object-namespace")


def of_scheduler(deployment: Deployment) -> tuple[str, str] | None:
    """The name and namespace of the Lease that Volcano's scheduler holds, if it elects a leader."""
    if not (program := deployment.scheduler):
        return None
    elects, name, namespace, older = (program.flag(flag) for flag in FLAGS)
    return None if elects[-1:] == ["false"] else (["volcano", *name][-1], ["volcano-system", *namespace, *older][-1])
