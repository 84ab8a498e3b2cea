"""The capacity plugin's limits on DRA devices, which are capability keys such as `deviceclass/gpu.nvidia.com`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vcctl.objects.kubernetes.dra import CLAIM_TEMPLATE, DEVICE_CLAIM, ClaimSpec
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE

if TYPE_CHECKING:
    from vcctl.scheduler.installation import Scheduler

PREFIX = "deviceclass/"


class ClassQuota:
    """A limited class is one more resource in a pod's request, of which every node has plenty."""

    def __init__(self, snapshot: Snapshot, scheduler: "Scheduler") -> None:
        self.snapshot = snapshot
        queues = (
            snapshot.all(QUEUE)
            if scheduler.has("device-class-capability") and scheduler.config.plugin("capacity")
            else ()
        )
        self.limited = {
            r for queue in queues for r, amount in queue.capability.items() if amount and r.startswith(PREFIX)
        }
        self._counted: set[tuple[str, str, str]] = set()

    def charge(self, pod: Pod, queue: str) -> Amounts:
        """The pod's devices. A claim that several pods of a queue share is charged to the first that is asked about."""
        devices: Amounts = {}
        for spec in self._claims(pod, queue):
            for request in spec.devices.requests:
                resource = PREFIX + request.terms.device_class_name
                if resource in self.limited and not request.first_available and request.terms.allocation_mode != "All":
                    devices[resource] = devices.get(resource, 0) + (request.terms.count or 1) * UNIT
        return devices

    def _claims(self, pod: Pod, queue: str) -> Iterator[ClaimSpec]:
        made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
        for entry in pod.spec.resource_claims:
            if name := entry.resource_claim_name or made.get(entry.name):
                claim, key = self.snapshot.get(DEVICE_CLAIM, name, pod.namespace), (queue, pod.namespace, name)
                if claim and key not in self._counted:
                    self._counted.add(key)
                    yield claim.spec
            elif template := self.snapshot.get(CLAIM_TEMPLATE, entry.resource_claim_template_name or "", pod.namespace):
                yield template.spec.spec
