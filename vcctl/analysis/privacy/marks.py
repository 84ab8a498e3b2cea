"""Which annotations a snapshot keeps: those that vcctl reads, and the mere presence of a few more."""

from collections.abc import Mapping
from functools import cache

from vcctl.analysis.privacy.redaction import BLANK
from vcctl.objects import keys
from vcctl.objects.integrations import colocation, gpu_marks
from vcctl.scheduler import unknowns

_OF_VOLCANO = """
    closed-by-parent cooldown-time jdb-max-unavailable jdb-min-available network-topology-highest-tier
    network-topology-mode oversubscription-cpu oversubscription-memory sla-waiting-time
"""
_READ = frozenset(
    {
        *(key for name, key in vars(keys).items() if name.isupper()),
        *(f"volcano.sh/{name}" for name in _OF_VOLCANO.split()),
        *(
            f"volcano.sh/{older}evicting-{resource}-{level}-watermark"
            for older in ("", "oversubscription-")
            for resource in ("cpu", "memory")
            for level in ("high", "low")
        ),
        colocation.EVICTION_POLICY,
        colocation.VOLCANO_QOS,
        "scheduling.volcano.sh/queue-allocation-gate",
        "sla-waiting-time",
        "batch.kubernetes.io/job-index-failure-count",
        "cluster-autoscaler.kubernetes.io/safe-to-evict",
        "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
        "karpenter.sh/do-not-disrupt",
        "karpenter.sh/do-not-evict",
        "storageclass.kubernetes.io/is-default-class",
        "volume.kubernetes.io/selected-node",
    }
)
"""Every key in `keys` is among them."""
_NOTICED = frozenset(
    {
        "alpha.jobset.sigs.k8s.io/exclusive-topology",
        "argocd.argoproj.io/instance",
        "argocd.argoproj.io/tracking-id",
        "helm.toolkit.fluxcd.io/name",
        "kubernetes.io/config.mirror",
        "kustomize.toolkit.fluxcd.io/name",
        "leaderworkerset.sigs.k8s.io/exclusive-topology",
        "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
        *unknowns.CARD_CHOICES,
    }
)
"""Only whether an object has these is ever asked."""


def kept(annotations: Mapping[str, str]) -> dict[str, str]:
    return {
        key: text if is_read(key) else text and BLANK
        for key, text in annotations.items()
        if is_read(key) or key in _NOTICED or is_foreign(key)
    }


@cache
def is_read(key: str) -> bool:
    """Whether its value is."""
    return key in _READ or key.startswith(keys.OURS) or gpu_marks.is_read(key)


def is_foreign(key: str) -> bool:
    """Whether it is under Volcano's domain and no release has it. A fork may act on it, and diagnoses say so."""
    return unknowns.is_unknown(key) and not is_read(key) and key not in _NOTICED
