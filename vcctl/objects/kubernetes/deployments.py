"""Deployments, with enough of their template to recognise Volcano and its neighbours and find their settings."""

import posixpath
import re
from collections.abc import Iterable

from msgspec import field

from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Kind, Part

_STOCK_IMAGE = re.compile(r"(.*/)?volcanosh/vc-scheduler(:(latest|v?[0-9.]+(-(alpha|beta|rc)[0-9.]*)?))?(@.*)?")


class Mount(Part):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class Variable(Part):
    name: str = ""
    value: object = ""
    value_from: object = None


class Program(Part):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    volume_mounts: list[Mount] = []
    has_local_time: bool = False
    """Whether its clock may differ from UTC. Decoding fills this in, and snapshots keep it."""
    env: list[Variable] = []
    """Always empty after decoding, since values can be secrets."""

    def __post_init__(self) -> None:
        if zones := [each for each in self.env if each.name == "TZ"]:
            self.has_local_time = bool(zones[-1].value_from) or zones[-1].value not in ("", None, "UTC", "Etc/UTC")
        else:
            self.has_local_time |= any(mount.mount_path == "/etc/localtime" for mount in self.volume_mounts)
        self.env = []

    @property
    def words(self) -> list[str]:
        """The command line, split again in case a shell is handed all of it as one argument."""
        return " ".join([*self.command, *self.args]).split()

    def flag(self, name: str) -> list[str]:
        """Each value given for `--name`, as `--name=value` or `--name value`. A bare switch gives `true`."""
        values = []
        for word, following in zip(self.words, [*self.words[1:], "-"], strict=False):
            key, equals, value = word.partition("=")
            if key in (f"--{name}", f"-{name}"):
                values.append((value if equals else "true" if following.startswith("-") else following).strip("'\""))
        return values


class KeyToPath(Part):
    key: str = ""
    path: str = ""


class ConfigMapSource(Part):
    name: str = ""
    items: list[KeyToPath] = []


class ConfigVolume(Part):
    name: str = ""
    config_map: ConfigMapSource | None = None


class Programs(Part):
    containers: list[Program] = []
    volumes: list[ConfigVolume] = []


class ProgramTemplate(Part):
    spec: Programs = field(default_factory=Programs)


class DeploymentSpec(OwnerSpec):
    template: ProgramTemplate = field(default_factory=ProgramTemplate)


class Deployment(Owner):
    spec: DeploymentSpec = field(default_factory=DeploymentSpec)

    def program(self, *names: str) -> Program | None:
        """The container that runs one of the named programs, going by its image or its command."""
        for container in self.spec.template.spec.containers:
            image = container.image.partition("@")[0].rpartition("/")[2].partition(":")[0]
            if image in names or (container.command and container.command[0].rpartition("/")[2] in names):
                return container
        return None

    def own(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those that belong to its ReplicaSets, going by their names."""
        namespace = self.namespace
        near = (pod for pod in pods if pod.metadata.namespace == namespace)
        return [pod for pod in near if (owner := pod.controller) and owner.name.rpartition("-")[0] == self.name]

    @property
    def scheduler(self) -> Program | None:
        """The container that runs Volcano's scheduler, if one does. Vendors rename the image but keep its flag."""
        renamed = (c for c in self.spec.template.spec.containers if any("-scheduler-conf" in w for w in c.words))
        return self.program("vc-scheduler") or next(renamed, None)

    @property
    def runs_stock_scheduler(self) -> bool:
        """Whether it surely has only Volcano's own plugins: Volcano's image with no tag or flag that adds to it."""
        program = self.scheduler
        return bool(program and _STOCK_IMAGE.fullmatch(program.image) and not program.flag("plugins-dir"))

    @property
    def scheduler_conf(self) -> tuple[str, str] | None:
        """The ConfigMap and key behind the scheduler's `--scheduler-conf`, if the file comes from one."""
        program = self.scheduler
        if not program or not (paths := program.flag("scheduler-conf")):
            return None
        sources = {volume.name: volume.config_map for volume in self.spec.template.spec.volumes}
        for mount in sorted(program.volume_mounts, key=lambda mount: -len(mount.mount_path)):
            inside = posixpath.relpath(posixpath.join("/", paths[-1]), mount.mount_path or "/")
            if not inside.startswith("..") and (source := sources.get(mount.name)):
                file = posixpath.normpath(posixpath.join(mount.sub_path, inside))
                return source.name, next((item.key for item in source.items if item.path == file), file)
        return None

    @property
    def volcano_controller(self) -> Program | None:
        return self.program("vc-controller-manager")

    @property
    def volcano_webhook(self) -> Program | None:
        return self.program("vc-webhook-manager")

    @property
    def is_autoscaler(self) -> bool:
        """Whether it adds nodes for pods that do not fit."""
        names = (self.name, *(c.image for c in self.spec.template.spec.containers))
        return any(product in name for name in names for product in ("cluster-autoscaler", "karpenter"))


DEPLOYMENT = Kind("apps/v1", "Deployment", Deployment)

USUAL_SCHEDULER_CONF = ("volcano-system", "volcano-scheduler-configmap", "volcano-scheduler.conf")
"""Namespace, ConfigMap and key in a standard installation, for when the Deployment cannot be read."""
