"""Nodes and settings for numa-aware, tdm and proportional reserves."""

from pathlib import Path

from tests.support import build
from vcctl.sources import reading
from vcctl.sources.files import loading

ZONE, POLICY = "volcano.sh/revocable-zone", "volcano.sh/numa-topology-policy"
SINGLE = "single-numa-node"


def case(name):
    return str(Path(__file__).parents[1] / "diagnosis/cases" / name / "cluster.json.gz")


def loaded(path):
    return reading.read_cluster(loading.load([path]), "default")


def topology(name, free=(8, 8), size=8, policy=SINGLE, manager="static", reserved=None):
    """`free` gives the cores of each NUMA node that no container has."""
    detail = {str(i): {"numa": i // size, "socket": i // size, "core": i % size} for i in range(size * len(free))}
    listed = ",".join(f"{numa * size}-{numa * size + count - 1}" for numa, count in enumerate(free) if count)
    spec = {
        "policies": {"CPUManagerPolicy": manager, "TopologyManagerPolicy": policy},
        "numares": {"cpu": {"allocatable": listed, "capacity": len(detail)}},
        "cpuDetail": detail,
    } | ({"resReserved": {"cpu": reserved}} if reserved else {})
    made = build.obj("Numatopology", name, apiVersion="nodeinfo.volcano.sh/v1alpha1", spec=spec)
    del made["metadata"]["namespace"]
    return made


def hours(start, end):
    """From and to so many hours after this one's start, within today."""
    first, last = (build.NOW.hour + offset for offset in (start, end))
    if start <= 0 < end:
        return f"{max(first, 0)}:00-{f'{last}:00' if last < 24 else '0:00'}"
    return f"{first % 24}:00-{first % 24}:59"


OPEN, CLOSED = hours(-1, 2), hours(5, 6)


def reserve(cpu=4, memory=8, old=False):
    """The settings of one plugin, for `build.scheduler_config`."""
    rates = {f"{build.GPU}.cpu": cpu, f"{build.GPU}.memory": memory}
    if old:
        stated = {f"predicate.resources.{key}": rate for key, rate in rates.items()}
        stated |= {"predicate.ProportionalEnable": True, "predicate.resources": build.GPU}
        return {"predicates": {"arguments": stated}}
    stated = {"enable": True, "resources": build.GPU, "resourceProportion": rates}
    return {"resource-strategy-fit": {"arguments": {"proportional": stated}}}


def zones(**stated):
    return {"tdm": {"arguments": {f"tdm.revocable-zone.{zone}": text for zone, text in stated.items()}}}


def config(settings, actions="enqueue, allocate, backfill", **options):
    added = [name for name in settings if name not in ("predicates", "binpack", "gang", "overcommit")]
    return build.scheduler_config(actions, add=added, **options, **settings)
