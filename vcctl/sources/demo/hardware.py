"""The demo's nodes, and what their GPU exporters report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vcctl.objects import keys
from vcctl.objects.manifest import Manifest
from vcctl.sources.demo.parts import GPU, ago, make, present, uid

PRODUCT = "nvidia.com/gpu.product"
SPLIT = 4
"""How many containers HAMi lets share a card."""
MIB = 1 << 20


class Model(NamedTuple):
    name: str
    cards: int
    mebibytes: int
    watts: int
    cores: int


H100 = Model("NVIDIA-H100-80GB-HBM3", 8, 81559, 700, 128)
A100 = Model("NVIDIA-A100-SXM4-80GB", 8, 81920, 400, 96)
L40S = Model("NVIDIA-L40S", 4, 46068, 350, 48)
T4 = Model("Tesla-T4", 2, 15360, 70, 32)

MACHINES = {
    **{f"h100-{number}": H100 for number in (1, 2, 3, 4)},
    **{f"a100-{number}": A100 for number in (1, 2, 3)},
    "l40s-1": L40S,
    "t4-1": T4,
    "cpu-1": Model("", 0, 0, 0, 64),
}
SHARED, CORDONED, BROKEN_CARD = "t4-1", "a100-3", 5
BROKEN_HOURS = 0.95
"""How long ago that card broke."""
TAINTS = {
    "l40s-1": {"key": "dedicated", "value": "inference", "effect": "NoSchedule"},
    SHARED: {"key": "dedicated", "value": "notebooks", "effect": "NoSchedule"},
    CORDONED: {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
}


def card(node: str, index: int) -> str:
    return f"GPU-{uid(f'{node}/{index}')}"


def nodes() -> Iterator[Manifest]:
    for name, model in MACHINES.items():
        labels = {keys.HOSTNAME: name, "topology.kubernetes.io/zone": "zone-a" if model == H100 else "zone-b"}
        capacity = {"cpu": str(model.cores), "memory": f"{model.cores * 8}Gi", "pods": "110"}
        annotations = None
        if model.cards:
            labels |= {PRODUCT: model.name, f"{GPU}.count": str(model.cards), f"{GPU}.memory": str(model.mebibytes)}
            capacity[GPU] = str(model.cards * (SPLIT if name == SHARED else 1))
        if name == SHARED:
            entry = f"{SPLIT},{model.mebibytes},100,NVIDIA-Tesla T4,0,true"
            register = "".join(f"{card(name, i)},{entry},{i},hami-core:" for i in range(model.cards))
            annotations = {"hami.io/node-nvidia-register": register}
        yield make(
            "v1",
            "Node",
            name,
            None,
            labels=labels,
            annotations=annotations,
            spec=present({"unschedulable": name == CORDONED, "taints": name in TAINTS and [TAINTS[name]]}),
            status={
                "capacity": capacity,
                "allocatable": capacity | ({GPU: str(model.cards - 1)} if name == CORDONED else {}),
                "conditions": [{"type": "Ready", "status": "True"}, *([_xid()] if name == CORDONED else [])],
            },
        )


def _xid() -> Manifest:
    """As NVSentinel reports it."""
    name = "SysLogsXIDError"
    return {"type": name, "status": "True", "reason": f"{name}IsNotHealthy", "lastTransitionTime": ago(BROKEN_HOURS)}


def readings(pods: Sequence[Manifest], busy: Mapping[str, int]) -> Iterator[Manifest]:
    """dcgm-exporter on each node of whole cards, HAMi's monitor on the shared one. `busy` is by job, in percent."""
    for node, model in MACHINES.items():
        running = [p for p in pods if p["spec"].get("nodeName") == node and p["status"]["phase"] == "Running"]
        if model.cards:
            exporter = "hami-monitor" if node == SHARED else "dcgm-exporter"
            cards = list(_shared_cards(node, running) if node == SHARED else _whole_cards(node, running, busy))
            body = {"exporter": exporter, "node": node, "cards": cards}
            yield make(f"{keys.OURS}v1", "GpuReading", f"{exporter}-{node}", "kube-system", hours=0) | body


def _whole_cards(node: str, pods: Sequence[Manifest], busy: Mapping[str, int]) -> Iterator[Manifest]:
    holders = [p for p in pods for _ in range(int(p["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0)))]
    for index in range(MACHINES[node].cards):
        if index < len(holders):
            percent = busy.get(holders[index]["metadata"]["labels"].get(keys.JOB), 35)
            used = MACHINES[node].mebibytes * (12 + percent * 8 // 10) // 100
            yield _card(node, index, percent and percent - index % 3, used, [_user(holders[index])])
        else:
            yield _card(node, index, 0, 0, []) | present({"xid": (node, index) == (CORDONED, BROKEN_CARD) and 79})


def _shared_cards(node: str, pods: Sequence[Manifest]) -> Iterator[Manifest]:
    for index in range(MACHINES[node].cards):
        uses = []
        for pod in pods:
            uuid, _, granted, cores = pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"][:-2].split(",")
            if uuid == card(node, index):
                measured = {"memoryUsedBytes": int(granted) * 3 // 5 * MIB, "utilizationPercent": int(cores) // 2}
                uses.append(_user(pod) | measured)
        used = sum(use["memoryUsedBytes"] for use in uses) // MIB
        yield _card(node, index, sum(use["utilizationPercent"] for use in uses), used, uses)


def _user(pod: Manifest) -> Manifest:
    return {"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"], "container": "main"}


def _card(node: str, index: int, percent: int, mebibytes: int, uses: list[Manifest]) -> Manifest:
    model = MACHINES[node]
    return {
        "uuid": card(node, index),
        "index": index,
        "model": model.name.replace("-", " "),
        "memoryBytes": model.mebibytes * MIB,
        "memoryUsedBytes": mebibytes * MIB,
        "utilizationPercent": percent,
        "temperatureCelsius": 33 + percent * 2 // 5,
        "powerWatts": model.watts * (15 + percent * 8 // 10) // 100,
        "uses": uses,
    }
