"""The state of the whole cluster: Volcano's own pods, GPUs, queues, pending work and holds."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from vcctl.analysis import audit
from vcctl.analysis.audit import Audit
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.eviction import history
from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu.accounting import Totals
from vcctl.analysis.holds import cordons, reservations
from vcctl.analysis.holds.cordons import Cordon
from vcctl.analysis.queues import report as queue_report
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.deployments import DEPLOYMENT, Deployment
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler import installation
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.simulation import Simulation


class SchedulerStatus(Struct):
    """None is not known. The fields are the keys in JSON."""

    names: Sequence[str]
    version: str | None
    ready: bool | None
    actions: Sequence[str] | None


class Status(Struct, kw_only=True):
    origin: str
    schedulers: Sequence[SchedulerStatus]
    controller_ready: bool | None
    gpus: Totals | None
    gpus_note: str
    queues: queue_report.Reports
    pending: Diagnosis
    audit: Audit
    holds: Sequence[Found]
    reserving: Collection[str]
    """The runs whose reservations are under way."""
    cordons: Sequence[Cordon]
    loops: Sequence[history.Loop] | None
    """None if no Event could be read."""
    loops_warnings: Sequence[str]
    sees_deployments: bool
    sees_all_work: bool


def of(snapshot: Snapshot, version: str = "", evictions: Snapshot | None = None) -> Status:
    """`evictions` has the Events that tell of them."""
    schedulers = installation.schedulers(snapshot, version)
    simulations = [Simulation(snapshot, each) for each in schedulers]
    return Status(
        origin=snapshot.origin,
        schedulers=[_scheduler(each) for each in schedulers],
        controller_ready=_readiness(installation.controller(snapshot)),
        gpus=accounting.totals(snapshot) if NODE in snapshot.objects else None,
        gpus_note=accounting.offered_note(snapshot),
        queues=queue_report.of(simulations[0]),
        audit=audit.of(simulations),
        pending=pending.diagnose(snapshot, version=version),
        holds=[hold for hold in holds.found(snapshot) if not holds.is_spent(hold)],
        reserving={each.run for each in snapshot.derived(reservations.every) if each.hold and not each.is_expired},
        cordons=cordons.every(snapshot),
        loops=history.loops(snapshot.merged(evictions)) if evictions and EVENT in evictions.objects else None,
        loops_warnings=evictions.warnings(EVENT) if evictions and evictions.is_live else (),
        sees_deployments=snapshot.sees(DEPLOYMENT),
        sees_all_work=snapshot.sees(PODGROUP) and snapshot.sees(POD),
    )


def _scheduler(scheduler: Scheduler) -> SchedulerStatus:
    actions = None if scheduler.is_assumed else scheduler.config.actions
    return SchedulerStatus(scheduler.names, _version(scheduler), _readiness(scheduler.deployment), actions)


def _readiness(deployment: Deployment | None) -> bool | None:
    return deployment.status.ready_replicas > 0 if deployment else None


def _version(scheduler: Scheduler) -> str | None:
    """None where it is only assumed."""
    program = scheduler.deployment and scheduler.deployment.scheduler
    return (scheduler.version or None) if program and "{}.{}".format(*scheduler.release) in program.image else None
