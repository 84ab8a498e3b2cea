"""Plugins, switches and arguments that the scheduler ignores in its release, or that make it exit."""

from collections.abc import Iterator, Mapping

from vcctl.analysis import words
from vcctl.analysis.checks.problem import Problem
from vcctl.errors import nearest
from vcctl.scheduler import arguments, config, releases, revocable_zones
from vcctl.scheduler.arguments import Argument
from vcctl.scheduler.installation import Scheduler

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}
_SHARING = ("deviceshare.GPUSharingEnable", "deviceshare.GPUNumberEnable", "deviceshare.VGPUEnable")


def is_known_build(scheduler: Scheduler) -> bool:
    """Whether all that it reads is known. A fork or a later release may read what looks like a mistake."""
    is_listed = releases.OLDEST[:2] <= scheduler.release[:2] <= arguments.NEWEST
    return scheduler.is_stock and scheduler.is_release_known and is_listed


def added(scheduler: Scheduler) -> list[str]:
    """The configured plugins that this build may have of its own."""
    names = {plugin.name for plugin in scheduler.config.plugins}
    if is_known_build(scheduler):
        return []
    others = sorted(names - arguments.OF_PLUGINS.keys())
    return [name for name in others if not (scheduler.is_stock and nearest(name, arguments.OF_PLUGINS, likeness=0.85))]


def warnings(scheduler: Scheduler) -> Iterator[str]:
    for name in added(scheduler):
        yield f"vcctl does not know the plugin {name}, which this build of the scheduler may add. It was not checked."


def problems(scheduler: Scheduler) -> Iterator[Problem]:
    settings, is_known, foreign = scheduler.config, is_known_build(scheduler), added(scheduler)
    for name, key, meant in sorted(settings.misspelt_switches(), key=lambda each: each[:2]):
        if arguments.find(name, key):
            yield _ignored("switch-misspelt", key, name, "Move it under arguments.")
        elif name not in foreign and (is_known or (meant and nearest(key, [meant], likeness=0.9))):
            remedy = f"Write {meant}." if meant else "Move it under arguments, or remove it."
            yield _ignored("switch-misspelt", key, name, remedy)
    for plugin in settings.plugins:
        if arguments.has_plugin(scheduler.release, plugin.name):
            yield from _arguments(scheduler, plugin.name, plugin.arguments)
        elif is_known or plugin.name not in (*foreign, *arguments.OF_PLUGINS):
            yield _unknown(scheduler, plugin.name)
    for action, stated in settings.action_arguments.items():
        yield from _arguments(scheduler, action, stated) if action in arguments.OF_ACTIONS else ()
    yield from _sharing_modes(scheduler)
    yield from _zones(scheduler)


def _place(owner: str) -> str:
    return f"the {owner} {'action' if owner in arguments.OF_ACTIONS else 'plugin'}"


def _ignored(code: str, key: str, owner: str, remedy: str, why: str = "") -> Problem:
    return Problem("warning", code, f"Volcano ignores {key} on {_place(owner)}{why}.", remedy)


def _version(release: tuple[int, ...]) -> str:
    return f"v{release[0]}.{release[1]}"


def _unknown(scheduler: Scheduler, name: str) -> Problem:
    message = f"This release of Volcano has no plugin named {name}, and skips it."
    if since := arguments.PLUGINS_SINCE.get(name):
        return Problem("warning", "plugin-unknown", message, f"Upgrade to {_version(since)} or later to use it.")
    near = nearest(name, arguments.OF_PLUGINS, likeness=0.75)
    remedy = f"Write {near}." if near else "If it is a vendor's, run their build of the scheduler."
    return Problem("warning", "plugin-unknown", message, remedy)


def _arguments(scheduler: Scheduler, owner: str, stated: Mapping[str, object]) -> Iterator[Problem]:
    is_known, release = is_known_build(scheduler), scheduler.release
    for key, value in stated.items():
        if not (argument := arguments.find(owner, key)):
            yield from _stray(owner, key, is_known)
        elif argument.is_read(release):
            yield from () if argument.accepts(value) else [_mistyped(owner, key, argument, value)]
        elif not scheduler.is_release_known or (argument.until and value is False):
            continue
        elif argument.until and release[:2] >= argument.until:
            why = f": {_version(argument.until)} dropped it" + ("" if is_known else ", unless this build keeps it")
            yield _ignored("argument-obsolete", key, owner, f"Use {argument.successor}.", why)
        elif is_known:
            why = f": it came with {_version(argument.since)}, and this is {_version(release)}"
            yield _ignored("argument-too-new", key, owner, "Upgrade Volcano to use it.", why)


def _stray(owner: str, key: str, is_known: bool) -> Iterator[Problem]:
    """Where the build may read more, only a key that is a letter or two from a known one counts."""
    homes = [other for other in arguments.OF_ALL if (found := arguments.find(other, key)) and not found.until]
    plain = {name.lower(): name for name in arguments.OF_ALL[owner] if "*" not in name}
    near = nearest(key.lower(), plain, likeness=0.7 if is_known else 0.93)
    if key in config.SWITCHES:
        yield _ignored("argument-misplaced", key, owner, "Write it beside the plugin's name, not under arguments.")
    elif homes and is_known and key != "weight":
        yield _ignored("argument-misplaced", key, owner, f"Move it to {_place(homes[0])}.")
    elif near or is_known:
        meant = next((name for name in plain.values() if name.endswith(f".{key}")), near and plain[near])
        yield _ignored("argument-unknown", key, owner, f"Write {meant}." if meant else "It has no effect there.")


def _mistyped(owner: str, key: str, argument: Argument, value: object) -> Problem:
    kind = _KINDS.get(argument.kind, "a mapping")
    remedy = f"Write {kind}" + (", without quotes." if isinstance(value, str) and argument.kind is not list else ".")
    if owner == "tdm" or (argument.kind is list and value is not None):
        return Problem("error", "argument-fatal", f"The scheduler exits, as {key} is not {kind}.", remedy)
    return _ignored("argument-mistyped", key, owner, remedy, f", as its value is not {kind}")


def _sharing_modes(scheduler: Scheduler) -> Iterator[Problem]:
    plugin = scheduler.config.plugin("deviceshare")
    if len(modes := [key for key in _SHARING if plugin and plugin.flag(key, False)]) > 1:
        message = f"The scheduler exits, as {words.few(modes)} cannot be on together."
        yield Problem("error", "argument-fatal", message, "Keep the one that the nodes' device plugin needs.")


def _zones(scheduler: Scheduler) -> Iterator[Problem]:
    plugin = scheduler.config.plugin("tdm")
    for zone, hours in revocable_zones.of(plugin).items() if plugin else ():
        if not hours:
            message = f"Revocable zone {zone} never opens, as Volcano cannot read its hours."
            yield Problem("warning", "revocable-zone-hours", message, "Write them like 1:00-4:00.")
        elif hours.stated_end not in (0, hours.end):
            message = f"Revocable zone {zone} is open only {hours}: Volcano ends a zone's hours at midnight."
            yield Problem("warning", "revocable-zone-hours", message, "Choose hours within one day.")
