"""Claims, volumes and attach limits, as far as they steer scheduling."""

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.placement import NodeSelector
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.meta import Kind, Object, Part


class ClaimSpec(Part):
    volume_name: str = ""
    storage_class_name: str | None = None


class Phase(Part):
    phase: str = ""


class Claim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = field(default_factory=Phase)


class VolumeAffinity(Part):
    required: NodeSelector | None = None


class Csi(Part):
    driver: str = ""


class PersistentVolumeSpec(Part):
    storage_class_name: str = ""
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)
    csi: Csi | None = None


class PersistentVolume(Object):
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
    status: Phase = field(default_factory=Phase)


class Topology(Part):
    match_label_expressions: list[Requirement] = []


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: list[Topology] = []


class Attachable(Part):
    count: Int32 | None = None


class CsiDriver(Part):
    name: str = ""
    allocatable: Attachable = field(default_factory=Attachable)


class CsiNodeSpec(Part):
    drivers: list[CsiDriver] = []


class CsiNode(Object):
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)


CLAIM = Kind("v1", "PersistentVolumeClaim", Claim)
VOLUME = Kind("v1", "PersistentVolume", PersistentVolume, namespaced=False)
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", StorageClass, namespaced=False)
CSI_NODE = Kind("storage.k8s.io/v1", "CSINode", CsiNode, namespaced=False)
