"""The manual of causes, in the order that a job meets them. `--explain` and docs/causes.md both print it."""

from msgspec import Struct


class Entry(Struct):
    stage: str
    code: str
    meaning: str
    remedy: str


_MANUAL: dict[str, dict[str, tuple[str, str]]] = {
    "Before the scheduler": {
        "job-refused": (
            "The API server or a webhook would refuse the job itself. Only diagnose fit reports it.",
            "Correct what the message names.",
        ),
        "job-not-active": (
            "The Job is suspended, restarting or ended, so its controller keeps no podgroup for it.",
            "Resume it if it has a retry left, or resubmit it.",
        ),
        "job-suspended": (
            "A job of another kind than Volcano's has its suspend field set, so its controller runs no pods for it.",
            "If that is no longer meant, run vcctl job resume. Leave a job that Kueue manages to Kueue.",
        ),
        "held-by-vcctl": (
            "vcctl has suspended the job or scaled it to 0. The message says who did that, and why.",
            "Wait for the command that placed it. Release an expired hold, or one that is no longer needed, with "
            "vcctl release.",
        ),
        "held-by-kueue": (
            "Kueue has not admitted the job's Workload, so its pods do not exist or are gated.",
            "Wait, or read the Workload's conditions with kubectl.",
        ),
        "controller-down": (
            "Volcano's controller has no ready replica, so nobody creates podgroups or a Job's pods.",
            "Restore the controller's Deployment.",
        ),
        "queue-missing": (
            "The podgroup names a queue that does not exist. The scheduler ignores it and writes nothing.",
            "Create the queue, or resubmit to one that exists.",
        ),
        "job-pvc-missing": (
            "A claim in the Job's spec.volumes does not exist. After some retries the controller ends the Job.",
            "Create the claim, and resubmit the Job if it has ended.",
        ),
        "job-setup-failed": (
            "The controller could not run a job plugin, or create the podgroup or another object that the job needs.",
            "Fix what the message names.",
        ),
        "no-pods-created": (
            "A job of another kind than Volcano's has no podgroup or pod, and its controller has not said why.",
            "Wait if it is new. Otherwise check its queue, that its operator runs, and the operator's log.",
        ),
        "scheduler-name-mismatch": (
            "Members of the gang name a scheduler that no Volcano serves, so they never count towards its minimum.",
            "Create the pods again with the right schedulerName.",
        ),
        "other-scheduler": (
            "The pod belongs to another scheduler. vcctl relays that scheduler's message and does not model it.",
            "Follow the message.",
        ),
        "podgroup-missing": (
            "The pod's scheduling.k8s.io/group-name annotation names no podgroup in its namespace.",
            "Create the podgroup there, or correct the annotation.",
        ),
        "scheduler-down": ("Volcano's scheduler has no ready replica.", "Restore the scheduler's Deployment."),
        "guarantees-crash-scheduler": (
            "Before v1.12, the scheduler crashes when guarantees lift the queues' shares above the cluster's size.",
            "Lower the guarantees, or upgrade Volcano.",
        ),
        "scheduler-stalled": (
            "Volcano's scheduler looks ready, but it does not renew its Lease, keeps crashing, or writes nothing.",
            "Read the scheduler's log, and restart it. Until then, vcctl evicts nothing to make room.",
        ),
        "model-contradicted": (
            "vcctl's model starts the gang, but the scheduler has left it waiting for many cycles.",
            "Follow the scheduler's message, or read its log. Until then, vcctl evicts nothing to make room.",
        ),
        "scheduler-config-invalid": (
            "The configuration lacks the allocate action, or Volcano ignores it because it is invalid.",
            "Correct the scheduler's ConfigMap.",
        ),
    },
    "Enqueue": {
        "min-resources-overstated": (
            "The podgroup's minResources is refused, but what its pods really need would pass.",
            "Lower minResources to the sum of the minimum's requests.",
        ),
        "resource-not-offered": (
            "The gang requests a resource that no node has.",
            "Correct the resource's name, or repair the device plugin.",
        ),
        "cluster-too-small": (
            "The gang's minimum is more than the whole cluster has.",
            "Add nodes, or submit a smaller gang.",
        ),
        "cluster-overcommitted": (
            "Running and admitted gangs together reach the cluster's size times overcommit-factor, 1.2 by default.",
            "Wait, clear admitted gangs that cannot run, or raise the factor.",
        ),
        "queue-not-leaf": (
            "Under a capacity hierarchy only queues without children accept jobs.",
            "Move the job to a leaf queue. Until then its podgroup stops every queue.",
        ),
        "queue-hierarchy-broken": (
            "The queue tree has a missing parent or root, a cycle, or a podgroup in a parent queue. Before v1.14, "
            "children may also not have more than their parent or the cluster. Nothing starts.",
            "Repair that queue, or remove that podgroup.",
        ),
        "queue-closed": ("The queue's state is not Open.", "Open it, starting with its closed ancestors."),
        "exceeds-queue-capability": (
            "The gang's minimum alone is above its queue's capability.",
            "Raise the capability, or submit a smaller gang.",
        ),
        "queue-capability-full": (
            "The queue already uses too much of its capability.",
            "Wait for its jobs to end, or raise the capability by the missing amount.",
        ),
        "queue-held-by-inqueue": (
            "Gangs that were admitted but do not run reserve the resources, with no time limit.",
            "Fix or delete those gangs.",
        ),
        "guarantee-reserved-by-others": (
            "Other queues' guarantees are kept even when idle, and leave too little.",
            "Lower one of them by the missing amount.",
        ),
        "ancestor-queue-full": (
            "A queue higher in the tree is at its capability.",
            "Wait for its child queues' jobs to end, or raise its capability.",
        ),
        "cluster-full-at-enqueue": (
            "The queue has no limit below the cluster's size, and its own jobs fill the cluster.",
            "Wait, preempt, or add nodes.",
        ),
        "queue-dra-quota": (
            "The gang's device claims exceed a deviceclass/ capability of its queue.",
            "Raise that capability, or wait for claims to be released.",
        ),
        "namespace-quota": (
            "The resourcequota plugin finds too little left of a ResourceQuota.",
            "Wait, or raise the quota by the missing amount.",
        ),
    },
    "Pod creation": {
        "pod-creation-refused": (
            "The API server refuses some of the job's pods: a quota, a LimitRange, a missing class or a webhook.",
            "Fix what the message names.",
        ),
        "depends-on-deadlock": (
            "The minimum includes pods that are created only after others run, and those wait for the minimum.",
            "Lower the Job's minAvailable to the pods of its first stage.",
        ),
        "gang-too-few-pods": (
            "Fewer pods exist than minMember, so the scheduler does not try. Failed pods do not count.",
            "Create the missing pods, or lower minMember.",
        ),
        "role-too-few-pods": (
            "A role in minTaskMember has too few pods. A pod's role is its volcano.sh/task-spec.",
            "Correct the role's name or count.",
        ),
        "subgroup-too-few": (
            "The pods form fewer complete sub-groups than minSubGroups.",
            "Correct the pods' labels, or the policy.",
        ),
    },
    "Allocate": {
        "hypernode-tree-broken": (
            "The HyperNodes form a cycle, or one has two parents. That stalls every gang with a topology.",
            "Repair the HyperNodes.",
        ),
        "queue-share-exceeded": (
            "Under proportion a queue never goes above its weighted share. Shares ignore gangs, and pods that "
            "can never run still raise their queue's share.",
            "Raise the queue's weight, or remove other queues' pending jobs.",
        ),
        "scheduling-gated": (
            "Pods that the minimum needs have scheduling gates.",
            "Have whoever set the gate remove it.",
        ),
        "no-nodes-in-scope": (
            "The scheduler sees no node, or none within its --node-selector.",
            "Add nodes, or label them.",
        ),
        "pvc-missing": ("A pod mounts a claim that does not exist.", "Create the claim, or correct its name."),
        "pvc-unbound": (
            "A pod mounts a claim that must bind before scheduling and has not.",
            "Provide a volume, or repair the provisioner.",
        ),
        "dra-claim-unsatisfied": (
            "A device claim or class does not exist, or too few matching devices are free.",
            "Create it, or free a device.",
        ),
        "node-selector-mismatch": (
            "The gang would fit without its node selector or required node affinity.",
            "Correct the selector, or label nodes.",
        ),
        "nodes-cordoned": ("The gang would fit with cordoned nodes.", "Uncordon the fewest that it needs."),
        "nodes-not-ready": ("The gang would fit with nodes that are not ready.", "Repair the fewest that it needs."),
        "taint-not-tolerated": (
            "The gang would fit with nodes whose taints it does not tolerate.",
            "Add the toleration, or remove the taint.",
        ),
        "nodes-reserved": (
            "vcctl has reserved nodes that the gang could use, or a share of the cluster, for another job.",
            "Wait until that job starts. Release an expired reservation with vcctl release.",
        ),
        "nodegroup-mismatch": (
            "The queue's node group affinity keeps it off the nodes that it needs.",
            "Add the group to the queue's affinity, or label the nodes.",
        ),
        "volume-topology-conflict": (
            "A volume ties the gang to nodes without enough free resources.",
            "Free resources there, or move the volume.",
        ),
        "revocable-node": (
            "The tdm plugin keeps nodes labelled volcano.sh/revocable-zone for revocable pods, at every hour.",
            'Annotate the pods with volcano.sh/revocable-zone: "*" if they may be evicted when the zone closes.',
        ),
        "numa-policy-mismatch": (
            "The pod's NUMA policy must be the kubelet's, under the static CPU manager, as a Numatopology reports it.",
            "Ask for the nodes' policy, or run Volcano's resource exporter on them.",
        ),
        "pod-larger-than-any-node": (
            "One pod requests more than any eligible node has when empty.",
            "Request less, or add a larger node.",
        ),
        "gang-larger-than-eligible-nodes": (
            "The minimum does not fit on the eligible nodes even when they are empty.",
            "Widen the selector, add nodes, or submit a smaller gang.",
        ),
        "insufficient-free-resources": (
            "The eligible nodes together have less free than the gang needs. Other schedulers' pods count too.",
            "Wait, preempt, or add nodes.",
        ),
        "fragmentation": (
            "Enough is free in total, but it is spread over nodes so that the pods do not fit.",
            "Wait, preempt, or use smaller pods.",
        ),
        "greedy-placement-failed": (
            "A packing exists, but the scheduler places pods one by one and never backtracks.",
            "Give the large pods a higher volcano.sh/task-priority, so that they are placed first.",
        ),
        "gpu-card-unavailable": (
            "The node has the count, but too few shared cards have the slots, memory or cores that the pod wants.",
            "Wait, or request less of each card.",
        ),
        "node-pod-limit": (
            "The nodes with free resources are at their limit of pods.",
            "Wait, or raise the kubelet's maxPods.",
        ),
        "volume-attach-limit": (
            "The nodes with free resources cannot attach more volumes of the driver.",
            "Wait, or mount fewer volumes.",
        ),
        "host-port-conflict": (
            "Too few nodes have a host port free. Each member takes the port on its node.",
            "Drop the host port, or add nodes.",
        ),
        "pod-affinity-unsatisfied": (
            "No pod that the required affinity names runs on a node where the pod fits.",
            "Start that pod, or make the affinity a preference.",
        ),
        "pod-anti-affinity-conflict": (
            "Required anti-affinity, the gang's or a neighbour's, leaves too few places.",
            "Make it a preference, or add nodes.",
        ),
        "topology-spread-unsatisfied": (
            "A DoNotSchedule spread cannot be kept. Domains with no suitable node count too, and Volcano never "
            "retries a node that refused one pod of a role, so a tight skew can stop a gang on an empty cluster.",
            "Use ScheduleAnyway, add nodes to the domain that lacks them, or turn predicateErrorCacheEnable off.",
        ),
        "network-topology-unsatisfied": (
            "The gang fits the cluster, but no single HyperNode of an allowed tier. Its surplus pods count too.",
            "Allow a higher tier, or wait for one domain to clear.",
        ),
        "revocable-zone-closed": (
            "The nodes with free resources are in a zone of the tdm plugin that is closed at this hour.",
            "Wait until it opens.",
        ),
        "numa-cores-unavailable": (
            "A container of a Guaranteed pod must get its whole cores from one NUMA node, or from as few as it can.",
            "Wait if they are in use. Otherwise request no more than one NUMA node has.",
        ),
        "nodegroup-limit-reached": (
            "From v1.16, the queue's annotation volcano.sh/nodegroup-resource-limits caps its use of a node group.",
            "Wait for the queue's jobs in that group to end, or raise the limit in the annotation.",
        ),
        "proportional-reserve": (
            "Each idle device, such as a GPU, keeps cores and memory from pods that request no such device.",
            "Request less, use nodes without the device, or lower the proportion.",
        ),
        "plugin-filter-rejected": (
            "By the scheduler's own message, an extender, a vendor's plugin or the usage plugin refuses it.",
            "Follow the message. Limit an extender to its own devices with extender.managedResources.",
        ),
        "waiting-for-terminating-pods": (
            "The gang fits once terminating pods are gone.",
            "Wait. Look into pods that are past their grace period.",
        ),
        "outranked": (
            "The gang would start now, but gangs ahead of it get the resources first.",
            "Wait, or raise its priority.",
        ),
        "backfill-disabled": (
            "Pods without requests are placed only by the backfill action, which is not configured.",
            "Give the pods requests, or add the action.",
        ),
    },
    "After placement": {
        "bind-failed": ("The scheduler chose a node, and binding failed.", "Fix what the message names."),
        "gang-broken": (
            "Some members run and use resources, but the gang is below its minimum.",
            "Clear the other causes, or restart the job.",
        ),
        "gang-scheduling-off": (
            "The job needs its pods together, but its operator made no podgroup. The one that Volcano made has "
            "minMember 1, so some pods start and use resources while the others wait.",
            "Free resources for the other pods. Turn the operator's gang scheduling on, or for a JobSet set the "
            "annotation scheduling.volcano.sh/group-min-member on its Job templates.",
        ),
        "driver-without-executors": (
            "A Spark driver runs, and none of its executors has a node. It cannot end without them, so drivers "
            "that fill a queue wait for each other for ever.",
            "Raise the limit, or delete one driver. Set the podgroup's minResources to the driver and its executors.",
        ),
        "surplus-pods-pending": ("The gang runs. Only pods above its minimum wait.", "None is needed for the gang."),
        "bound-not-started": (
            "The pods have nodes but do not run. The kubelet waits for an image, a mount or an init container.",
            "Read the pod's events.",
        ),
    },
    "Why the scheduler evicts nothing": {
        "preemption-disabled": (
            "No eviction action is configured. Volcano's default configurations have none.",
            "Use vcctl preempt, or add an action.",
        ),
        "preemptor-ineligible": (
            "The gang may not evict: it is not admitted, or has preemptionPolicy Never, a topology or a nomination.",
            "Remove that obstacle, or use vcctl preempt.",
        ),
        "no-eligible-victims": (
            "The possible victims free too little: the rest have equal or higher priority, or are protected.",
            "Raise the gang's priority, or use vcctl preempt, which can evict whole gangs.",
        ),
        "reclaim-not-entitled": (
            "Its queue would be above its deserved share, or no reclaimable queue is above its own.",
            "Adjust deserved, weight or reclaimable.",
        ),
    },
}
ENTRIES = {code: Entry(stage, code, *texts) for stage, entries in _MANUAL.items() for code, texts in entries.items()}
RANK = {code: position for position, code in enumerate(ENTRIES)}

