"""Cordoning the nodes of a drain, and waiting for their jobs to finish."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from vcctl.actions import editing
from vcctl.actions.eviction import hold_edits
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.holds import InDoubt, Run
from vcctl.actions.interrupt import Interrupt
from vcctl.analysis import words
from vcctl.analysis.eviction import drain as drains
from vcctl.analysis.eviction import protection, work
from vcctl.analysis.eviction.drain import Drain
from vcctl.analysis.holds import cordons
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold, Record
from vcctl.sources import node_work
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 20.0


def occupants(cluster: Cluster, names: Sequence[str]) -> list[Pod]:
    """The pods that a drain of these nodes would still have to evict."""
    return [
        pod for pod in node_work.pods(cluster, names) if work.is_placed(pod) and not protection.belongs_to_node(pod)
    ]


class Cordoning:
    """Every cordon is deliberate: a node that is known to be faulty must not reopen because a command has stopped."""

    def __init__(self, cluster: Cluster, drain: Drain, author: Author) -> None:
        self._cluster, self._drain, self._author, self._run = cluster, drain, author, Run(cluster, author)
        self.deadline = clock.now() + drain.after
        self._stamp = clock.stamp(self.deadline) if drain.after and drain.victims else ""

    def place(self) -> None:
        """All or, as far as a dry run can tell, none."""
        wanted = [replace(hold, evicts_at=self._stamp) for hold in self._drain.holds]
        if len(wanted) > 1:
            side_by_side([partial(self._run.place, hold, dry_run=True) for hold in wanted])
        side_by_side([partial(self._rewrite, node, self._restated) for node in self._drain.restated])
        placed: list[str] = []

        def place(hold: Hold) -> None:
            self._run.place(hold)
            placed.append(hold.subject.name)

        try:
            side_by_side([partial(place, hold) for hold in wanted])
        except VcctlError as error:
            if not (placed or isinstance(error, InDoubt)):
                raise
            self.call_off()
            hint = "Run it again" + (", or uncordon: " + drains.release_command(sorted(placed)) if placed else ".")
            done = f"{len(placed)} of {words.count(len(wanted), 'node')}"
            raise Incomplete(f"nothing was evicted, and {done} cordoned: {error.message}", hint=hint) from error

    def wait(self, stop: Interrupt, say: Callable[[str], object]) -> None:
        """Until the deadline, a request to stop, or no job is left. A failure to read only makes it wait on."""
        pause, told = _FIRST_PAUSE, ""
        while (left := self.deadline - clock.now()) > 0:
            try:
                names = [node.name for node in self.still_due()]
                if not (pods := names and occupants(self._cluster, names)):
                    return
                state = f"Waiting until {self._stamp} for {words.count(len(pods), 'pod')} to finish."
            except VcctlError as error:
                state = f"Could not check on the nodes, so vcctl waits on: {error.message}"
            if state != told:
                say(told := state)
            if stop.wait(min(pause := min(pause * 1.2, _LONGEST_PAUSE), left)):
                return

    def still_due(self) -> list[Node]:
        """The nodes as they are now, but for those that someone has uncordoned, deleted or given another time."""
        stored = side_by_side([partial(editing.read, self._cluster, NODE, node) for node in self._drain.nodes])
        fresh = (decoding.convert(NODE, manifest) for manifest in stored if manifest)
        return [node for node in fresh if node.spec.unschedulable and not self._is_taken_over(node)]

    def call_off(self) -> None:
        """The record no longer promises an eviction."""

        def without_time(old: Record | None) -> Record | None:
            return replace(old, evicts_at="") if old and old.evicts_at == self._stamp else None

        if self._stamp:
            with suppress(VcctlError):
                side_by_side([partial(self._rewrite, node, without_time) for node in self._drain.nodes])

    def _is_taken_over(self, node: Node) -> bool:
        record = cordons.record(node)
        return record is not None and record.evicts_at != self._stamp

    def _restated(self, old: Record | None) -> Record:
        """A cordon that was made without vcctl gets a record with no change, so releasing it uncordons nothing."""
        now = clock.stamp(clock.now())
        old = old or Record(version=holds.VERSION, kind=repr(NODE), lever="cordon", run=self._run.id, since=now)
        by, reason = self._author.user, self._author.reason
        if old.reason and not reason:
            by, reason = old.by, old.reason
        return replace(old, by=by, reason=reason, renewed=now, deliberate=True, evicts_at=self._stamp)

    def _rewrite(self, node: Node, change: Callable[[Record | None], Record | None]) -> None:
        def edit(manifest: Manifest) -> None:
            fresh = decoding.convert(NODE, manifest)
            if cordons.can_record(fresh) and (record := change(cordons.record(fresh))):
                hold_edits.apply(manifest, record, "")

        editing.update(self._cluster, NODE, node, edit)
