"""What the scheduler model adds to the job and queue commands. Where it cannot be run, they work all the same."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from vcctl import sentences
from vcctl.actions import preflight
from vcctl.actions.manifests import Entry
from vcctl.actions.writes import Write
from vcctl.analysis import submission
from vcctl.analysis.acceptance import refusals
from vcctl.analysis.diagnosis import blockers, never
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.cli.env import Env
from vcctl.errors import VcctlError
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.controllers import admission
from vcctl.sources import reading

if TYPE_CHECKING:
    from vcctl.analysis.what_if.comparison import Comparison


def supposing(env: Env, entries: Sequence[Entry]) -> tuple[Snapshot, Scope, list[str]]:
    """The cluster with these objects submitted, the scope that picks them, and notes."""
    namespace = next(entry.namespace for entry in entries if entry.is_work)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        return with_entries(env, reading.read_cluster(env.source, namespace, also=wants(entries)), entries)


def wants(entries: Sequence[Entry]) -> list[Want]:
    """What `with_entries` needs besides the usual."""
    return submission.wants(_objects(entries))


def with_entries(env: Env, snapshot: Snapshot, entries: Sequence[Entry]) -> tuple[Snapshot, Scope, list[str]]:
    objects, spaces = _objects(entries), [entry.namespace for entry in entries if entry.is_work]
    snapshot = preflight.with_rules(env.source, snapshot, spaces)
    for position, (kind, item) in enumerate(objects):
        if isinstance(item, Pod):
            objects[position] = kind, replace(item, spec=admission.defaulted(snapshot, item.spec, item.namespace))
    snapshot, scope, notes = submission.submitted(snapshot, objects)
    return reading.with_devices(env.source, snapshot, [*spaces, env.source.namespace][0]), scope, notes


def _objects(entries: Sequence[Entry]) -> list[tuple[AnyKind, Object]]:
    return [(entry.kind, _decoded(entry)) for entry in entries if not entry.kind.guessed]


def _decoded(entry: Entry) -> Object:
    item = submission.decoded(entry.kind, entry.manifest)
    return replace(item, metadata=replace(item.metadata, name=entry.name))


def _alone(env: Env, entries: Sequence[Entry], spaces: Sequence[str]) -> tuple[Snapshot, Scope]:
    """The cluster with only this work in it. Its own namespaces are read only if it may join a gang there."""
    volumes = b"olumeClaim" in json.encode([entry.manifest for entry in entries])  # in every way to name a claim
    empty = reading.read_without_work(env.source, spaces, volumes=volumes, also=wants(entries))
    snapshot, scope, _ = with_entries(env, empty, entries)
    joins = any(pod.group and not snapshot.get(PODGROUP, pod.group, pod.namespace) for pod in snapshot.all(POD))
    if joins or any(entry.kind == PODGROUP for entry in entries):
        near = env.source.read(*(Want(kind, space) for kind in (POD, PODGROUP, JOB) for space in spaces))
        snapshot, scope, _ = with_entries(env, empty.merged(near), entries)
    return snapshot, scope


def warn_if_stuck(env: Env, entries: Sequence[Entry], *, is_sent: bool) -> None:
    """The jobs may exist by now, so nothing here may make the command fail: a script would submit them again."""
    checks = preflight.Preflight(env.source, entries)
    try:
        spaces = tuple(dict.fromkeys(entry.namespace for entry in entries if entry.is_work))
        with env.terminal.progress("Checking whether it can start"):
            snapshot, scope = _alone(env, entries, spaces)
        found = never.diagnose(snapshot, scope, spaces, env.volcano_version)
        refusals.apply(found, [each for entry in entries for each in checks.of_pods(entry, snapshot)])
    except Exception as error:
        if isinstance(error, preflight.Malformed):
            env.terminal.warn(error.message)
        elif not isinstance(error, VcctlError):
            env.terminal.warn(f"could not check whether it can start: internal error ({type(error).__name__})")
        elif sys.stderr.isatty() or not is_sent:
            env.terminal.note(f"Not checked whether it can start: {error.message}")
        return
    for note in checks.refused_in_part if is_sent else checks.notes:
        env.terminal.warn(note)
    for finding in found.items:
        if finding.verdict == "stuck":
            why = finding.main_cause.message if finding.main_cause else ""
            env.terminal.warn(sentences.join(" ", [f"{finding.target} cannot start unless something is changed.", why]))
            if is_sent:
                command = sentences.vcctl("diagnose", "pending", finding.target, "-n", finding.namespace)
                env.terminal.note("For the fixes: " + command)


def compared(env: Env, change: Callable[[Snapshot], Snapshot]) -> "Comparison":
    """For a dry run, which must work also for someone who cannot read the cluster."""
    from vcctl.analysis.what_if import comparison
    from vcctl.analysis.what_if.scenario import Scenario

    try:
        with env.terminal.progress(f"Reading {env.source.origin}"):
            snapshot = reading.read_cluster(env.source)
    except VcctlError as error:
        return comparison.Comparison(warnings=[error.message])
    with env.terminal.progress("Replaying the scheduler"):
        after = snapshot if blockers.is_blind(snapshot) else change(snapshot)
        return comparison.of(snapshot, Scenario(after), version=env.volcano_version)


def show_effects(env: Env, write: Write, change: Callable[[Snapshot], Snapshot]) -> None:
    from vcctl.views import what_if, writes
    from vcctl.views.render import text

    shown = writes.view([write])
    shown.screen = lambda _: [text.line(writes.sentence(write))]
    env.terminal.show(what_if.below(shown, compared(env, change)))
