"""What a writing command did, or would do."""

from collections.abc import Sequence

from vcctl.actions.writes import Write
from vcctl.objects import ownership
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.sentences import Text
from vcctl.views.render.view import Column, View

_DONE = {"suspend": "suspended", "open": "opened", "resubmit": "resubmitted"}


def target(write: Write) -> str:
    return ownership.label(write.kind, write.name)


def sentence(write: Write) -> str:
    """`job/train (ml) would be deleted`."""
    subject = target(write) + (f" ({write.namespace})" if write.namespace else "")
    done = _DONE.get(write.action, f"{write.action}d")
    if write.outcome == "planned":
        return f"{subject} would be {done} (dry run)"
    if write.outcome == "unchanged" and write.action == "create":
        return f"{subject} exists already, and is left as it is"
    if write.outcome == "unchanged":
        return f"{subject} is already {'open' if write.action == 'open' else done}"
    by_command = write.action in ("suspend", "resume", "open", "close") and write.kind in (JOB, QUEUE)
    return f"asked Volcano to {write.action} {subject}" if by_command else f"{subject} {done}"


def view(writes: Sequence[Write], more: dict[str, object] | None = None, warnings: Sequence[Text] = ()) -> View[Write]:
    def item(write: Write) -> dict[str, object]:
        return {
            "target": target(write),
            "namespace": write.namespace or None,
            "action": write.action,
            "outcome": write.outcome,
            "error": write.error and write.error.message,
        }

    return View(
        rows=[write for write in writes if write.outcome != "failed"],
        columns=[
            Column("Target", target),
            Column("Namespace", lambda write: write.namespace),
            Column("Action", lambda write: write.action),
            Column("Outcome", lambda write: write.outcome),
        ],
        name=target,
        data=lambda: {"items": list(map(item, writes)), **(more or {})},
        warnings=warnings,
    )
