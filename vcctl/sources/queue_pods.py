"""Reading the pods that may be in a queue, without reading all the others."""

import re

from msgspec.structs import replace

from vcctl.objects import keys, ownership
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano import PODGROUP
from vcctl.sources.source import Source

LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NAMES_AT_ONCE = 200


def read(source: Source, want: Want, queue: str) -> Snapshot:
    """Podgroups, and the wanted pods less those of other queues' Jobs.

    A Job's pods carry its queue in a label, which the server can select by. The scheduler goes by the podgroup, though,
    so where one was moved to this queue, its Job's pods are asked for by name.
    """

    def labelled(selector: str) -> Want:
        return replace(want, labels=",".join(filter(None, (selector, want.labels))))

    groups = Want(PODGROUP, want.namespace, fallback=want.fallback)
    snapshot = source.read(labelled(f"{keys.JOB},{keys.QUEUE}={queue}"), labelled(f"!{keys.JOB}"), groups)
    unseen = sorted(
        {
            name
            for group in snapshot.all(PODGROUP)
            if group.spec.queue in (queue, "") and not ownership.members(snapshot, group)
            for name in [*(owner.name for owner in group.metadata.owner_references), group.name]
            if LABEL_VALUE.fullmatch(name)
        }
    )
    batches = (",".join(unseen[at : at + _NAMES_AT_ONCE]) for at in range(0, len(unseen), _NAMES_AT_ONCE))
    moved = [labelled(f"{keys.JOB} in ({names}),{keys.QUEUE}!={queue}") for names in batches]
    snapshot = snapshot.merged(source.read(*moved)) if moved else snapshot
    pods = sorted(snapshot.all(POD), key=lambda pod: f"{pod.metadata.namespace}/{pod.metadata.name}")
    return Snapshot({**snapshot.objects, POD: pods}, now=snapshot.now, origin=snapshot.origin, gaps=snapshot.gaps)
