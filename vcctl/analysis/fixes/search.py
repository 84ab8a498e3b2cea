"""A diagnosis with fixes. The work is bounded by counts, not by time, so that answers repeat."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis.diagnosis import blockers, catalogue, doubts, partial_view
from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination, with_published
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import audience, holds, lasting, owners, paths, plans
from vcctl.analysis.fixes.paths import Outcome, Search, is_blocked
from vcctl.analysis.fixes.rules import Rank
from vcctl.analysis.fixes.steps import Harm
from vcctl.analysis.holds import status as hold_status
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP

_REPLAYED: tuple[AnyKind, ...] = (POD, PODGROUP, JOB, NODE)
_EFFORT = 120_000
"""Objects of those kinds that the replays for one gang may cover in all."""
_WHOLE_EFFORT = 250_000
"""The same for all the gangs of one command. Planning for a gang counts as one replay."""
_FEWEST_TRIES, _THOROUGH_TRIES, _MOST_TRIES = 4, 10, 80


class _Blocked(Struct):
    item: Finding
    finding: Finding
    """As the model gave it. A published diagnosis may replace the item's causes."""
    lasting: list[Cause]
    likeness: object


class _Shared(Struct):
    """What was worked out for the first of some alike gangs."""

    outcomes: dict[tuple[str, ...], Outcome]
    plans: list[tuple[Harm, Fix]] | None


def diagnose(
    snapshot: Snapshot, scope: Scope, *, version: str = "", funnel: bool = False, unsent: bool = False
) -> Diagnosis:
    """A diagnosis in which each blocked gang has its fixes. Work that is `unsent` is mended in its file."""
    fixer = Fixer(snapshot, scope, version=version, funnel=funnel, unsent=unsent)
    return fixer.finished()


def own_fixes(snapshot: Snapshot, finding: Finding, version: str = "") -> list[Fix]:
    """The fixes for a finding that touch only the objects of its own tenant."""
    if not is_blocked(finding) or any(cause.code == "held-by-kueue" for cause in finding.causes):
        return []
    if not (finding.group or finding.job or finding.pods):
        return [fix for fix in owners.fixes(snapshot, finding) if audience.is_own(fix.changes, finding.namespace)]
    now = Examination(snapshot, Scope.around(finding), version=version)
    if not (same := next((each for each in now.findings if each.target == finding.target and is_blocked(each)), None)):
        return []
    causes, tries = lasting.Outlook(now).lasting(same), _tries(snapshot)
    search = Search(now, same, causes, version, tries=tries, is_thorough=tries >= _THOROUGH_TRIES, own_only=True)
    return _ranked(search.fixes())


