"""Listing YARN containers: through the API server's proxy, or from Koordinator's copilot agent by exec."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from vcctl.errors import VcctlError
from vcctl.objects import quantity
from vcctl.objects.integrations import yarn
from vcctl.objects.integrations.yarn import Roster, YarnContainer
from vcctl.objects.kubernetes.pods import POD, Pod, Requirements
from vcctl.objects.meta import Kind, Object, Part
from vcctl.objects.quantity import CPU, MEMORY, UNIT
from vcctl.sources.client.api import Api, ApiError, Unreachable
from vcctl.sources.client.pod_exec import MOST_BYTES, Exec, NotStarted
from vcctl.sources.client.transport import POOL_SIZE
from vcctl.sources.threads import side_by_side

S = TypeVar("S")
SECONDS = 10.0
RM_LABEL, RM_SERVICE, RM_PORT = ("app.kubernetes.io/component", "yarn-rm"), "resource-manager", 8088
_AGENT = "yarn-copilot-agent"
_SERVICE = Kind("v1", "Service", Object)
# The agent's image has no curl, and bash cannot open a unix socket. HTTP/1.0 keeps the reply free of chunks.
_CLIENT = r"""
use IO::Socket::UNIX;
my ($socket, $method, $route, $body) = @ARGV;
alarm 30;
my $agent = IO::Socket::UNIX->new(Peer => $socket) or die "cannot open $socket: $!\n";
print $agent "$method $route HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n",
    "Content-Length: ", length($body), "\r\n\r\n", $body;
print while <$agent>;
"""


class Access(Struct, frozen=True):
    """How to reach YARN."""

    via: str
    port: int
    """The NodeManager's."""
    socket: str
    service: tuple[str, str, int] | None = None
    """The namespace, name and port of the ResourceManager's Service, if the user names one."""


class _Listed(Part):
    id: str = ""
    state: str = ""
    user: str = ""
    execution_type: str = ""
    megabytes: int = field(default=0, name="totalMemoryNeededMB")
    cores: int = field(default=0, name="totalVCoresNeeded")


class _Containers(Part):
    container: list[_Listed] = []


class _NodeReply(Part):
    containers: _Containers | None


class _Attempt(Part):
    id: int = 0
    container_id: str | None = None


class _Attempts(Part):
    app_attempt: list[_Attempt] = []


class _AttemptsReply(Part):
    app_attempts: _Attempts


class _Info(Part):
    ha_state: str = ""


class _InfoReply(Part):
    cluster_info: _Info


class _CopilotContainer(Part):
    name: str = ""
    resources: Requirements = field(default_factory=Requirements)


def explain(error: VcctlError) -> str:
    """A failure behind the proxy, where only the API server's own replies are a Status."""
    if isinstance(error, Unreachable) and error.timed_out:
        return f"no answer in {SECONDS:g}s"
    if not isinstance(error, ApiError):
        return error.message
    if error.status:
        return str(error.status.get("message") or error.message)
    said = " ".join(error.body[:200].decode(errors="replace").split())
    return "it is a standby" if error.code == 307 else f"it answered {error.code}" + (f": {said}" if said else "")


def _decoded(body: bytes, shape: type[S]) -> S:
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except (ValueError, RecursionError):
        raise VcctlError("its reply is not YARN's") from None


def _guess_masters(containers: Iterable[YarnContainer]) -> None:
    """A master is the first container of its attempt to run, though reservations can push its number above 1."""
    attempts = defaultdict[object, list[YarnContainer]](list)
    for each in containers:
        attempts[each.manager.key, each.application, each.attempt].append(each)
    for siblings in attempts.values():
        first = min(siblings, key=lambda each: each.birth)
        if not first.opportunistic:  # a master is always guaranteed its room
            first.master = "yes" if first.birth[-1] == 1 else "maybe"


class Yarn:
    """One way to YARN, for the making and carrying out of one plan."""

    def running(self, manager: Pod) -> list[YarnContainer]:
        """Its unfinished containers. Raises VcctlError."""
        raise NotImplementedError

    def rosters(self, managers: Sequence[Pod]) -> list[Roster]:
        """With masters marked. It never raises: a NodeManager that fails gets a roster that says why."""
        found = side_by_side([partial(self._roster, manager) for manager in managers], POOL_SIZE)
        self._complete([roster for roster in found if roster.containers])
        return found

    def _roster(self, manager: Pod) -> Roster:
        try:
            return Roster(manager, self.running(manager))
        except VcctlError as error:
            return Roster(manager, error=f"its containers could not be listed ({explain(error)})")

    def _complete(self, rosters: Sequence[Roster]) -> None:
        _guess_masters(each for roster in rosters for each in roster.containers)


def connect(api: Api, access: Access, pods: Sequence[Pod]) -> Yarn:
    """The ResourceManager and the copilot agents are looked for among `pods`."""
    return Copilot(api, access, pods) if access.via == "copilot" else Proxied(api, access, pods)


