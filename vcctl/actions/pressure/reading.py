"""Making a plan from no more of the cluster than it needs."""

from vcctl.analysis.pressure.planner import Planner, PressurePlan, Request
from vcctl.objects import clock
from vcctl.objects.integrations.usage import POD_USAGE
from vcctl.objects.integrations.yarn import Roster
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources import reading
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.exporters import usage, yarn
from vcctl.sources.source import Source


class Reader:
    def __init__(self, source: Source, access: yarn.Access) -> None:
        self._source, self._access = source, access
        self.yarn = yarn.Yarn()
        """As the latest plan reached it."""

    def plan(self, request: Request) -> PressurePlan:
        source, node = self._source, request.node
        settings = () if request.triggers else usage.settings(node)
        snapshot = source.read(Want(NODE, name=node, required=True), *usage.wants(node), *settings)
        if node and not snapshot.all(NODE):
            snapshot = snapshot.merged(source.read(Want(NODE)))  # for the nearest name
        if not isinstance(source, Cluster):
            snapshot = Planner(usage.with_summaries(source, snapshot, ()), request).as_of_newest_sample()
        planner = Planner(snapshot, request)
        if node or planner.needs_pods:
            snapshot = self._with_work(snapshot, request)
            if isinstance(source, Cluster):
                snapshot = usage.with_summaries(source, snapshot, Planner(snapshot, request).kubelets)
                snapshot.now = clock.now()
            planner = Planner(snapshot, request)
        planner.raise_if_unmeasured()
        if (managers := planner.managers) and isinstance(source, Cluster):
            self.yarn = yarn.connect(source.api, self._access, snapshot.all(POD))
            planner.rosters = self.yarn.rosters(managers)
        else:
            planner.rosters = [Roster(each, error="a file does not hold its containers") for each in managers]
        return planner.plan()

    def _with_work(self, snapshot: Snapshot, request: Request) -> Snapshot:
        """With pods, what they use, and their jobs and budgets. For one node, only of the namespaces that matter."""
        source, spaces = self._source, list[str | None]([None])
        if request.node:
            snapshot = snapshot.merged(source.read(Want(POD, fields=f"spec.nodeName={request.node}", required=True)))
            pods = (pod for pod in snapshot.all(POD) if pod.is_terminating or request.is_best_effort(pod))
            spaces = [*sorted({pod.namespace for pod in pods})]
        kinds = (POD, POD_USAGE, PODGROUP, JOB, BUDGET)
        wants = [Want(kind, space, required=kind == POD) for space in spaces for kind in kinds]
        snapshot = snapshot.merged(source.read(*wants))
        return reading.with_owners(source, snapshot, source.namespace)
