"""The cluster behind `--demo`. It is made up, and at rest: Volcano's scheduler would change nothing in it.

h100-1, h100-2   pretrain (8 + 8)
h100-3           sweep-a (2), sweep-b (2), 4 free     finetune needs 8 on one node; short of memory
h100-4           embed (4), 4 free
a100-1           detect (4 + 4)
a100-2           segment (4), notebook (1, idle), 3 free
a100-3           cordoned, with a broken card that made distill fail
l40s-1           chat-api (1 + 1), 2 free; tainted for inference
t4-1             two cards shared through HAMi
cpu-1            no GPUs
"""

from vcctl.objects.manifest import Manifest
from vcctl.sources.demo import evictions, failures, hardware, installation, pressure, work
from vcctl.sources.demo.parts import NAMESPACE, NOW, make
from vcctl.sources.demo.work import Gang

__all__ = ["NAMESPACE", "NOW", "manifests"]

H100, A100, L40S = ({hardware.PRODUCT: model.name} for model in (hardware.H100, hardware.A100, hardware.L40S))
TYPO = {hardware.PRODUCT: hardware.A100.name.removesuffix("B")}
RESTART = [{"event": "PodEvicted", "action": "RestartJob"}]

QUEUES = [  # name, weight, GPU capability, state
    ("default", 1, 0, "Open"),
    ("research", 4, 32, "Open"),
    ("vision", 2, 16, "Open"),
    ("batch", 2, 24, "Open"),
    ("serving", 2, 0, "Open"),
    ("legacy", 1, 0, "Closing"),
]

GANGS = [
    Gang("pretrain", "research", 2, 8, hours=31, on=["h100-1", "h100-2"], claim="corpus", policies=RESTART, busy=96),
    Gang("notebook", "research", 1, 1, hours=52, on=["a100-2"], protected=True, busy=0),
    Gang("detect", "vision", 2, 4, hours=6.2, on=["a100-1", "a100-1"], selector=A100, policies=RESTART, busy=88),
    Gang("segment", "vision", 1, 4, hours=2.6, on=["a100-2"], selector=A100, busy=41),
    Gang("embed", "batch", 1, 4, hours=9, on=["h100-4"], priority="low", busy=73),
    Gang("sweep-a", "research", 1, 2, hours=0.9, on=["h100-3"], priority="low", lost_hours=2, estimate="2h", busy=64),
    Gang("sweep-b", "research", 1, 2, hours=1.5, on=["h100-3"], priority="low", estimate="2h", busy=67),
    Gang("nightly-prepare", "default", 1, 0, hours=0.4, on=["cpu-1"]),
    Gang("baseline", "research", 1, 2, hours=20, on=["a100-2"], finished=True),
    # Each of these waits for a different reason. Volcano's messages are what it would say, which is not always why.
    Gang("train", "vision", 2, 4, hours=0.7, admitted=False, said="queue resource quota insufficient"),
    Gang("rerun", "legacy", 1, 2, hours=26, admitted=False),
    Gang("finetune", "research", 1, 8, hours=0.3, priority="high", selector=H100, said="Insufficient nvidia.com/gpu"),
    Gang("eval", "research", 1, 2, hours=3.1, selector=TYPO, said="node(s) didn't match Pod's node affinity/selector"),
    Gang("render", "batch", 1, 2, hours=5, priority="low", selector=L40S, said="node(s) had untolerated taint(s)"),
    Gang("tokenize", "batch", 1, 1, hours=1.1, claim="corpus-v2", said='persistentvolumeclaim "corpus-v2" not found'),
]


def manifests() -> list[Manifest]:
    jobs = [made for gang in GANGS for made in work.job(gang)]
    others = [*work.flow("nightly", jobs), *work.service("chat-api", "l40s-1"), *work.shared_notebooks("t4-1")]
    pods = [made for made in (*jobs, *others) if made["kind"] == "Pod"]
    busy = {gang.name: gang.busy for gang in GANGS}
    return [
        *(
            make("v1", "Namespace", name, None)
            for name in ("default", NAMESPACE, "serving", "kube-system", "volcano-system")
        ),
        *installation.volcano(),
        *installation.queues(QUEUES, pods),
        *installation.storage("corpus"),
        *hardware.nodes(),
        *hardware.readings(pods, busy),
        *pressure.samples(pods),
        *jobs,
        *others,
        *failures.jobs(),
        *evictions.loop("tune"),
    ]
