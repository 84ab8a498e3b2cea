"""What a run of recover is asked to do."""

from msgspec import Struct

from vcctl.objects.stored.policy import MAKING_ROOM, Policy


class Options(Struct, frozen=True, kw_only=True):
    policy: Policy
    namespace: str | None
    dry_run: bool = False
    yes: bool = False
    timeout: float | None = None
    """For one remedy."""
    version: str = ""
    """Volcano's release, if the user names it."""
    lease: str | None = None
    """[NAMESPACE/]NAME of the Lease that a watch must hold to act."""
    debug: bool = False
    """Whether a fault in vcctl gives a traceback."""

    @property
    def acts(self) -> bool:
        return bool(self.policy.allowed) and not self.dry_run

    @property
    def may_leave_holds(self) -> bool:
        """Whether a crash could leave a hold behind."""
        return self.acts and not self.policy.allowed.isdisjoint(("restart", *MAKING_ROOM))
