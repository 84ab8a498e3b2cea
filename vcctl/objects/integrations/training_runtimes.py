"""The runtimes of Kubeflow Trainer, which hold a TrainJob's pod templates."""

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.pods import PodTemplate
from vcctl.objects.meta import Kind, Meta, Object, Part
from vcctl.objects.volcano.scheduling import NetworkTopology


class JobSpec(Part):
    parallelism: Int32 | None = None
    completions: Int32 | None = None
    template: PodTemplate = field(default_factory=PodTemplate)


class JobTemplate(Part):
    metadata: Meta = field(default_factory=Meta)
    spec: JobSpec = field(default_factory=JobSpec)


class Dependency(Part):
    name: str = ""
    status: str = ""


class ReplicatedJob(Part):
    name: str = ""
    replicas: Int32 = 1
    depends_on: list[Dependency] = []
    template: JobTemplate = field(default_factory=JobTemplate)


class ReplicatedJobs(Part):
    replicated_jobs: list[ReplicatedJob] = []


class JobSetTemplate(Part):
    metadata: Meta = field(default_factory=Meta)
    spec: ReplicatedJobs = field(default_factory=ReplicatedJobs)


class MpiPolicy(Part):
    run_launcher_as_node: bool = False


class MlPolicy(Part):
    num_nodes: Int32 = 1
    mpi: MpiPolicy | None = None


class VolcanoPolicy(Part):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Part):
    volcano: VolcanoPolicy | None = None


class RuntimeSpec(Part):
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy | None = None
    template: JobSetTemplate = field(default_factory=JobSetTemplate)


class Runtime(Object):
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", Runtime)
CLUSTER_RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", Runtime, namespaced=False)
