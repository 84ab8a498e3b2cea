"""DaemonSets, of whose command lines only the vGPU device plugin's memory factor is kept."""

from msgspec import field

from vcctl.objects.kubernetes.deployments import Program
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.meta import Kind, Part

_FACTOR = "gpu-memory-factor"


class Daemon(Part):
    command: list[str] = []
    args: list[str] = []

    def __post_init__(self) -> None:
        given = Program(command=self.command, args=self.args).flag(_FACTOR)
        factors = [each for each in given if each.isascii() and each.isdigit() and len(each) < 7]
        self.command, self.args = [], [f"--{_FACTOR}={each}" for each in factors[-1:]]


class Daemons(Part):
    containers: list[Daemon] = []


class DaemonTemplate(Part):
    spec: Daemons = field(default_factory=Daemons)


class DaemonSetSpec(OwnerSpec):
    template: DaemonTemplate = field(default_factory=DaemonTemplate)


class DaemonSet(Owner):
    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)

    @property
    def gpu_memory_factor(self) -> int:
        """0 if it has no such flag."""
        return next((int(arg.partition("=")[2]) for c in self.spec.template.spec.containers for arg in c.args), 0)


DAEMON_SET = Kind("apps/v1", "DaemonSet", DaemonSet)
