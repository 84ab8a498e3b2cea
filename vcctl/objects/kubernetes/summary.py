"""A pod as kubectl sums it up. A live list takes the API server's own summary; this is the same from an object."""

from msgspec import Struct

from vcctl.objects import clock
from vcctl.objects.kubernetes.pods import ContainerPhase, ContainerStatus, Pod


class PodSummary(Struct, gc=False):
    name: str
    ready: str
    status: str
    restarts: str
    age: str
    node: str
    namespace: str


def of(pod: Pod, now: float) -> PodSummary:
    ready, containers, status, counted = standing(pod)
    restarts = str(count := sum(container.restart_count for container in counted))
    if count:
        ends = (clock.moment(c.last_state.terminated.finished_at) for c in counted if c.last_state.terminated)
        if last := max(filter(None, ends), default=None):
            restarts += f" ({clock.age(now - last)} ago)"
    age = clock.age(None if (created := pod.created) is None else now - created)
    meta = pod.metadata
    return PodSummary(meta.name, f"{ready}/{containers}", status, restarts, age, pod.spec.node_name, meta.namespace)


def standing(pod: Pod) -> tuple[int, int, str, list[ContainerStatus]]:
    """Ready containers, all containers, the status word, and the containers whose restarts count."""
    status = pod.status
    word = status.reason or status.phase
    if not pod.spec.node_name and any(c.reason == "SchedulingGated" for c in status.conditions):
        word = "SchedulingGated"
    sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
    ready, counted, initializing = 0, [], False
    for position, container in enumerate(status.init_container_statuses):
        counted.append(container)
        waiting, ended = container.state.waiting, container.state.terminated
        if ended and ended.exit_code == 0:
            continue
        if container.name in sidecars and container.started:
            ready += container.ready
            continue
        stalled = waiting.reason if waiting and waiting.reason != "PodInitializing" else ""
        word = f"Init:{_ending(ended) if ended else stalled or f'{position}/{len(pod.spec.init_containers)}'}"
        initializing = True
        break
    if not initializing or any(c.type == "Initialized" and c.status == "True" for c in status.conditions):
        counted = [container for container in counted if container.name in sidecars] + status.container_statuses
        running = 0
        for container in reversed(status.container_statuses):
            waiting, ended = container.state.waiting, container.state.terminated
            if waiting and waiting.reason:
                word = waiting.reason
            elif ended:
                word = _ending(ended)
            elif container.ready and container.state.running:
                running += 1
        ready += running
        if word == "Completed" and running:
            word = "Running" if pod.is_ready else "NotReady"
    if pod.is_terminating:
        word = "Unknown" if status.reason == "NodeLost" else word if pod.is_finished else "Terminating"
    return ready, len(pod.spec.containers) + len(sidecars), word, counted


def _ending(ended: ContainerPhase) -> str:
    return ended.reason or (f"Signal:{ended.signal}" if ended.signal else f"ExitCode:{ended.exit_code}")
