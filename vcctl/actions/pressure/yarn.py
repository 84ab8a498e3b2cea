"""Killing YARN containers, and confirming that each has gone."""

import time
from collections.abc import Sequence
from functools import partial

import msgspec

from vcctl.actions.eviction.evictor import ACCEPTED, Outcome
from vcctl.errors import VcctlError
from vcctl.objects.integrations.yarn import YarnContainer
from vcctl.sources.client.api import ApiError, Unreachable
from vcctl.sources.client.pod_exec import NotStarted
from vcctl.sources.exporters import yarn
from vcctl.sources.exporters.yarn import Copilot, Proxied, Yarn
from vcctl.sources.threads import side_by_side

POLL_SECONDS = 0.5
KILL_SECONDS = 10.0
"""A signal travels with the NodeManager's next heartbeat, by default within a second."""
_GONE, _KILLED = Outcome("already-gone"), Outcome("evicted")


class Killing:
    """`outcomes` is true at every moment. A container is `terminating` while it may or may not have died."""

    def __init__(self, way: Yarn, grace: float) -> None:
        self.outcomes: dict[YarnContainer, Outcome] = {}
        self.cut_off: set[tuple[str, str]] = set()
        """The NodeManagers none of whose containers can be signalled."""
        self._way, self._grace = way, grace
        self._unseen: set[YarnContainer] = set()
        """Those whose NodeManager gave no list when last asked."""

    def kill(self, containers: Sequence[YarnContainer]) -> None:
        """YARN never follows SIGTERM with SIGKILL by itself. The copilot agent has only SIGKILL."""
        if isinstance(self._way, Proxied):
            side_by_side([partial(self._signal, each, force=False) for each in containers])
            containers = self._await(containers, self._grace)
        side_by_side([partial(self._signal, each, force=True) for each in containers])
        for each in self._await(containers, KILL_SECONDS):
            if each not in self._unseen:
                why = self.outcomes[each].detail or f"it still runs {KILL_SECONDS:g}s after SIGKILL"
                self.outcomes[each] = Outcome("failed", why)

    def _signal(self, container: YarnContainer, *, force: bool) -> None:
        earlier, self.outcomes[container] = self.outcomes.get(container), ACCEPTED
        if isinstance(self._way, Copilot):
            outcome = self._by_copilot(self._way, container)
        else:
            assert isinstance(self._way, Proxied)
            outcome = self._by_proxy(self._way, container, "FORCEFUL_SHUTDOWN" if force else "GRACEFUL_SHUTDOWN")
        if earlier and outcome.state == "failed":  # it has had SIGTERM, and may yet obey it
            outcome = Outcome("terminating", f"it had SIGTERM, but SIGKILL failed: {outcome.detail}")
        if not earlier and outcome.state == "failed" and self._has_gone(container):
            outcome = _GONE
        self.outcomes[container] = outcome

    def _by_proxy(self, way: Proxied, container: YarnContainer, command: str) -> Outcome:
        path = f"{way.resource_managers[container.manager.namespace]}/containers/{container.id}/signal/{command}"
        try:
            way.api.write("POST", path, timeout=yarn.SECONDS)
        except VcctlError as error:
            if isinstance(error, Unreachable) and error.sent:
                return ACCEPTED  # it may have arrived, and the list will tell
            if not isinstance(error, ApiError) or error.status or error.code in (307, 401, 403):
                self.cut_off.add(container.manager.key)
            return Outcome("failed", f"the ResourceManager took no signal ({yarn.explain(error)})")
        return ACCEPTED

    def _by_copilot(self, way: Copilot, container: YarnContainer) -> Outcome:
        body = msgspec.json.encode({"containerID": container.id}).decode()
        try:
            code, _ = way.request(container.manager.node, "POST", "/v1/killContainer", body)
        except NotStarted as error:
            self.cut_off.add(container.manager.key)
            return Outcome("failed", error.message)
        except VcctlError as error:
            return Outcome("terminating", error.message)  # it may have arrived
        return ACCEPTED if code == 200 else Outcome("failed", f"the copilot agent answered {code}")

    def _has_gone(self, container: YarnContainer) -> bool:
        """Both ways answer for a finished container as they do for a fault, so only the list can tell."""
        alive = self._alive(container)
        return not isinstance(alive, str) and container.id not in alive

    def _alive(self, sibling: YarnContainer) -> set[str] | str:
        try:
            return {each.id for each in self._way.running(sibling.manager)}
        except VcctlError as error:
            return yarn.explain(error)

    def _await(self, containers: Sequence[YarnContainer], seconds: float) -> list[YarnContainer]:
        """Returns those that were signalled and not seen to stop."""
        deadline = time.monotonic() + seconds
        while waiting := [each for each in containers if self.outcomes[each].state == "terminating"]:
            time.sleep(POLL_SECONDS)
            managers = {each.manager.key: each for each in waiting}
            lists = dict(zip(managers, side_by_side([partial(self._alive, c) for c in managers.values()]), strict=True))
            is_late = time.monotonic() >= deadline
            for each in waiting:
                if not isinstance(alive := lists[each.manager.key], str):
                    self._unseen.discard(each)
                    self.outcomes[each] = self.outcomes[each] if each.id in alive else _KILLED
                elif is_late:
                    self._unseen.add(each)
                    self.outcomes[each] = Outcome("terminating", f"signalled, but not seen to stop: {alive}")
            if is_late:
                return [each for each in waiting if self.outcomes[each] != _KILLED]
        return []
