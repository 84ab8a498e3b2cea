"""Every command, with its one-line summary.

`vcctl queue list` is the function `run` in `commands/queue/list.py`. This table alone answers `--help` and the
completion of command names, so a command's module is imported only when it runs.
"""

SUMMARY = "Inspect, diagnose and preempt jobs on a GPU cluster scheduled by Volcano."

COMMANDS: dict[str, str] = {
    "status": "Show Volcano's health, GPUs, queues and why jobs are pending.",
    "queue": "See and manage queues.",
    "queue list": "List queues with their podgroups and GPUs.",
    "queue get": "Show one queue's podgroups and GPUs.",
    "queue describe": "Show what queues hold, deserve and could give a new job.",
    "queue tree": "Show the queues as a tree, with their shares.",
    "queue create": "Create a queue.",
    "queue delete": "Delete a queue.",
    "queue operate": "Open, close or update a queue.",
    "podgroup": "See podgroups.",
    "podgroup list": "List podgroups.",
    "podgroup describe": "Show a podgroup with its pods and events.",
    "podgroup stats": "Count podgroups by queue or namespace.",
    "pod": "See pods.",
    "pod list": "List the pods of Volcano's jobs.",
    "job": "See and manage jobs of any kind.",
    "job list": "List jobs.",
    "job view": "Show a job with its pods, events and diagnosis.",
    "job run": "Submit a job, from flags or a file.",
    "job suspend": "Stop a job's pods until it is resumed.",
    "job resume": "Start a suspended job again.",
    "job delete": "Delete a job.",
    "job resubmit": "Replace a job with an edited copy of itself.",
    "job logs": "Print the logs of a job's pods.",
    "job wait": "Wait until a job runs or completes.",
    "jobflow": "See and manage JobFlows.",
    "jobflow create": "Create JobFlows from a file.",
    "jobflow delete": "Delete JobFlows.",
    "jobflow get": "Show one JobFlow.",
    "jobflow list": "List JobFlows.",
    "jobflow describe": "Print JobFlows in full.",
    "jobtemplate": "See and manage JobTemplates.",
    "jobtemplate create": "Create JobTemplates from a file.",
    "jobtemplate delete": "Delete JobTemplates.",
    "jobtemplate get": "Show one JobTemplate.",
    "jobtemplate list": "List JobTemplates.",
    "jobtemplate describe": "Print JobTemplates in full.",
    "gpu": "See GPU allocation, usage and health.",
    "gpu nodes": "Show each node's allocated, free and usable cards.",
    "gpu cards": "Show each card's health, allocation and real use.",
    "gpu pods": "Compare what containers asked for with what they use.",
    "usage": "Show who holds the most GPUs, now or over a past period.",
    "diagnose": "Find out why a job is pending, failed or was evicted.",
    "diagnose pending": "Say why jobs are pending and what would start them.",
    "diagnose fit": "Say whether a job would start, before it is submitted.",
    "diagnose cluster": "Find configuration mistakes that affect all jobs.",
    "diagnose failed": "Say why jobs failed, restart or crash in a loop.",
    "diagnose evicted": "Say who evicted a job and what it cost.",
    "simulate": "Say what a change would do, without making it.",
    "evict": "Evict pods and jobs safely.",
    "evict pod": "Evict pods.",
    "evict job": "Evict a whole job.",
    "evict podgroup": "Evict a whole podgroup.",
    "evict node": "Cordon nodes and drain them gang by gang.",
    "evict pressure": "Evict best-effort pods from nodes short of CPU or memory.",
    "preempt": "Start a pending job by evicting others, with the least loss.",
    "reserve": "Start a pending job by keeping nodes for it, and evict nothing.",
    "defrag": "Move jobs to make whole nodes free, with the least loss.",
    "release": "Undo holds that a command left behind.",
    "recover": "Act on long-pending jobs by policy.",
    "scheduler": "Change the scheduler's configuration.",
    "scheduler set": "Change a setting in the scheduler's ConfigMap, and nothing else.",
    "metrics": "Print or serve Prometheus metrics.",
    "snapshot": "Save the cluster to a file for --from.",
    "completion": "Print the completion script for a shell.",
    "version": "Print vcctl's version.",
}

PROGRAMS = {
    "vsub": "Submit a job.",
    "vcancel": "Delete a job.",
    "vjobs": "List jobs, or show one.",
    "vqueues": "List queues, or show one.",
    "vsuspend": "Stop a job's pods until it is resumed.",
    "vresume": "Start a suspended job again.",
}
"""Programs of their own: `vsub` is `run` in `commands/vsub.py`."""

EXAMPLES = {
    "": ("vcctl status --demo", "vcctl diagnose pending -A", "vcctl help job run"),
    "queue": ("vcctl queue list",),
    "podgroup": ("vcctl podgroup list -A",),
    "pod": ("vcctl pod list -j train",),
    "job": ("vcctl job list -A -o wide",),
    "jobflow": ("vcctl jobflow list -A",),
    "jobtemplate": ("vcctl jobtemplate list -A",),
    "gpu": ("vcctl gpu nodes",),
    "diagnose": ("vcctl diagnose pending job/train",),
    "evict": ("vcctl evict job train --dry-run",),
    "scheduler": ("vcctl scheduler set overcommit-factor=1.5 --dry-run",),
}
"""For the groups. A command's examples are in its docstring."""

IGNORE_ARGUMENTS = ("job list", "queue list", "pod list", "jobflow list", "jobtemplate list", "version")
"""Go vcctl drops stray words, as in `--all-namespaces true`. Where that is harmless, they only get a warning."""


def children(path: str) -> dict[str, str]:
    """The names and summaries of the commands directly under `path`; the empty path is the top."""
    return {full.rpartition(" ")[2]: summary for full, summary in COMMANDS.items() if full.rpartition(" ")[0] == path}
