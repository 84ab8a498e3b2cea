"""The tools that keep an object's spec as they want it, and so undo a change made by hand."""

from vcctl.objects import keys
from vcctl.objects.meta import Object

_MARKS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    keys.KUEUE_QUEUE: "Kueue",
}


def of(subject: Object) -> str:
    """The name of the one that manages it; empty if none does."""
    return next((name for key, name in _MARKS.items() if subject.mark(key) is not None), "")
