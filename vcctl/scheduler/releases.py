"""What differs between Volcano's releases: each rule, and the first release that has it."""

from functools import cache

Release = tuple[int, int, int]
OLDEST: Release = (1, 9, 0)
LATEST: Release = (1, 15, 1)
FIRST_ALPHA = -300
"""A series' pre-releases come before its patch 0: alpha.N is this plus N, beta.N 100 more, and rc.N 200 more."""
PRE_RELEASES: tuple[Release, ...] = ((1, 16, FIRST_ALPHA), (1, 16, FIRST_ALPHA + 1))
"""Those after `LATEST` that are modelled."""

SINCE: dict[str, Release] = {
    # Pods and nodes
    "sidecar-requests": (1, 10, 0),
    "pods-inherit-job-priority": (1, 11, 0),
    "job-priority-can-change": (1, 11, 0),
    "sees-unready-nodes": (1, 11, 0),
    "resized-requests": (1, 14, 0),
    "sub-groups": (1, 14, 0),
    "pod-level-requests": (1, 15, 0),
    "job-minimum-follows-tasks": (1, 10, 0),
    # Queues
    "queue-priority": (1, 10, 0),
    "compares-requested-resources-only": (1, 10, 0),
    "gated-pods-reserve-nothing": (1, 10, 0),
    "elastic-in-each-resource": (1, 10, 1),
    "limits-survive-guarantees": (1, 10, 1),
    "queue-hierarchy": (1, 11, 0),
    "checks-queue-state": (1, 12, 0),
    "enqueue-checks-ancestors": (1, 12, 0),
    "deserved-ignores-demand": (1, 12, 0),
    "proportion-survives-guarantees": (1, 12, 0),
    "deserved-keeps-zeros": (1, 12, 3),
    "root-has-own-spec": (1, 13, 0),
    "children-inherit-devices": (1, 13, 0),
    "tree-keeps-stated-deserved": (1, 13, 0),
    "children-may-exceed-parent": (1, 14, 0),
    "undeserving-queues-go-last": (1, 14, 0),
    "webhook-protects-root": (1, 14, 0),
    "root-is-unlimited": (1, 14, 2),
    "reserves-devices-in-full": (1, 15, 1),
    "inqueue-reserves-only-the-rest": (1, 15, 0),
    "device-class-capability": (1, 15, 0),
    "ancestor-reclaim-level": (1, 15, 0),
    "gates-reserve-on-admission": (1, 16, FIRST_ALPHA),
    # Placing
    "nodegroup-limits": (1, 16, FIRST_ALPHA),
    "scores-the-change-in-balance": (1, 16, FIRST_ALPHA),
    "vgpu-by-uuid": (1, 16, FIRST_ALPHA),
    "orders-pods-by-uid": (1, 10, 0),
    "chooses-queue-after-placing": (1, 10, 0),
    "tries-other-roles": (1, 10, 0),
    "backfill-goes-on": (1, 12, 0),
    "tries-nominated-node-first": (1, 12, 0),
    "network-topology": (1, 12, 0),
    "nodegroup-strict-and-by-podgroup": (1, 13, 0),
    "topology-is-a-plugin": (1, 14, 0),
    "hypernodes-filtered-by-resources": (1, 14, 0),
    "soft-topology-binds": (1, 14, 4),
    # Shared cards
    "vgpu-modes": (1, 12, 0),
    "counts-vgpu-memory": (1, 13, 0),
    "vgpu-names-from-config": (1, 13, 0),
    "vgpu-percent-of-each-card": (1, 14, 0),
    "passes-nodes-without-cards": (1, 14, 0),
    "ascend-vnpu": (1, 14, 0),
    "vgpu-without-handshake": (1, 14, 3),
    "vgpu-card-policies": (1, 15, 0),
    "vgpu-charges-pod-once": (1, 15, 0),
    "mig-memory-factor": (1, 15, 0),
    "skips-ascend-cores": (1, 16, 0),
    "claims": (1, 12, 0),
    "claims-by-default": (1, 15, 0),
    "device-taints": (1, 14, 0),
    "device-taints-by-default": (1, 16, FIRST_ALPHA),
    "taint-rules-have-own-gate": (1, 16, FIRST_ALPHA),
    # Evicting
    "preempt-filters-again": (1, 16, FIRST_ALPHA + 2),
    "victims-by-queue": (1, 10, 0),
    "reclaim-counts-the-pod": (1, 10, 0),
    "reclaim-asks-only-shares": (1, 11, 0),
    "reclaims-from-smaller-queues": (1, 11, 1),
    "one-deserved-resource-entitles": (1, 13, 1),
    "reclaims-by-requested-resources": (1, 14, 0),
    "reclaim-checks-capability": (1, 15, 0),
    "reclaim-spares-where-there-is-room": (1, 15, 0),
    "victims-ignore-gang-age": (1, 15, 0),
    "empty-vote-starts-afresh": (1, 11, 0),
    "preemption-policy-never": (1, 11, 0),
    "only-starving-gangs-reclaim": (1, 11, 0),
    "preempt-skips-nominated-pods": (1, 13, 0),
    "preempt-skips-topologies": (1, 14, 0),
    "preempt-orders-queues": (1, 14, 2),
    "reclaim-is-all-or-nothing": (1, 14, 0),
    "takes-back-futile-evictions": (1, 15, 0),
    "gang-eviction-actions": (1, 15, 0),
}
ONLY: dict[str, tuple[Release, Release]] = {
    "vgpu-charged-pod-once": ((1, 12, 0), (1, 13, 0)),
    "vgpu-charges-twice": ((1, 12, 0), (1, 12, 3)),
    "vgpu-charges-twice-again": ((1, 13, 0), (1, 13, 2)),
    "vgpu-handshake-again": ((1, 15, 0), (1, 15, 1)),
    "sub-groups-need-hard-topology": ((1, 14, 0), (1, 14, 1)),
    "ships-capacity": ((1, 10, 0), (1, 11, 0)),
    "skips-unknown-actions": ((1, 12, 0), (1, 14, 0)),
    "eviction-cures-no-affinity": ((1, 10, 1), (1, 13, 0)),
}
"""Rules that came and went: the first release with each, and the first without it again."""
BACKPORTED: dict[str, list[Release]] = {
    "preempt-filters-again": [(1, 15, 2)],
    "preempt-orders-queues": [(1, 12, 4), (1, 13, 3)],
    "elastic-in-each-resource": [(1, 9, 1)],
    "limits-survive-guarantees": [(1, 9, 1)],
    "reserves-devices-in-full": [(1, 14, 3)],
}
"""Rules of `SINCE` that older series also got, from these patch releases to the end of each series."""


@cache
def has(release: Release, rule: str) -> bool:
    for patch in BACKPORTED.get(rule, ()):
        if patch[:2] == release[:2]:
            return release >= patch
    return ONLY[rule][0] <= release < ONLY[rule][1] if rule in ONLY else release >= SINCE[rule]
