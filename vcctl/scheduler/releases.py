"""What differs between Volcano's releases: each rule, and the first release that has it."""

from functools import cache

Release = tuple[int, int, int]
OLDEST: Release = (1, 9, 0)
LATEST: Release = (1, 15, 1)

SINCE: dict[str, Release] = {
    # Pods and nodes
    "sidecar-requests": (1, 10, 0),
    "pods-inherit-job-priority": (1, 11, 0),
    "sees-unready-nodes": (1, 11, 0),
    "resized-requests": (1, 14, 0),
    "sub-groups": (1, 14, 0),
    "pod-level-requests": (1, 15, 0),
    # Queues
    "queue-priority": (1, 10, 0),
    "compares-requested-resources-only": (1, 10, 0),
    "gated-pods-reserve-nothing": (1, 10, 0),
    "queue-hierarchy": (1, 11, 0),
    "proportion-checks-queue-state": (1, 12, 0),
    "proportion-survives-guarantees": (1, 12, 0),
    "children-may-exceed-parent": (1, 14, 0),
    "root-is-unlimited": (1, 14, 4),
    "inqueue-reserves-only-the-rest": (1, 15, 0),
    "device-class-capability": (1, 15, 0),
    "ancestor-reclaim-level": (1, 15, 0),
    # Placing
    "tries-nominated-node-first": (1, 12, 0),
    "network-topology": (1, 12, 0),
    "nodegroup-strict-and-by-podgroup": (1, 13, 0),
    "hypernodes-filtered-by-resources": (1, 14, 0),
    "soft-topology-binds": (1, 14, 4),
    # Evicting
    "empty-vote-starts-afresh": (1, 11, 0),
    "preemption-policy-never": (1, 11, 0),
    "only-starving-gangs-reclaim": (1, 11, 0),
    "preempt-skips-nominated-pods": (1, 13, 0),
    "preempt-skips-topologies": (1, 14, 0),
    "reclaim-is-all-or-nothing": (1, 14, 0),
    "takes-back-futile-evictions": (1, 15, 0),
    "gang-eviction-actions": (1, 15, 0),
}
ONLY: dict[str, tuple[Release, Release]] = {
    "ships-capacity": ((1, 10, 0), (1, 11, 0)),
    "skips-unknown-actions": ((1, 12, 0), (1, 14, 0)),
    "reserved-scalars-count-a-thousandth": ((1, 15, 0), (1, 15, 1)),
}
"""Rules that came and went: the first release with each, and the first without it again."""


@cache
def has(release: Release, rule: str) -> bool:
    return ONLY[rule][0] <= release < ONLY[rule][1] if rule in ONLY else release >= SINCE[rule]
