"""Changing queues, and the checks that Volcano's webhook and controller leave out or make in silence."""

import re
from collections.abc import Iterator

from msgspec import Struct

from vcctl import sentences
from vcctl.actions import commands, writes
from vcctl.actions.jobs import spec as jobspec
from vcctl.actions.writes import Write
from vcctl.analysis import words
from vcctl.errors import Incomplete, Refused, UsageError, VcctlError, nearest
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.manifest import Manifest
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT, Queue
from vcctl.sources import source as sources
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster import lookup
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

SHUT = ("Closing", "Closed")
_NOTICED_SECONDS = 3


class Settings(Struct):
    """A queue's spec as flags give it. None leaves a field as it is, and so does a weight of 0, as in Go vcctl."""

    weight: int | None
    parent: str | None
    capability: str | None
    deserved: str | None
    guarantee: str | None
    priority: int | None
    reclaimable: bool | None

    def spec(self, *, removing: bool) -> Manifest:
        """With `removing` it is a merge patch, in which `cpu-` drops a resource."""
        if self.weight and not 1 <= self.weight <= 65535:
            raise UsageError(f"--weight must be from 1 to 65535, not {self.weight}")
        guarantee = _amounts(self.guarantee, "--guarantee", removing)
        fields: Manifest = {
            "weight": self.weight or None,
            "parent": self.parent or None,
            "capability": _amounts(self.capability, "--capability", removing),
            "deserved": _amounts(self.deserved, "--deserved", removing),
            "guarantee": {"resource": guarantee} if guarantee else None,
            "priority": self.priority,
            "reclaimable": self.reclaimable,
        }
        return {name: value for name, value in fields.items() if value is not None}


def _amounts(text: str | None, flag: str, removing: bool) -> dict[str, str | None] | None:
    items = [item.strip() for item in (text or "").split(",")]
    dropped = [item for item in items if removing and item.endswith("-") and "=" not in item]
    kept = jobspec.resource_list(",".join(item for item in items if item not in dropped), flag)
    return {**kept, **{item[:-1]: None for item in dropped}} or None


