"""What must hold in any cluster."""

import random
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.chance import Draw
from tests.model.scenes import snapshot_of
from vcctl.analysis.diagnosis import pending
from vcctl.objects import quantity
from vcctl.scheduler import cycles
from vcctl.scheduler.actions import placement
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.framework.session import Session
from vcctl.scheduler.plugins import proportion

SEEDS, TIES = st.integers(0, 10**6), st.integers(0, 3)


def state(session):
    tasks = [task for gang in session.gangs.values() for task in gang.tasks]
    return sorted((task.pod.key, task.state, task.node) for task in tasks), session.node_table.future.tolist()


def nonzero(amounts):
    return {resource: amount for resource, amount in amounts.items() if amount}


@settings(max_examples=60)
@given(SEEDS, TIES)
def test_what_cycles_remember_changes_nothing(seed, ties):
    snapshot = snapshot_of(Draw(seed).everything())
    usual, forgetful = Session(snapshot, ties=ties), Session(snapshot, ties=ties)
    for _ in range(6):
        forgetful.active_gangs = dict.fromkeys(forgetful.gangs.values())
        forgetful.changed |= forgetful.active_gangs
        forgetful.no_fit_cache.gangs.clear()
        forgetful.exposed.clear()
        assert cycles.cycle(usual) == cycles.cycle(forgetful)
        assert state(usual) == state(forgetful)


@settings(max_examples=120)
@given(SEEDS, TIES)
def test_cycles_come_to_rest_within_every_limit(seed, ties):
    session = Session(snapshot_of(Draw(seed).everything()), ties=ties)
    cycles.settle(session)
    assert not session.timed_out
    for node, residents in zip(session.node_table.nodes, session.residents, strict=True):
        placed = [task for task in residents if not task.pod.node]
        over = quantity.excess(gangs.demand(residents), node.allocatable)
        assert not over.keys() & gangs.demand(placed).keys()
        ports = [port for task in residents for port in filters.host_ports(task.pod)]
        assert len(ports) == len(set(ports))
        assert all(task.pod.spec.node_selector.items() <= node.labels.items() for task in placed)
    for queue_state in session.queues.queue_states.values():
        held = [
            t for g in session.gangs.values() if queue_state in g.queue_state.chain for t in g.having(*gangs.ALLOCATED)
        ]
        assert nonzero(queue_state.allocated) == gangs.demand(held)
        gained = gangs.demand(task for task in held if not task.pod.node)
        for resource in gained.keys() & queue_state.queue.capability.keys():
            limit = queue_state.queue.capability[resource], queue_state.queue.guarantee.get(resource, 0)
            assert queue_state.allocated[resource] <= max(limit)
    victims = {task.gang for task, _, _ in session.evicted}
    for gang in session.gangs.values():
        assert not gang.states[gangs.PIPELINED]
        assert gang.is_ready() or not gang.bound or gang in victims


@settings(max_examples=60)
@given(SEEDS)
def test_the_order_of_objects_changes_nothing(seed):
    objects = Draw(seed).everything()
    answers = []
    for listed in (objects, random.Random(seed).sample(objects, len(objects))):
        session = Session(snapshot := snapshot_of(listed))
        cycles.settle(session)
        found = [(f.target, f.verdict, [cause.code for cause in f.causes]) for f in pending.diagnose(snapshot).items]
        answers.append((state(session), found))
    assert answers[0] == answers[1]


@settings(max_examples=60)
@given(SEEDS)
def test_a_trial_leaves_no_trace(seed):
    session = Session(snapshot_of(Draw(seed).everything()))
    before = state(session)
    for gang in session.gangs.values():
        placement.fits(session, gang, queue=True)
    assert state(session) == before


def round_by_round(total, claimants):
    """The proportion plugin's loop, for one resource and in exact fractions."""
    held, hungry, left = [Fraction(0)] * len(claimants), set(range(len(claimants))), Fraction(total)
    while hungry:
        weights, before = sum(claimants[i].weight for i in hungry), list(held)
        for i in sorted(hungry):
            each = claimants[i]
            held[i] = max(min(held[i] + left * each.weight / weights, each.ceiling), each.guarantee)
            if held[i] >= each.ceiling or held[i] == before[i]:
                hungry.remove(i)
        earlier, left = left, max(left - sum(held) + sum(before), 0)
        if left in (0, earlier):
            break
    return [int(amount) for amount in held]


CLAIMANTS = st.builds(proportion.Claimant, st.integers(1, 9), st.integers(0, 5000), st.just(0) | st.integers(0, 2000))


@settings(max_examples=300)
@given(st.integers(0, 10000), st.lists(CLAIMANTS, max_size=6))
def test_shares_are_those_of_the_plain_loop(total, claimants):
    assert proportion.divide(total, claimants) == round_by_round(total, claimants)
