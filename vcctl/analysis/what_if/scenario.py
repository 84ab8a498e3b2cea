"""A cluster with changes that have not been made."""

from collections.abc import Sequence

from msgspec import Struct

from vcctl.analysis.acceptance.refusals import Refusal
from vcctl.analysis.eviction.plans import Victim
from vcctl.objects.snapshot import Snapshot
from vcctl.sentences import Text


class Scenario(Struct):
    """Each kind of change edits it in turn."""

    snapshot: Snapshot
    changes: list[str] = []
    """A sentence for each, so that the user can see how their files and options were understood."""
    warnings: list[Text] = []
    displaced: list[Victim] = []
    """The work that loses pods along with their nodes."""
    refusals: Sequence[Refusal] = ()
    """What the API server would say to the pods of new jobs."""
