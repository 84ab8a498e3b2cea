"""A path of steps as the fix that a user reads."""

from collections.abc import Sequence

from vcctl import sentences
from vcctl.analysis.diagnosis.findings import Change, Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.fixes import changes, policy, templates
from vcctl.analysis.fixes.steps import Step, changes_of
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.sentences import Text


def fix(steps: Sequence[Step], finding: Finding, now: Examination, *, unsent: bool) -> Fix:
    """Not verified, until a replay says more. Work that is `unsent` is changed in its file, so that has no command."""
    last = {step.subject: step for step in steps}.values()
    first, *rest = (step.summary for step in last)
    scripted = changes_of(step for step in steps if step.commands is None)
    if unsent:
        own = ("Job", "PodGroup", "Pod")
        names = {key[1] for key in now.scope.jobs | now.scope.groups | now.scope.pods}
        scripted = [change for change in scripted if not (change.get("kind") in own and change["name"] in names)]
    commands = [command for step in steps for command in step.commands or ()]
    commands += (_command(now.snapshot, each) for each in scripted)
    if not unsent:
        edits = [step.template_edit for step in steps if step.template_edit]
        commands += templates.commands(now.snapshot, finding, edits)
    notes: list[Text] = list(dict.fromkeys(step.caveat for step in last if step.caveat))
    if lasting := [change for change in changes_of(steps) if policy.is_lasting(change)]:
        notes.append(policy.warning(now.snapshot, finding.queue, lasting))
    return Fix(
        summary="; ".join([first, *(summary[0].lower() + summary[1:] for summary in rest)]),
        verified=False,
        commands=list(dict.fromkeys(commands)),
        changes=changes_of(steps),
        notes=notes,
        undo=list(policy.undo(now.snapshot, lasting)),
    )


def delays(now: Examination, after: Examination) -> list[Text]:
    evicted = {name + " (may be evicted)" for finding in after.findings for name in finding.evicts}
    return sorted(evicted | (now.starting - after.starting), key=sentences.render)


def _command(snapshot: Snapshot, change: Change) -> Text:
    resubmits = change["op"] == "resubmit" and change["kind"] == JOB.name
    job = snapshot.get(JOB, change["name"], change["namespace"]) if resubmits else None
    return changes.command(change) + (" --force" if job and job.status.running else "")
