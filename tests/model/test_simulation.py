"""The model's interface."""

import ast
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.model.chance import Draw
from tests.model.scenes import snapshot_of
from tests.support.runner import ROOT
from vcctl.scheduler import releases
from vcctl.scheduler.api.filters import Reserved
from vcctl.scheduler.api.gangs import ALLOCATED
from vcctl.scheduler.simulation import Simulation

CACHES = {"shape", "turn", "share", "limits"}
CHANGES = {
    "settle": lambda simulation, gang: simulation.settle(),
    "rest": lambda simulation, gang: simulation.rest(),
    "admit": Simulation.admit,
    "hide": Simulation.hide,
    "trim": Simulation.trim,
    "evict": lambda simulation, gang: simulation.terminate(gang.having(*ALLOCATED), replaced=True),
    "remove": lambda simulation, gang: simulation.remove(gang.having(*ALLOCATED)[:1]),
    "reserve": lambda simulation, gang: simulation.reserve(Reserved(gang, simulation.node_table.only([0]))),
    "weight": lambda simulation, gang: [
        simulation.amend(replace(each.queue, spec=replace(each.queue.spec, weight=7)))
        for each in filter(None, [gang.queue_state])
    ],
    "look ahead": lambda simulation, gang: simulation.look_ahead([gang], lambda _: False),
}


def fields(item):
    """Every field but the caches, so that one that is added later is compared too."""
    names = getattr(item, "__slots__", None) or vars(item)
    values = ((name, getattr(item, name)) for name in names if name not in CACHES)
    return {
        name: {key: n for key, n in value.items() if n}
        if isinstance(value, dict)
        else list(value)
        if isinstance(value, list)
        else value
        for name, value in values
    }


def state(simulation):
    session = simulation._session
    plain = (bool, int, float, str, type(None), Reserved)
    return {
        "session": {name: value for name, value in vars(session).items() if isinstance(value, plain)}
        | {"steps_left": 0},
        "lists": [list(session.evicted), list(session.pipelined), dict(session.nominated), set(session.barred)],
        "noted": [set(session.changed), set(session.active_gangs), dict(session.unsure), dict(session.charges)],
        "gangs": {key: (fields(gang), [fields(task) for task in gang.tasks]) for key, gang in session.gangs.items()},
        "sub-groups": {key: [fields(part) for part in gang.parts.values()] for key, gang in session.gangs.items()},
        "queues": [fields(each) for each in session.queues.queue_states.values()],
        "admitted": {resource: amount for resource, amount in session.admitted.items() if amount},
        "nodes": [session.node_table.idle.tolist(), session.node_table.future.tolist(), *map(set, session.residents)],
        "quotas": [
            list(session.admission.shortages(n, dict.fromkeys(q[0].hard, 10**15), scoped=True))
            for n, q in list(session.admission.quotas.items())
        ],
        "anti-affinity": set(session.inter_pod.watched),
    }


def outcome(simulation):
    simulation.rest()
    return sorted((task.pod.key, task.state) for gang in simulation.gangs.values() for task in gang.tasks)


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.booleans(),
    st.lists(st.tuples(st.sampled_from(sorted(CHANGES)), st.integers(0, 99)), min_size=2, max_size=6),
)
def test_a_rollback_leaves_no_trace(seed, is_running, changes):
    snapshot = snapshot_of(Draw(seed).everything())
    used, untouched = Simulation(snapshot), Simulation(snapshot)
    for each in (used, untouched) if is_running else ():
        each.settle()
    before = state(used)
    with used.supposing():
        for name, number in changes:
            running = [gang for gang in used.gangs.values() if gang.bound and name in ("evict", "remove")]
            if gangs := running or list(used.gangs.values()):
                CHANGES[name](used, gangs[number % len(gangs)])
    assert state(used) == before
    assert outcome(used) == outcome(untouched)


def test_no_other_layer_reaches_the_session():
    outside = [path for path in (ROOT / "vcctl").rglob("*.py") if "scheduler" not in path.relative_to(ROOT).parts[:2]]
    nodes = ((path, node) for path in outside for node in ast.walk(ast.parse(path.read_text())))
    touched = [
        (path.name, node.attr)
        for path, node in nodes
        if isinstance(node, ast.Attribute)
        and (
            node.attr == "_session"
            or (
                isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value).split(".")[-1] in ("gang", "task", "simulation", "queue_state")
            )
        )
    ]
    assert outside and not touched


def test_every_release_rule_is_used_and_every_plugin_names_its_source():
    text = "".join(path.read_text() for path in (ROOT / "vcctl").rglob("*.py"))
    assert set(re.findall(r'\bhas\(\s*(?:(?:self\.)?release, )?"([\w-]+)"', text)) == {*releases.SINCE, *releases.ONLY}
    for path in Path(ROOT, "vcctl/scheduler/plugins").glob("*.py"):
        assert path.name == "__init__.py" or ".go" in ast.get_docstring(ast.parse(path.read_text())), path
