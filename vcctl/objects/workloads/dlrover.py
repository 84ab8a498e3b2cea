"""DLRover's ElasticJob. Mirrors dlrover/python/master/node/dist_job_manager.py.

It has no switch: `spec.suspend` only holds back scaling, and leaves running pods alone.
"""

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import Consequence, Loss, Role, WorkloadKind, entries, number, worst
from vcctl.objects.workloads.forecast import Forecast

_TYPE, _RELAUNCHES = "elasticjob.dlrover/replica-type", "elasticjob.dlrover/relaunch-count"
_MASTER = "dlrover-master"


class Relaunching(Part):
    restart_count: Int32 = 3


class ElasticJobSpec(OwnerSpec):
    replica_specs: dict[str, Relaunching] = {}


class ElasticJob(Owner):
    spec: ElasticJobSpec = field(default_factory=ElasticJobSpec)


class ElasticJobs(WorkloadKind):
    kind = Kind("elastic.iml.github.io/v1alpha1", "ElasticJob", ElasticJob)

    def roles(self, manifest: Manifest) -> list[Role]:
        return [
            Role(str(role[-1]), number(manifest, (*role, "replicas"), int(role[-1] == _MASTER)), (*role, "template"))
            for role in entries(manifest, ("spec", "replicaSpecs"))
        ]

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        if not any(role.replicas for role in self.roles(manifest) if role.name != _MASTER):
            raise ValueError("it states no replicas, so its master decides how many pods it gets")
        note = "Its master may change the number and size of its pods, and is counted only if it has a template."
        return Forecast(super().forecast(manifest, snapshot).units, [note])

    def role(self, pod: Pod) -> str:
        return pod.labels.get(_TYPE, pod.role)

    def leads(self, pod: Pod) -> bool:
        return super().leads(pod) or self.role(pod) == _MASTER

    def evicted(self, loss: Loss) -> Consequence:
        return worst(self._of_one(loss.owner, pod) for pod in loss.pods)

    def _of_one(self, job: ElasticJob | None, pod: Pod) -> Consequence:
        if self.role(pod) == _MASTER:
            return Consequence("the whole job may end with its DLRover master", ends=True)
        text = pod.labels.get(_RELAUNCHES, "")
        if not text.isdecimal() or len(text) > 9 or (int(text) and not job):
            return Consequence("how many relaunches DLRover has left is not known, so the job may end", ends=True)
        limit = (job.spec.replica_specs if job else {}).get(self.role(pod), Relaunching()).restart_count
        if int(text) >= limit:
            return Consequence(f"DLRover has used up restartCount {limit} for it, so the job may end", ends=True)
        return Consequence(f"is relaunched by DLRover (relaunch {int(text) + 1} of {limit})", 1)