ROOM = {
    *("cluster-overcommitted", "queue-capability-full", "ancestor-queue-full", "cluster-full-at-enqueue"),
    *("queue-share-exceeded", "insufficient-free-resources", "fragmentation", "node-pod-limit", "outranked"),
    *("gpu-card-unavailable", "network-topology-unsatisfied"),
}
"""Causes that evicting running jobs can fix."""
NODES = {
    *("resource-not-offered", "cluster-too-small", "cluster-overcommitted", "cluster-full-at-enqueue"),
    *("guarantee-reserved-by-others", "queue-share-exceeded", "no-nodes-in-scope", "node-selector-mismatch"),
    *("nodes-cordoned", "nodes-not-ready", "taint-not-tolerated", "nodegroup-mismatch", "volume-topology-conflict"),
    *("pod-larger-than-any-node", "gang-larger-than-eligible-nodes", "insufficient-free-resources", "fragmentation"),
    *("greedy-placement-failed", "node-pod-limit", "volume-attach-limit", "host-port-conflict", "gang-broken"),
    *("pod-anti-affinity-conflict", "topology-spread-unsatisfied", "network-topology-unsatisfied"),
    *("gpu-card-unavailable", "surplus-pods-pending", "outranked", "nodes-reserved"),
    *("gang-scheduling-off", "driver-without-executors"),
    *("revocable-node", "revocable-zone-closed", "numa-policy-mismatch", "numa-cores-unavailable"),
    "proportional-reserve",
}
"""Causes that new nodes might cure."""
ABOVE_MINIMUM = {"surplus-pods-pending", "gang-scheduling-off", "driver-without-executors"}
"""Causes of a gang that has its podgroup's minimum, so that Volcano counts it as running."""
PASSING = {
    *ROOM,
    *ABOVE_MINIMUM,
    *("queue-held-by-inqueue", "waiting-for-terminating-pods", "gang-broken", "nodes-reserved"),
}
"""Causes that may end when other work does."""
SELF_EVIDENT = {
    *("job-not-active", "controller-down", "queue-missing", "job-pvc-missing", "podgroup-missing", "scheduler-down"),
    *("queue-closed", "exceeds-queue-capability", "depends-on-deadlock", "role-too-few-pods", "pvc-missing"),
}
"""Causes that make a gang stuck whatever else is in the cluster."""
