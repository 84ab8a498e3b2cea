"""Which job and queue a pod belongs to."""

from vcctl.analysis.queues import census
from vcctl.objects import keys
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP


def queue_of(snapshot: Snapshot, pod: Pod) -> str:
    """Its podgroup's queue, which is the one that the scheduler charges; else the one that the pod names."""
    if group := snapshot.get(PODGROUP, pod.group, pod.metadata.namespace):
        return census.queue_of(group)
    return pod.labels.get(keys.QUEUE) or pod.annotations.get(keys.QUEUE_OF_POD, "")
