"""Refusals of the API server, and what they do to a diagnosis of the same jobs."""

import re
from collections.abc import Iterable

from msgspec import Struct

from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, Finding

_MODELLED = re.compile("unable to find job queue|can only submit job to|job to root queue|no PriorityClass")
"""Refusals that the model finds too, and has fixes for."""


class Refusal(Struct):
    target: str
    namespace: str
    code: str
    """Of the cause. Empty where nothing is refused, but the model's pods are smaller than the server's."""
    message: str


def apply(diagnosis: Diagnosis, refusals: Iterable[Refusal]) -> None:
    for refusal in refusals:
        subject = refusal.target, refusal.namespace
        findings = [each for each in diagnosis.items if (each.target, each.namespace) == subject]
        if not findings:
            findings = [Finding(target=refusal.target, namespace=refusal.namespace, verdict="unknown")]
            diagnosis.items += findings
        for finding in findings:
            if not refusal.code:
                finding.notes.append(refusal.message)
                finding.verdict = "unknown" if finding.verdict == "starting" else finding.verdict
            elif finding.verdict == "stuck" and _MODELLED.search(refusal.message):
                finding.notes.append(refusal.message)
            else:
                # The fixes were tried on a model in which the job and its pods exist.
                finding.verdict, finding.fixes, finding.evicts, finding.place = "stuck", [], (), None
                finding.causes.insert(0, Cause(refusal.code, refusal.message))