class Fixer:
    """`diagnosis` has the verdicts at once. Drop from its items what is not wanted, then ask for the fixes."""

    def __init__(
        self, snapshot: Snapshot, scope: Scope, *, version: str = "", funnel: bool = False, unsent: bool = False
    ) -> None:
        self._now = now = Examination(snapshot, scope, version=version, funnel=funnel, estimates=True)
        self._version, self._unsent = version, unsent
        self._is_tenant = partial_view.is_forbidden(snapshot, *blockers.WHOLE)
        unsteady = paths.hangs_on_chance(now, version)
        outlook = lasting.Outlook(now)
        self.diagnosis = outlook.diagnosis
        for finding in (each for each in unsteady if each.verdict != "unknown"):
            finding.notes.append("The outcome depends on the scheduler's random choice among equal nodes or pods.")
        self._blocked = {
            id(item): _Blocked(item, replace(item), outlook.lasting(item), self._likeness(item))
            for item in filter(is_blocked, self.diagnosis.items)
        }
        self._shared: dict[object, _Shared] = {}
        self._tries_left = max(_WHOLE_EFFORT // _size(snapshot), _FEWEST_TRIES)
        if now.is_blind:  # a published diagnosis then brings fixes too, which go before those found here
            self.finished()
        if not unsent:
            with_published(snapshot, self.diagnosis)

    def finished(self) -> Diagnosis:
        for _ in self.fixed():
            pass
        return self.diagnosis

    def fixed(self) -> Iterator[Finding]:
        """Each item once it has its fixes. Stuck ones come first, since nothing else will start them."""
        blocked = [self._blocked[id(item)] for item in self.diagnosis.items if id(item) in self._blocked]
        kinds, stuck = len({each.likeness for each in blocked}), {id(each.item) for each in blocked if each.lasting}
        for item in sorted(self.diagnosis.items, key=lambda each: id(each) not in stuck):
            if gang := self._blocked.pop(id(item), None):
                plain = _without_search(self._now, gang.finding)
                to_come = max(kinds - len(self._shared), 1)
                item.fixes = self._search(gang, to_come, is_alone=len(blocked) == 1) if plain is None else plain
                if self._is_tenant:
                    audience.mark(item)
            yield item

    def _search(self, gang: _Blocked, to_come: int, *, is_alone: bool) -> list[Fix]:
        """The work that is left is divided among the kinds of gang that are `to_come`."""
        finding, causes = gang.finding, gang.lasting
        least = min(self._tries_left, _FEWEST_TRIES) if causes or is_alone else 0
        tries = min(max(self._tries_left // to_come - 1, least), _tries(self._now.snapshot))
        is_thorough = tries >= (_THOROUGH_TRIES if is_alone else _MOST_TRIES)
        if not (shared := self._shared.get(gang.likeness)):
            shared = self._shared[gang.likeness] = _Shared({}, self._plans(gang, is_thorough=is_thorough))
        found: list[tuple[Rank, Fix]] = [
            ((harm,), replace(fix, commands=[plans.command(fix, finding)])) for harm, fix in shared.plans or ()
        ]
        worst = min((rank[0] for rank, _ in found), default=Harm.POLICY if causes else Harm.RAISE_LIMIT)
        for own_only in (True, False) if self._is_tenant else (False,):
            search = Search(
                self._now,
                finding,
                causes,
                self._version,
                tries=tries,
                is_thorough=is_thorough,
                unsent=self._unsent,
                own_only=own_only,
            )
            search.outcomes |= shared.outcomes
            found += search.fixes(Harm.POLICY if is_thorough else worst)
            shared.outcomes |= {key: _for_alike(each) for key, each in search.outcomes.items() if causes}
            self._tries_left = max(self._tries_left - tries + search.tries, 0)
        if finding.is_starving and not self._is_tenant and all(fix.plan != "reserve" for _, fix in found):
            look = sentences.vcctl("reserve", finding.target, "-n", finding.namespace, "--dry-run")
            gang.item.notes = [*gang.item.notes, "To see whether nodes can be kept for it, run `" + look + "`."]
        if not found and (shared.plans is None or not search.is_exhaustive):
            alone = sentences.vcctl("diagnose", "pending", finding.target, "-n", finding.namespace)
            limit = "The search for a fix reached its limit without finding one."
            gang.item.notes = [*gang.item.notes, limit if is_alone else limit + " To search further: " + alone]
        elif not found and gang.item.verdict == "stuck" and causes and not causes[0].detail:
            gang.item.notes = [*gang.item.notes, catalogue.ENTRIES[causes[0].code].remedy]
        return _ranked(found)

    def _plans(self, gang: _Blocked, *, is_thorough: bool) -> list[tuple[Harm, Fix]] | None:
        """None if no work was left for them. No plan removes a cause of the gang's own."""
        if self._unsent or not gang.finding.no_eviction or {cause.code for cause in gang.lasting} - catalogue.PASSING:
            return []
        if not self._tries_left:
            return None
        self._tries_left -= 1
        offers = plans.offers(self._now, gang.finding, is_thorough=is_thorough)
        return list(offers if is_thorough else islice(offers, 1))

    def _likeness(self, finding: Finding) -> object:
        """Equal for gangs that the same fixes suit."""
        simulation = self._now.simulation_of(finding)
        if not (gang := finding.group and simulation.gangs.get(finding.group.key)):
            return finding.namespace, finding.target
        needed = simulation.needed(gang)
        if gang.bound or gang.policies or not needed or simulation.constraints(gang, needed):
            return gang.key
        causes = tuple((cause.code, cause.subject) for cause in finding.causes)
        shapes, quota = tuple(simulation.shapes(needed).items()), finding.namespace in simulation.admission.quotas
        return shapes, causes, finding.verdict, gang.queue, gang.priority, gang.phase, quota and finding.namespace


def _without_search(now: Examination, finding: Finding) -> list[Fix] | None:
    """For work that has no gang to replay, or that Kueue holds back. None for any other."""
    if finding.causes[0].code == hold_status.CODE:
        return holds.for_held(now.snapshot, finding)
    if not (finding.group or finding.job or finding.pods):
        return owners.fixes(now.snapshot, finding)
    is_kueues = finding.group and doubts.kueue(now.snapshot, now.simulation_of(finding).gangs[finding.group.key])
    return [] if is_kueues else None


def _for_alike(outcome: Outcome) -> Outcome:
    """The same steps free an alike gang of the same cause. Whether it is then the one that starts was not tried."""
    if outcome.sequel or not outcome.verified:
        return replace(outcome, delays=())
    return Outcome("waiting", "starts or waits its turn", evicts=outcome.evicts)


def _ranked(found: list[tuple[Rank, Fix]]) -> list[Fix]:
    return list({fix.summary: fix for _, fix in sorted(found, key=lambda each: each[0])}.values())


def _size(snapshot: Snapshot) -> int:
    return sum(len(snapshot.all(kind)) for kind in _REPLAYED) + 1


def _tries(snapshot: Snapshot) -> int:
    return max(min(_EFFORT // _size(snapshot), _MOST_TRIES), _FEWEST_TRIES)
