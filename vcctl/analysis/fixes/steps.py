"""What a remedy is made of, and what it is given to work with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import cached_property

from msgspec import Struct

from vcctl.analysis.diagnosis.findings import Cause, Change, Finding
from vcctl.analysis.fixes import changes, templates
from vcctl.analysis.fixes.changes import Operation
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads.batch import BATCH_JOB
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import ALLOCATED, UNBORN, Gang, Task
from vcctl.scheduler.api.node_table import Ints
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.controllers import operators
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text


class Harm(IntEnum):
    """The order in which fixes are offered. A fix of several steps ranks as its worst."""

    OWN_MISTAKE = auto()
    """The job's owner corrects a slip."""
    REPAIR = auto()
    """Something that is broken, missing or left over is put right."""
    SET_ASIDE = auto()
    """A job that cannot run is suspended."""
    RESERVE = auto()
    DEFRAG = auto()
    RELAX = auto()
    """The job gets to use more of the nodes."""
    PREEMPT = auto()
    RAISE_LIMIT = auto()
    GIVE_UP_RULE = auto()
    """The job's owner drops a constraint that was probably there for a reason."""
    PUSH_ASIDE = auto()
    """Other waiting work steps back."""
    HARDWARE = auto()
    DESTROY = auto()
    """Others' pods go."""
    SHRINK = auto()
    POLICY = auto()
    """Who is served first changes for good. `rules.harm` tells this from a step's changes."""


class Step(Struct):
    harm: Harm
    summary: str
    changes: list[Change]
    topic: str = ""
    """A later step on the same topic takes over this one's summary."""
    commands: list[Text] | None = None
    """In place of those that follow from the changes; empty for what only a person can do."""
    template_edit: templates.Edit | None = None
    """To the templates of a job that is no Volcano Job. The commands for all of a fix's edits are made together."""
    caveat: str = ""
    """A sentence on what to check first."""
    must_start: bool = False
    """It is more than the least that would do, and so is offered only if the gang then starts at once."""

    @property
    def subject(self) -> str:
        return self.topic or self.summary


def changes_of(steps: Iterable[Step]) -> list[Change]:
    return changes.combined(change for step in steps for change in step.changes)


class Case:
    """One blocked gang, in the model as earlier steps have left it."""

    def __init__(
        self,
        original: Snapshot,
        simulation: Simulation,
        finding: Finding,
        rivals: Sequence[Gang],
        *,
        own_only: bool = False,
        is_stuck: bool = False,
    ) -> None:
        """`rivals` are the gangs that are admitted or placed while this one is not."""
        self.original, self.simulation, self.finding, self.rivals = original, simulation, finding, rivals
        self.snapshot, self.node_table, self.job = simulation.snapshot, simulation.node_table, finding.job
        self.own_only = own_only
        """Whether steps may touch only the objects of the job's own tenant."""
        self.is_stuck = is_stuck
        """Whether the aim is to remove a lasting cause, rather than to start a gang that only waits."""
        self.gang: Gang | None = simulation.gangs.get(finding.group.key) if finding.group else None
        self.needed: Sequence[Task] = simulation.needed(self.gang) if self.gang else ()
        self.shapes = simulation.shapes(self.needed)
        self.unborn = gangs.demand(self.gang.having(UNBORN) if self.gang else ())
        """What its pods that do not exist yet will ask for."""

    @cached_property
    def room(self) -> Ints:
        """By resource and node, what the gang can count on: for a stuck one, all that is free once other jobs end."""
        if not self.is_stuck:
            return self.node_table.future
        residents = (task for tasks in self.simulation.residents for task in tasks if task.state in ALLOCATED)
        kept = [t for t in residents if t.gang is self.gang or operators.never_ends(self.snapshot, t.pod)]
        return self.node_table.allocatable - self.node_table.spread([t.node for t in kept], [t.request for t in kept])

    def gap(self, shortage: Shortage) -> int:
        """By how much a limit must grow. For a stuck gang, by the least that could help: it can wait for the rest."""
        alone = shortage.needed - shortage.limit
        return next((gap for gap in (alone, alone + shortage.reserved) if self.is_stuck and gap > 0), shortage.gap)

    def edit_pods(self, harm: Harm, summary: str, edit: templates.Edit, caveat: str = "") -> Iterator[Step]:
        """Create the pods anew, with the operations that `edit` gives for a template or a pod."""
        if job := self.job:
            operations = [
                operation
                for i, task in enumerate(job.spec.tasks)
                for operation in changes.under(["spec", "tasks", i, "template"], edit(task.template))
            ]
            yield from self.resubmit(harm, summary, operations, caveat) if operations else ()
        elif edits := [changes.resubmit(POD, pod, found) for pod in self.finding.pods if (found := edit(pod))]:
            if not (link := templates.owner(self.snapshot, self.finding)):
                yield Step(harm, summary, edits, caveat=caveat)
                return
            is_foreseen = not self.snapshot.get(POD, self.finding.pods[0].name, self.finding.namespace)
            if is_foreseen and link.found and (operations := templates.operations(link, [edit])):
                edits = [changes.resubmit(link.kind, link.found, operations)]
            summary += f", in the pod template of {ownership.label(link.kind, link.reference.name)}"
            if link.kind == BATCH_JOB:
                summary += ", which starts it from the beginning"
                harm = max(harm, Harm.DESTROY) if self.gang and self.gang.occupied else harm
            elif self.gang and self.gang.bound:
                harm, summary = max(harm, Harm.DESTROY), f"{summary}, which restarts its running pods"
            yield Step(harm, summary, edits, commands=[], template_edit=edit, caveat=caveat)

    def resubmit(self, harm: Harm, summary: str, operations: Sequence[Operation], caveat: str = "") -> Iterator[Step]:
        """Resubmitting ends the Job's own running pods."""
        if self.job:
            running = self.gang is not None and self.gang.bound > 0
            summary += ", which restarts its running pods" * running
            yield Step(
                max(harm, Harm.DESTROY) if running else harm,
                summary,
                [changes.resubmit(JOB, self.job, operations)],
                caveat=caveat,
            )

    def edit_group(self, harm: Harm, summary: str, field: str, value: object) -> Iterator[Step]:
        """Set a field that a Job and a podgroup share. On a Job it is fixed, so that takes a resubmit."""
        if self.job:
            yield from self.resubmit(harm, summary, [changes.put(["spec", field], changes.merge({}, value))])
        elif (group := self.finding.group) and self.snapshot.get(PODGROUP, group.name, group.namespace):
            change = templates.group_change(self.snapshot, group, field, value)
            if change and change["op"] == "resubmit" and self.gang and self.gang.bound:
                harm, summary = max(harm, Harm.DESTROY), f"{summary}, which restarts its running pods"
            yield Step(harm, summary, [change or changes.patch(PODGROUP, group, {"spec": {field: value}})], field)


Remedy = Callable[[Case, Cause], Iterator[Step]]
