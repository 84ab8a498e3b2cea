"""A finding as its own tenant may see it: other namespaces' work is named by its queue alone."""

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis.diagnosis.findings import Cause, Finding, Holder
from vcctl.analysis.fixes import audience
from vcctl.sentences import Text


def for_tenant(finding: Finding) -> Finding:
    """Its sentences are plain strings, and its fixes touch only that tenant's objects."""

    def text(sentence: Text) -> str:
        return sentences.render(sentence, tenant=finding.namespace)

    def holder(one: Holder) -> Holder:
        if one.namespace in (finding.namespace, ""):
            return one
        return Holder(text(sentences.work(one.target, one.namespace, one.queue)), "", one.amount, one.seconds)

    def cause(one: Cause) -> Cause:
        holders = list(map(holder, one.holders))
        return replace(one, message=text(one.message), detail=text(one.detail), holders=holders, shortages=())

    start = finding.expected_start
    return replace(
        finding,
        causes=list(map(cause, finding.causes)),
        no_eviction=list(map(cause, finding.no_eviction)),
        notes=list(map(text, finding.notes)),
        expected_start=start and replace(start, after=list(dict.fromkeys(map(text, start.after)))),
        evicts=list(map(text, finding.evicts)),
        fixes=[
            replace(fix, delays=list(dict.fromkeys(map(text, fix.delays))))
            for fix in finding.fixes
            if not fix.plan and audience.is_own(fix.changes, finding.namespace)
        ],
    )
