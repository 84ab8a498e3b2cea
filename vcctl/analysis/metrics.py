"""The part of the metrics that takes a run of the scheduler model."""

from vcctl.analysis import queue_report
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.diagnosis.scope import EVERYTHING
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import installation
from vcctl.scheduler.session import Session

DIAGNOSIS_SECONDS = 20.0


def queues_and_diagnosis(snapshot: Snapshot, version: str = "") -> tuple[list[queue_report.Report], Diagnosis]:
    session = Session(snapshot, installation.schedulers(snapshot, version)[0])
    examination = pending.Examination(snapshot, EVERYTHING, version=version, seconds=DIAGNOSIS_SECONDS)
    gangs = [gang for each in (session, *examination.sessions) for gang in each.gangs.values()]
    result = queue_report.of(session).items, examination.looking_ahead()
    while gangs:  # gangs and tasks point at each other; left to the collector, they stall scrapes while it runs
        gangs.pop().tasks.clear()
    return result