def manifest(name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": QUEUE.api_version, "kind": QUEUE.name, "metadata": {"name": name}, "spec": spec}


def close_new(cluster: Cluster, name: str, namespace: str) -> Queue:
    """The controller drops a Command for a queue that it has not heard of yet, so give it a moment."""
    try:
        queue = lookup.require(cluster, QUEUE, name)
        for now in lookup.follow(cluster, QUEUE, queue, _NOTICED_SECONDS):
            if now is None or now.status.state:
                break
        return commands.send(cluster, QUEUE, queue, "CloseQueue", namespace=namespace)
    except VcctlError as error:
        raise Incomplete(
            f"queue {name!r} was created but is open: {error.message}",
            hint="Close it with: " + sentences.vcctl("queue", "operate", name, "-a", "close"),
        ) from error


def update(cluster: Cluster, write: Write, spec: Manifest) -> Write:
    return writes.patch(cluster, write, {"spec": spec}, writes.STRICT)


def rehearse(source: Source, write: Write, spec: Manifest) -> Iterator[str]:
    """Raise what the server would say to a creation or update. Warnings, if it cannot be asked."""
    if cluster := sources.live(source):
        try:
            if write.manifest:
                writes.create(cluster, write, writes.REHEARSAL)
            else:
                writes.patch(cluster, write, {"spec": spec}, writes.REHEARSAL)
            return
        except ApiError as error:
            if writes.is_verdict(error) or error.code == 401:
                raise
            why = f"you may not {write.action} queues" if writes.is_forbidden(error) else error.message
            yield f"The server was not asked whether it accepts this: {why}."
    old = None if write.manifest else lookup.require(source, QUEUE, write.name).spec
    if write.manifest and lookup.find(source, QUEUE, write.name):
        raise VcctlError(f"queue {write.name!r} already exists")
    before = [old.guarantee.resource, old.deserved, old.capability] if old else [{}, {}, {}]
    guarantee, deserved, capability = (
        quantity.amounts({name: amount for name, amount in (was | now).items() if amount is not None})
        for was, now in zip(before, _lists(spec), strict=True)
    )
    yield from misordered(guarantee, deserved, capability)


def misordered(guarantee: Amounts, deserved: Amounts, capability: Amounts) -> Iterator[str]:
    above = quantity.excess(guarantee, deserved).keys() | (quantity.excess(deserved, capability).keys() & capability)
    if above:
        rule = "guarantee <= deserved <= capability"
        yield f"The webhook of Volcano v1.15 refuses this: {words.few(sorted(above))} must keep {rule}."


def _lists(spec: Manifest) -> list[Manifest]:
    return [spec.get("guarantee", {}).get("resource", {}), spec.get("deserved", {}), spec.get("capability", {})]


def unknown_resources(source: Source, spec: Manifest) -> Iterator[str]:
    """A warning for each that no node has. The server takes any name, and `gpu=4` then limits nothing."""
    named = {name for each in _lists(spec) for name, amount in each.items() if amount is not None}
    if _devices(named):
        yield from not_offered(named, source.read(Want(NODE)))


def _devices(named: set[str]) -> set[str]:
    return {name for name in named - {CPU, MEMORY, PODS} if "deviceclass" not in name}


def not_offered(named: set[str], read: Snapshot) -> Iterator[str]:
    offered = {name for node in read.all(NODE) for name in node.status.allocatable}
    for name in sorted(_devices(named) - offered):
        alike = (each for each in sorted(offered) if each.endswith(f"/{name.removesuffix('s').lower()}"))
        near = next(alike, None) or nearest(name, offered, likeness=0.8)
        if offered and read.sees(NODE):
            yield f"No node has a resource named {name}." + (f" Did you mean {near}?" if near else "")
        elif not re.fullmatch(".+/.+|ephemeral-storage|hugepages-.+", name):
            yield f"{name} is no resource of Kubernetes. A device's name has a domain, as in nvidia.com/gpu."


def _ancestors(queues: Snapshot, name: str) -> Iterator[str]:
    seen = {name}
    while (queue := queues.get(QUEUE, name)) and (name := queue.spec.parent) and name not in seen:
        seen.add(name)
        yield name


def check_parent(source: Source, name: str, parent: str) -> None:
    """The webhook lets a queue be moved under its own descendant, which cuts both off from the tree."""
    queues = source.read(Want(QUEUE))
    if parent == name or name in _ancestors(queues, parent):
        raise Refused(f"queue {name!r} would be its own ancestor under {parent!r}")
    if queues.sees(QUEUE) and parent != ROOT:
        queues.require(QUEUE, parent)


def check_open(source: Source, queue: Queue) -> None:
    if queue.spec.parent in ("", ROOT):
        return
    parent = source.read(Want(QUEUE, name=queue.spec.parent)).get(QUEUE, queue.spec.parent)
    if parent and parent.status.state in SHUT:
        raise Refused(
            f"queue {queue.name!r} cannot open while its parent {parent.name!r} is {parent.status.state}",
            hint="Open that first: " + sentences.vcctl("queue", "operate", parent.name, "-a", "open"),
        )


def check_close(queue: Queue) -> None:
    if queue.name == ROOT:
        raise Refused("Volcano never closes the root queue")


def await_state(source: Source, queue: Queue, states: tuple[str, ...], seconds: float) -> Queue:
    for now in lookup.follow(source, QUEUE, queue, seconds):
        if now is None:
            raise Refused(f"queue {queue.name!r} was deleted")
        if (queue := now).status.state in states:
            return queue
    raise Incomplete(
        f"the Command was sent, but after {seconds:g}s queue {queue.name!r} is {queue.status.state or 'still new'}",
        hint="Check that Volcano's controller runs: " + sentences.vcctl("status"),
    )


def check_delete(source: Source, queue: Queue) -> None:
    """Volcano deletes a queue under its running jobs, and then schedules none of their pods again."""
    force = "add --force to delete it regardless."
    read = source.read(Want(QUEUE), Want(PODGROUP), Want(JOB))
    if children := [each.name for each in read.all(QUEUE) if each.spec.parent == queue.name != each.name]:
        raise Refused(
            f"queue {queue.name!r} is the parent of {words.few(children)}", hint="Move or delete those first."
        )
    # A suspended Job has no podgroup, and one that is scaled to zero has a Completed one.
    live = [(j.namespace, f"job/{j.name}") for j in read.all(JOB) if j.spec.queue == queue.name and not j.is_finished]
    live += [
        (group.namespace, ownership.label_of(read, group))
        for group in read.all(PODGROUP)
        if (group.spec.queue or "default") == queue.name and group.status.phase != "Completed"
    ]
    if live:
        work = words.few(f"{label} ({namespace})" for namespace, label in live)
        raise Refused(f"queue {queue.name!r} still has jobs: {work}", hint=f"Close it and let that end, or {force}")
    if not (read.sees(PODGROUP) and read.sees(JOB)):
        why = " ".join(read.warnings(PODGROUP, JOB))
        raise Refused(f"cannot tell whether queue {queue.name!r} still has jobs", hint=f"{why} If you know, {force}")
