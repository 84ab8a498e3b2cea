"""Fields that no release of Kubernetes up to 1.36, or of Volcano up to 1.15, knows.

It covers metadata, pod templates, Queues, Volcano Jobs, PodGroups, and what decides the scheduling of other jobs.
"""

from collections.abc import Iterator, Mapping

from vcctl.errors import nearest
from vcctl.objects import workloads
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.objects.workloads.base import Path, at, entries
from vcctl.objects.workloads.batch import BATCH_JOB

Shape = Mapping[str, "Shape | None"]
"""The fields of a mapping, or of each mapping in a list. Nothing is checked below None."""


def _shape(plain: str = "", **nested: Shape) -> Shape:
    return {**dict.fromkeys(plain.split()), **nested}


_META = _shape(
    "name generateName namespace labels annotations ownerReferences finalizers uid resourceVersion generation "
    "creationTimestamp deletionTimestamp deletionGracePeriodSeconds managedFields selfLink"
)
_RULE = _shape("key operator values")
_SELECTOR = _shape("matchLabels", matchExpressions=_RULE)
_NODE_TERM = _shape(matchExpressions=_RULE, matchFields=_RULE)
_POD_TERM = _shape(
    "namespaces topologyKey matchLabelKeys mismatchLabelKeys", labelSelector=_SELECTOR, namespaceSelector=_SELECTOR
)
_POD_AFFINITY = _shape(
    requiredDuringSchedulingIgnoredDuringExecution=_POD_TERM,
    preferredDuringSchedulingIgnoredDuringExecution=_shape("weight", podAffinityTerm=_POD_TERM),
)
_NODE_AFFINITY = _shape(
    requiredDuringSchedulingIgnoredDuringExecution=_shape(nodeSelectorTerms=_NODE_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=_shape("weight", preference=_NODE_TERM),
)
_RESOURCES = _shape("requests limits claims")
_SECURITY = "runAsUser runAsGroup runAsNonRoot seLinuxOptions windowsOptions seccompProfile appArmorProfile"
_PROBE = _shape(
    "exec httpGet tcpSocket grpc initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold "
    "terminationGracePeriodSeconds"
)
_CONTAINER = _shape(
    "name image imagePullPolicy command args workingDir resizePolicy restartPolicy restartPolicyRules volumeDevices "
    "lifecycle terminationMessagePath terminationMessagePolicy stdin stdinOnce tty",
    resources=_RESOURCES,
    env=_shape("name value valueFrom"),
    envFrom=_shape("prefix configMapRef secretRef"),
    ports=_shape("name containerPort hostPort hostIP protocol"),
    volumeMounts=_shape("name mountPath readOnly recursiveReadOnly subPath subPathExpr mountPropagation"),
    livenessProbe=_PROBE,
    readinessProbe=_PROBE,
    startupProbe=_PROBE,
    securityContext=_shape(
        f"{_SECURITY} privileged allowPrivilegeEscalation readOnlyRootFilesystem procMount",
        capabilities=_shape("add drop"),
    ),
)
_VOLUME = _shape(
    "name configMap secret projected downwardAPI ephemeral csi image nfs iscsi fc rbd cephfs glusterfs gitRepo "
    "flexVolume flocker cinder quobyte scaleIO storageos portworxVolume vsphereVolume azureDisk azureFile "
    "awsElasticBlockStore gcePersistentDisk photonPersistentDisk",
    emptyDir=_shape("medium sizeLimit"),
    hostPath=_shape("path type"),
    persistentVolumeClaim=_shape("claimName readOnly"),
)
_POD_SPEC = _shape(
    "schedulerName schedulingGates schedulingGroup workloadRef nodeName nodeSelector priority priorityClassName "
    "preemptionPolicy runtimeClassName overhead resourceClaims restartPolicy activeDeadlineSeconds "
    "terminationGracePeriodSeconds serviceAccount serviceAccountName automountServiceAccountToken imagePullSecrets "
    "hostNetwork hostPID hostIPC hostUsers hostAliases hostname hostnameOverride setHostnameAsFQDN subdomain "
    "dnsPolicy dnsConfig shareProcessNamespace enableServiceLinks readinessGates ephemeralContainers os",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    volumes=_VOLUME,
    affinity=_shape(nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY),
    tolerations=_shape("key operator value effect tolerationSeconds"),
    topologySpreadConstraints=_shape(
        "maxSkew minDomains topologyKey whenUnsatisfiable nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys",
        labelSelector=_SELECTOR,
    ),
    securityContext=_shape(
        f"{_SECURITY} fsGroup fsGroupChangePolicy supplementalGroups supplementalGroupsPolicy sysctls "
        "seLinuxChangePolicy"
    ),
)
_TEMPLATE = _shape(metadata=_META, spec=_POD_SPEC)
_POLICY = _shape("action event events exitCode timeout")
_TOPOLOGY = _shape("mode highestTierAllowed highestTierName")
_NODE_GROUPS = _shape("requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution")
_SPECS: dict[AnyKind, Shape] = {
    POD: _POD_SPEC,
    JOB: _shape(
        "queue schedulerName priorityClassName minAvailable minSuccess maxRetry plugins runningEstimate "
        "ttlSecondsAfterFinished",
        policies=_POLICY,
        networkTopology=_TOPOLOGY,
        volumes=_shape("mountPath volumeClaim volumeClaimName"),
        tasks=_shape(
            "name replicas minAvailable maxRetry template topologyPolicy",
            policies=_POLICY,
            dependsOn=_shape("name iteration"),
            partitionPolicy=_shape("totalPartitions partitionSize minPartitions", networkTopology=_TOPOLOGY),
        ),
    ),
    PODGROUP: _shape(
        "queue priorityClassName minMember minTaskMember minResources subGroupPolicy", networkTopology=_TOPOLOGY
    ),
    QUEUE: _shape(
        "weight parent priority reclaimable capability deserved extendClusters type dequeueStrategy",
        guarantee=_shape("resource"),
        affinity=_shape(nodeGroupAffinity=_NODE_GROUPS, nodeGroupAntiAffinity=_NODE_GROUPS),
    ),
    BATCH_JOB: _shape(
        "template parallelism completions completionMode suspend selector manualSelector managedBy backoffLimit "
        "backoffLimitPerIndex maxFailedIndexes activeDeadlineSeconds ttlSecondsAfterFinished podFailurePolicy "
        "podReplacementPolicy successPolicy"
    ),
}
_REPLICA_SPEC = _shape("replicas template restartPolicy")
_RUN_POLICY = _shape(
    "suspend managedBy backoffLimit cleanPodPolicy activeDeadlineSeconds ttlSecondsAfterFinished",
    schedulingPolicy=_shape("queue priorityClass minAvailable minResources scheduleTimeoutSeconds"),
)


def unknown(kind: AnyKind, manifest: Manifest) -> list[str]:
    """A phrase for each, in the server's words. Raises ValueError if a count of replicas is malformed."""
    parts: list[tuple[Path, Shape]] = [((), _shape("apiVersion kind spec status", metadata=_META))]
    if kind in _SPECS:
        parts.append((("spec",), _SPECS[kind]))
    if entry := workloads.of(kind):
        parts += ((role.path, _TEMPLATE) for role in entry.roles(manifest) if role.path)
    if kind.group == "kubeflow.org":
        parts.append((("spec", "runPolicy"), _RUN_POLICY))
        roles = (path for path in entries(manifest, ("spec",)) if str(path[-1]).endswith("ReplicaSpecs"))
        parts += ((role, _REPLICA_SPEC) for path in roles for role in entries(manifest, path))
    return list(dict.fromkeys(found for path, shape in parts for found in _strays(at(manifest, path), shape, path)))


def _strays(value: object, shape: Shape, path: Path) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strays(item, shape, (*path, index))
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name not in shape:
                spelt = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in (*path, name))
                near = nearest(name, shape, likeness=0.75)
                yield f'unknown field "{spelt[1:]}"' + (f' (did you mean "{near}"?)' if near else "")
            elif below := shape[name]:
                yield from _strays(inner, below, (*path, name))
