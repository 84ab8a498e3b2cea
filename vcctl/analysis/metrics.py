"""The part of the metrics that takes a run of the scheduler model."""

from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.diagnosis.scope import EVERYTHING
from vcctl.analysis.queues import report as queue_report
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import installation
from vcctl.scheduler.simulation import STEPS, Simulation

DIAGNOSIS_STEPS = STEPS // 3


def queues_and_diagnosis(snapshot: Snapshot, version: str = "") -> tuple[list[queue_report.Report], Diagnosis]:
    simulation = Simulation(snapshot, installation.schedulers(snapshot, version)[0])
    examination = pending.Examination(snapshot, EVERYTHING, version=version, steps=DIAGNOSIS_STEPS)
    result = queue_report.of(simulation).items, examination.looking_ahead()
    for each in (simulation, *examination.simulations):
        each.close()  # left to the collector, it would stall scrapes
    return result
