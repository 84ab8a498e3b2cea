"""What is timed. A line is vcctl's arguments and its peer: Go vcctl or kubectl if they have the command, else the
bare download of the kinds that it needs. Commands run in namespace ns-0, and none changes the cluster.
"""

import shlex
from typing import NamedTuple

EVERYTHING = "download Pod Node Queue PodGroup Job"
NAMESPACE = "download ns-0/Pod ns-0/PodGroup ns-0/Job"
BY_HAND = "kubectl get nodes,queues,podgroups,pods -A -o json"
START = "start"
"""Python importing typer, yaml, msgspec and urllib3: the peer of a command that sends a request or two."""

FORMATS = ("table", "wide", "json", "yaml", "name", "csv", "markdown")


class Case(NamedTuple):
    command: str
    peer: str
    formats: bool = True
    files: bool = True
    """Whether it also works with --from."""

    @property
    def words(self):
        return shlex.split(self.command)

    def takes(self, variation):
        return (self.formats or variation.format == "table") and (self.files or variation.source == "live")


CASES = [
    Case("status", EVERYTHING),
    Case("queue list", "go queue list"),
    Case("queue get team-1", "go queue get -n team-1"),
    Case("queue describe", EVERYTHING),
    Case("queue tree", EVERYTHING),
    Case("queue create new --dry-run", EVERYTHING),
    Case("queue delete team-1 --dry-run", "download PodGroup Job"),
    Case("queue operate team-1 -a close --dry-run", EVERYTHING),
    Case("scheduler set overcommit-factor=1.5 --dry-run", EVERYTHING),
    Case("podgroup list -A", "kubectl get podgroups -A -o wide"),
    Case("podgroup describe running", NAMESPACE),
    Case("podgroup stats -A", "download PodGroup"),
    Case("pod list -A", "go pod list --all-namespaces"),
    Case("pod list -A -q team-1", "go pod list --all-namespaces -q team-1"),
    Case("job list -A", "go job list --all-namespaces"),
    Case("job view running", "go job view -n ns-0 -N running"),
    Case("job view waiting", EVERYTHING),
    Case("job run -f job.yaml --dry-run", EVERYTHING),
    Case("job suspend running --dry-run", START),
    Case("job resume running --dry-run", START),
    Case("job delete running --dry-run", START),
    Case("job resubmit waiting --patch '[]' --dry-run", START),
    Case("job wait running --for running --timeout 10s", START, formats=False, files=False),
    Case("jobflow list -A", "go jobflow list --all-namespaces"),
    Case("jobflow get flow", "go jobflow get -n ns-0 -N flow"),
    Case("jobflow describe flow", "go jobflow describe -n ns-0 -N flow", formats=False),
    Case("jobflow create -f flow.yaml --dry-run", START),
    Case("jobflow delete flow --dry-run", START),
    Case("jobtemplate list", "go jobtemplate list -n ns-0"),
    Case("jobtemplate get step", "go jobtemplate get -n ns-0 -N step"),
    Case("jobtemplate describe step", "go jobtemplate describe -n ns-0 -N step", formats=False),
    Case("jobtemplate create -f template.yaml --dry-run", START),
    Case("jobtemplate delete step --dry-run", START),
    Case("gpu nodes", "download Pod Node"),
    Case("gpu cards", "download Pod Node"),
    Case("gpu pods -A", "download Pod Node PodGroup"),
    Case("usage -A", EVERYTHING),
    Case("diagnose pending -A", BY_HAND),
    Case("diagnose pending job/waiting", BY_HAND),
    Case("diagnose fit -f job.yaml", EVERYTHING),
    Case("diagnose cluster", EVERYTHING),
    Case("diagnose failed job/running", NAMESPACE),
    Case("diagnose failed -A", EVERYTHING),
    Case("diagnose evicted job/running", NAMESPACE),
    Case("diagnose evicted -A", EVERYTHING),
    Case("simulate -f job.yaml --add-nodes 2:gpu-0001 --remove-nodes gpu-0000", EVERYTHING),
    Case("evict pod running-worker-0 --dry-run", NAMESPACE),
    Case("evict job running --dry-run", NAMESPACE),
    Case("evict podgroup {podgroup} --dry-run", NAMESPACE),
    Case("evict node gpu-0000 --dry-run --no-check", "kubectl drain gpu-0000 --dry-run=client"),
    Case("evict node gpu-0000 gpu-0001 --dry-run", EVERYTHING),
    Case("preempt job/waiting --dry-run", EVERYTHING),
    Case("reserve job/waiting --dry-run", EVERYTHING),
    Case("defrag job/waiting --dry-run", EVERYTHING),
    Case("defrag", EVERYTHING),
    Case("release -A --dry-run", EVERYTHING),
    Case("recover --after 0s --dry-run", EVERYTHING),
    Case("metrics", EVERYTHING, formats=False),
    Case("snapshot -", EVERYTHING, formats=False),
    Case("snapshot - --anonymize", EVERYTHING, formats=False),
    Case("version", START, formats=False, files=False),
    Case("completion bash", "kubectl completion bash", formats=False, files=False),
    Case("__complete qu", "kubectl __complete ge", formats=False, files=False),
    Case("__complete queue get ''", "kubectl __complete get queues ''", formats=False),
    Case("__complete job view ''", "kubectl __complete get vcjob ''", formats=False),
    Case("__complete podgroup describe ''", "kubectl __complete get podgroups ''", formats=False),
    Case("__complete evict pod ''", "kubectl __complete get pods ''", formats=False),
    Case("__complete evict node ''", "kubectl __complete get nodes ''", formats=False),
    Case("__complete pod list -n ''", "kubectl __complete get pods -n ''", formats=False),
]

UNTIMED = {"job logs": "it needs a kubelet", "evict pressure": "`benchmarks.pressure` times it, with usage samples"}
