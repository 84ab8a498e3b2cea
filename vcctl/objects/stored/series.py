"""The series about jobs that `vcctl metrics` serves and `vcctl usage --since` reads back.

Stored in users' Prometheus: labels may be added, and no name may change its meaning.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

COVERAGE = "vcctl_job_coverage"
GPUS, IDLE_GPUS, WAITING_GPUS = "vcctl_job_gpus", "vcctl_job_idle_gpus", "vcctl_job_waiting_gpus"
WAIT = "vcctl_job_wait_seconds"
LOSS, LOST_HOURS = "vcctl_job_loss", "vcctl_job_lost_gpu_hours"
OF_JOB = ("namespace", "workload", "queue")
"""The labels that all but COVERAGE have. The job is `workload`, since Prometheus keeps `job` for itself."""
EVICTION, FAILURE = "eviction", "failure"
Samples = Sequence[tuple[Mapping[str, str], float]]


class Past(Struct, kw_only=True):
    """What the series say of a period."""

    start: float
    end: float
    covered: float
    """The seconds that have data."""
    gpu_hours: Samples = ()
    idle_gpu_hours: Samples = ()
    waiting_gpu_hours: Samples = ()
    waiting_hours: Samples = ()
    """Summed over jobs, with the label `cause`."""
    waits: Samples = ()
    """The seconds of each wait, with the label `since`."""
    losses: Samples = ()
    """With the labels `reason` and `time`, as `lost_hours` has them."""
    lost_hours: Samples = ()
    unseen: Sequence[str] = ()
    """The kinds that the exporter could not always read in every namespace."""
    exporters: int = 1
    """The most that reported at one time."""


def label_name(key: str) -> str:
    """A Kubernetes label as a Prometheus label, as kube-state-metrics spells it."""
    return "label_" + re.sub("[^A-Za-z0-9]", "_", key)
