"""The JobSet that a TrainJob makes of its runtime. Mirrors Kubeflow Trainer's pkg/runtime (v2.3)."""

from collections.abc import Iterator
from typing import Any

import msgspec

from vcctl.objects.integrations.training_runtimes import (
    CLUSTER_RUNTIME,
    RUNTIME,
    JobSetTemplate,
    ReplicatedJob,
    Runtime,
    RuntimeSpec,
)
from vcctl.objects.kubernetes.pods import Requirements
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import at, entries, number

_STEP, _NODE = "trainer.kubeflow.org/trainjob-ancestor-step", "node"
_BY_NAME = ("replicatedJobs", "containers", "initContainers", "volumes", "schedulingGates")
"""The lists that a strategic merge patch merges by name."""


def runtime_ref(manifest: Manifest) -> tuple[Kind[Runtime], str]:
    kind = RUNTIME if at(manifest, ("spec", "runtimeRef", "kind")) == RUNTIME.name else CLUSTER_RUNTIME
    return kind, str(at(manifest, ("spec", "runtimeRef", "name"), ""))


def runtime_of(manifest: Manifest, snapshot: Snapshot) -> RuntimeSpec:
    (kind, name), namespace = runtime_ref(manifest), at(manifest, ("metadata", "namespace"), "")
    if not name:
        raise ValueError("spec.runtimeRef.name is missing")
    if runtime := snapshot.get(kind, name, namespace):
        return runtime.spec
    state = "does not exist" if snapshot.sees(kind, namespace) else "could not be read"
    raise ValueError(f"its templates are in {kind.name} {name}, which {state}; give that with a further -f")


def job_set(manifest: Manifest, runtime: RuntimeSpec) -> JobSetTemplate:
    document = msgspec.to_builtins(runtime.template)
    for patch in _patches(manifest):
        document = _merged(document, patch)
    made = msgspec.convert(document, JobSetTemplate)
    for job in made.spec.replicated_jobs:
        _resize(job, manifest, runtime)
    return made


def _patches(manifest: Manifest) -> Iterator[object]:
    """`runtimePatches`, and the fields that came before it."""
    yield {"metadata": {key: at(manifest, ("spec", key), {}) for key in ("labels", "annotations")}}
    for field in ("podSpecOverrides", "podTemplateOverrides"):
        for path in entries(manifest, ("spec", field)):
            pod = at(manifest, path) if field == "podTemplateOverrides" else {"spec": at(manifest, path)}
            names = (at(manifest, (*target, "name")) for target in entries(manifest, (*path, "targetJobs")))
            yield {"spec": {"replicatedJobs": [{"name": n, "template": {"spec": {"template": pod}}} for n in names]}}
    for path in entries(manifest, ("spec", "runtimePatches")):
        yield at(manifest, (*path, "trainingRuntimeSpec", "template"), {})


def _merged(old: Any, patch: Any, field: str = "") -> Any:
    if isinstance(patch, dict):
        kept = old if isinstance(old, dict) else {}
        return kept | {key: _merged(kept.get(key), new, key) for key, new in patch.items() if new is not None}
    if isinstance(patch, list) and isinstance(old, list) and field in _BY_NAME:
        named = {str(at(each, ("name",))): each for each in old}
        for each in patch:
            name = str(at(each, ("name",)))
            named[name] = _merged(named.get(name), each)
        return list(named.values())
    return patch


def _resize(job: ReplicatedJob, manifest: Manifest, runtime: RuntimeSpec) -> None:
    """Apply `numNodes` and `resourcesPerNode`. Under MPI, the job that is labelled as the trainer is the launcher."""
    policy, spec = runtime.ml_policy, job.template.spec
    mpi, is_trainer = policy and policy.mpi, job.template.metadata.labels.get(_STEP) == "trainer"
    launcher_works = bool(mpi and mpi.run_launcher_as_node)
    count = policy.num_nodes if policy and is_trainer else 1 if spec.parallelism is None else spec.parallelism
    nodes = ("spec", "trainer", "numNodes")
    if at(manifest, nodes) is not None and (job.name == _NODE if mpi else is_trainer):
        count = max(number(manifest, nodes) - 1, 1) if launcher_works else number(manifest, nodes)
    spec.parallelism = spec.completions = count
    job.replicas = 1 if is_trainer else job.replicas
    if (policy and is_trainer) or (launcher_works and job.name == _NODE):
        wanted = msgspec.convert(at(manifest, ("spec", "trainer", "resourcesPerNode"), {}), Requirements)
        for container in spec.template.spec.containers:
            if container.name == _NODE:
                own = container.resources
                container.resources = Requirements(own.requests | wanted.requests, own.limits | wanted.limits)