class Proxied(Yarn):
    def __init__(self, api: Api, access: Access, pods: Sequence[Pod]) -> None:
        self.api, self._access, self._pods = api, access, pods
        self.resource_managers: dict[str, str] = {}
        """The URL path of the active one's REST API, by the namespace of the NodeManagers that it serves."""

    def running(self, manager: Pod) -> list[YarnContainer]:
        path = f"{POD.path(manager.namespace, manager.name)}:{self._access.port}/proxy/ws/v1/node/containers"
        reply = _decoded(self._get(path), _NodeReply).containers
        return [
            YarnContainer(
                each.id,
                manager,
                {MEMORY: max(each.megabytes, 0) * UNIT << 20, CPU: max(each.cores, 0) * UNIT},
                each.state,
                each.user,
                opportunistic=each.execution_type == "OPPORTUNISTIC",
            )
            for each in (reply.container if reply else ())
            if yarn.ID.fullmatch(each.id) and each.state not in yarn.FINAL_STATES
        ]

    def _get(self, path: str, query: dict[str, str] | None = None) -> bytes:
        return self.api.get(path, query, timeout=SECONDS, retry=False, limit=MOST_BYTES)

    def _complete(self, rosters: Sequence[Roster]) -> None:
        spaces = sorted({roster.manager.namespace for roster in rosters})
        troubles = dict(zip(spaces, side_by_side([partial(self._find_active, s) for s in spaces]), strict=True))
        applications = defaultdict[tuple[str, str], list[YarnContainer]](list)
        for roster in rosters:
            if trouble := troubles[roster.manager.namespace]:
                roster.containers, roster.error = (), f"no ResourceManager could be reached ({trouble})"
            for each in roster.containers:
                applications[roster.manager.namespace, each.application].append(each)
        side_by_side([partial(self._mark_masters, *key, own) for key, own in applications.items()])

    def _find_active(self, namespace: str) -> str:
        """Returns what went wrong, if none is found. A Service may lead to a standby, so pods are tried first."""
        space, name, port = self._access.service or (namespace, RM_SERVICE, RM_PORT)
        pods = [p for p in self._pods if p.labels.get(RM_LABEL[0]) == RM_LABEL[1] and p.namespace == space]
        doors = (
            [] if self._access.service else [(f"pod/{p.name}", POD.path(space, p.name)) for p in pods if p.holds_room]
        )
        troubles = []
        for label, path in (*doors, (f"service/{name}", _SERVICE.path(space, name))):
            base = f"{path}:{port}/proxy/ws/v1/cluster"
            try:
                state = _decoded(self._get(f"{base}/info"), _InfoReply).cluster_info.ha_state
            except VcctlError as error:
                troubles.append(f"{label}: {explain(error)}")
                continue
            if state in ("ACTIVE", ""):
                self.resource_managers[namespace] = base
                return ""
            troubles.append(f"{label}: it is {state.lower()}")
        return "; ".join(troubles)

    def _mark_masters(self, namespace: str, application: str, containers: Sequence[YarnContainer]) -> None:
        """With ACLs on, only someone who may view the application is told, and its own user may."""
        path = f"{self.resource_managers[namespace]}/apps/{application}/appattempts"
        try:
            reply = _decoded(self._get(path, {"user.name": containers[0].user}), _AttemptsReply)
            masters = {attempt.id: attempt.container_id for attempt in reply.app_attempts.app_attempt}
        except VcctlError:
            masters = {}
        for each in containers:
            each.master = "yes" if masters.get(each.attempt) == each.id else "no"
        _guess_masters(each for each in containers if not masters.get(each.attempt))


class Copilot(Yarn):
    def __init__(self, api: Api, access: Access, pods: Sequence[Pod]) -> None:
        self._exec, self._socket = Exec(api.connection), access.socket
        self._agents: dict[str, tuple[Pod, str]] = {}
        ranked = []
        for pod in pods:
            names = [container.name for container in pod.spec.containers]
            name = _AGENT if _AGENT in names else "koordlet" if pod.labels.get("koord-app") == "koordlet" else ""
            if name in names and pod.status.phase == "Running" and not pod.is_terminating:
                ranked.append(
                    ((bool(pod.controller and pod.controller.kind == "DaemonSet"), name == _AGENT), pod, name)
                )
        for _, pod, name in sorted(ranked, key=lambda each: each[0]):
            self._agents[pod.node] = pod, name

    def request(self, node: str, method: str, route: str, body: str = "") -> tuple[int, bytes]:
        """The status and body of the reply of the node's agent."""
        if node not in self._agents:
            raise NotStarted(f"no pod on the node is koordlet or has a container named {_AGENT}")
        argv = ["perl", "-e", _CLIENT, "--", self._socket, method, route, body]
        head, _, reply = self._exec.run(*self._agents[node], argv, SECONDS).partition(b"\r\n\r\n")
        if not (head.startswith(b"HTTP/1.") and head[9:12].isdigit()):
            raise VcctlError("the copilot agent's reply is not HTTP")
        return int(head[9:12]), reply

    def running(self, manager: Pod) -> list[YarnContainer]:
        code, body = self.request(manager.node, "GET", "/v1/containers")
        if code != 200:
            raise VcctlError(f"the copilot agent answered {code}")
        listed = [each for each in _decoded(body, list[_CopilotContainer]) if yarn.ID.fullmatch(each.name)]
        try:
            return [YarnContainer(each.name, manager, quantity.amounts(each.resources.effective)) for each in listed]
        except ValueError as error:
            raise VcctlError(str(error)) from None
