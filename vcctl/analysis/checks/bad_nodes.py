"""Nodes that make jobs fail."""

from collections.abc import Iterator

from vcctl import sentences
from vcctl.analysis.checks.problem import Problem
from vcctl.analysis.failures import bad_nodes
from vcctl.objects import clock, keys
from vcctl.objects.snapshot import Snapshot


def problems(snapshot: Snapshot) -> Iterator[Problem]:
    for node in bad_nodes.of(snapshot).values():
        commands: list[sentences.Text] = [sentences.kubectl("describe", "node", node.name)]
        remedy = (
            "Repair it." if node.is_cordoned else "Cordon it, as the scheduler still sends pods there. Then repair it."
        )
        if node.failures:
            remedy += " The last command says that it is repaired, or was never broken."
            mark = f"{keys.REPAIRED}={clock.stamp(max(snapshot.now, node.failures[-1].time or 0))}"
            commands.append(sentences.kubectl("annotate", "--overwrite", "node", node.name, mark))
        if node.is_cordoned:
            yield Problem("warning", bad_nodes.CODE, f"{node.name} {node.evidence}. It is cordoned.", remedy, commands)
        else:
            yield Problem("error", bad_nodes.CODE, f"{node.name} {node.evidence}.", remedy, [node.cordon, *commands])
