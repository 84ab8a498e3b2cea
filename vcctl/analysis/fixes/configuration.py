"""Remedies in the scheduler's configuration file, which may hold a password and must never be shown or overwritten."""

import itertools
import math
from collections.abc import Iterator

import yaml

from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Step
from vcctl.analysis.privacy import redaction, words
from vcctl.errors import nearest
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.scheduler import config, installation, settings

_MOST_PERCENT = 300
"""Above this, a higher overcommit-factor is the same as no overcommit plugin."""


def correct_actions(case: Case, cause: Cause) -> Iterator[Step]:
    """Correct misspelt actions and add the one that is missing."""
    known = config.known_actions(case.simulation.scheduler.release)
    try:
        stated = settings.current(_text(case), settings.ACTIONS).split(",")
    except config.InvalidConfig:
        return
    actions = list(dict.fromkeys(filter(None, (word if word in known else nearest(word, known) for word in stated))))
    if "allocate" not in actions:
        actions.insert(actions.index("enqueue") + 1 if "enqueue" in actions else 0, "allocate")
    if cause.code == "backfill-disabled":
        actions.append("backfill")
    if actions != stated:
        summary = f"Set the scheduler's actions to {', '.join(actions)}"
        yield from set_value(case, summary, settings.ACTIONS, ",".join(actions))


def retry_nodes(case: Case, cause: Cause) -> Iterator[Step]:
    """By default, a node that refused one pod is not tried again for the others of that role."""
    cached = case.simulation.config.action_arguments.get("allocate", {}).get(settings.ERROR_CACHE) is not False
    if cached and len(case.needed) > 1 and not case.simulation.scheduler.invalid:
        summary = f"Set {settings.ERROR_CACHE} to false for the allocate action"
        yield from set_value(case, summary, settings.ERROR_CACHE, "false")


def raise_factor(case: Case, cause: Cause) -> Iterator[Step]:
    if case.simulation.scheduler.invalid:
        return
    percent = 100
    for each in cause.shortages:
        want, total = each.limit + each.gap, case.node_table.total[each.resource]
        least = math.ceil(want * 100 / total) if total else 0
        percent = max(percent, least + (total * (least / 100) < want))
    if percent <= _MOST_PERCENT:
        factor = settings.written(percent / 100)
        yield from set_value(case, f"Raise overcommit-factor to {factor}", settings.OVERCOMMIT_FACTOR, factor)


def _text(case: Case) -> str:
    scheduler = case.simulation.scheduler
    return scheduler.config_map.data[scheduler.config_key] if scheduler.config_map else ""


def set_value(case: Case, summary: str, name: str, new: str) -> Iterator[Step]:
    config_map, key = case.simulation.scheduler.config_map, case.simulation.scheduler.config_key
    if config_map is None:
        return
    original = case.original.require(CONFIG_MAP, config_map.name, config_map.namespace).data[key]
    try:
        old, text = settings.current(original, name), settings.edited(_text(case), name, new)
    except ValueError:
        return
    may_show = case.original.is_live and _is_only_volcanos_words(original)
    whole = text if may_show else None
    yield Step(
        Harm.POLICY, summary, [changes.configure(config_map, key, {name: {"old": old, "new": new}}, whole)], name
    )


def _is_only_volcanos_words(text: str) -> bool:
    """Whether it surely holds no secret. A comment could hold anything, and the actions are shown in any case."""
    actions = settings.current(text, settings.ACTIONS).split(",")
    known = {*words.SETTINGS, *config.SWITCHES, *settings.NAMES, *actions, "true", "false", ""}
    plugin = tuple(f"{name}." for name in (*installation.MODELLED, "predicate"))
    try:
        tokens = list(yaml.scan(text, yaml.CBaseLoader))
    except yaml.YAMLError:
        return False
    for before, token in itertools.pairwise(tokens):
        if isinstance(token, yaml.AnchorToken | yaml.TagToken | yaml.DirectiveToken):
            return False
        if isinstance(token, yaml.ScalarToken):
            is_argument = isinstance(before, yaml.KeyToken) and token.value.startswith(plugin)
            parts = settings.written(token.value).split(",")
            if not (is_argument or all(part in known or words.MEASURE.fullmatch(part) for part in parts)):
                return False
    return "#" not in text and not redaction.mentions_secret(text)
