"""The course of `simulate`: read the files and the cluster, make each change to a copy, and compare."""

from collections.abc import Sequence

from vcctl.actions import change_files, queues
from vcctl.actions.change_files import Changes
from vcctl.actions.manifests import Entry
from vcctl.actions.preflight import Preflight
from vcctl.analysis.diagnosis import blockers
from vcctl.analysis.eviction import plans
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.what_if import applying, comparison, nodes
from vcctl.analysis.what_if.scenario import Scenario
from vcctl.cli import forecast
from vcctl.cli.env import Env
from vcctl.errors import Refused, VcctlError
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.sources import reading
from vcctl.views import what_if as views


def run(
    env: Env, paths: Sequence[str], namespace: str | None, added: Sequence[tuple[int, str]], removed: Sequence[str]
) -> None:
    files = change_files.read(paths, namespace, env.namespace(None))
    with env.terminal.progress(f"Reading {env.source.origin}"):
        also = [*hold_status.wants(env.source.namespace), *forecast.wants(files.work)]
        before = reading.read_cluster(env.source, namespace, also=also)
    plans.require_whole(before, "simulate a change", *blockers.WHOLE)
    scenario = Scenario(before, warnings=[*files.warnings])
    lost = {node.name: node for text in removed for node in nodes.chosen(before, text)}
    for count, like in added:
        nodes.add(scenario, count, nodes.chosen(before, like)[0])
    _apply_settings(scenario, files)
    if lost:
        nodes.remove(scenario, list(lost.values()))
    if files.work:
        _submit(env, scenario, files.work)
    with env.terminal.progress("Replaying the scheduler"):
        result = comparison.of(before, scenario, version=env.volcano_version)
    env.terminal.show(views.view(result))


def _apply_settings(scenario: Scenario, files: Changes) -> None:
    for entry, is_whole in files.settings:
        try:
            applying.apply(scenario, entry.kind, entry.manifest, is_whole=is_whole)
        except ValueError as error:
            raise VcctlError(f"{entry.where}: this is not a valid {entry.kind.name}: {error}") from error
    if files.configuration is not None:
        applying.configure(scenario, files.configuration)
    snapshot = scenario.snapshot
    for entry in (entry for entry, _ in files.settings if entry.kind == QUEUE):
        queue = snapshot.require(QUEUE, entry.name)
        if not 1 <= queue.spec.weight <= 65535:
            raise VcctlError(f"{entry.where}: the weight of {entry.label} must be from 1 to 65535")
        doubts = [
            *queues.misordered(queue.guarantee, queue.deserved, queue.capability),
            *queues.not_offered({*queue.guarantee, *queue.deserved, *queue.capability}, snapshot),
        ]
        scenario.warnings += (f"{entry.label}: {doubt}" for doubt in doubts)


def _submit(env: Env, scenario: Scenario, entries: Sequence[Entry]) -> None:
    checks, jobs = Preflight(env.source, entries, ask=False), [entry for entry in entries if entry.is_work]
    for refusal in (each for entry in jobs for each in checks.of_job(entry)):
        raise Refused(f"{refusal.target}: {refusal.message}")
    scenario.snapshot, _, notes = forecast.with_entries(env, scenario.snapshot, entries)
    scenario.refusals = [each for entry in jobs for each in checks.of_pods(entry, scenario.snapshot)]
    scenario.changes += (
        f"new {entry.label}" + (f" ({entry.namespace})" if entry.namespace else "") for entry in entries
    )
    scenario.warnings += [*notes, *checks.notes]
