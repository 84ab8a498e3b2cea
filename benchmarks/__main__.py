"""python -m benchmarks: time vcctl beside its peers, and print a Markdown table."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks import cases, lab, measure, shapes
from tests.support import plane as planes
from tests.support import programs, volcano

SIZES = (20, 500, 1000, 5000)
SOURCES = ("live", "snapshot", "dump")
VCCTL = [Path(sys.executable).with_name("vcctl")]
PEERS = [sys.executable, "-P", Path(__file__).with_name("peers.py")]
HEADER = ("Cluster", "Command", "Source", "Seconds", "MB", "Peer", "Peer's seconds", "Peer's MB", "Times as fast")


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("commands", nargs="*", help="only commands that start with one of these, such as 'queue'")
    parser.add_argument("--nodes", nargs="+", type=int, default=SIZES, help="default: %(default)s")
    for flag, choices in (("--shapes", [*shapes.SHAPES]), ("--sources", SOURCES), ("--formats", cases.FORMATS)):
        parser.add_argument(flag, nargs="+", choices=choices, default=choices, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (default: 3)")
    asked = parser.parse_args()
    asked.cases = [case for case in cases.CASES if case.command.lstrip("_").startswith(tuple(asked.commands or [""]))]
    if not asked.cases or asked.rounds < 1 or min(asked.nodes) < 12:
        parser.error("give the start of a command in benchmarks/cases.py, at least 1 round and at least 12 nodes")
    return asked


def peer(text, plane):
    """Its name in the table and its command line. Without Go vcctl, the yardstick is Python's start."""
    name, *words = shlex.split(text)
    folder = volcano.programs_folder()
    if name == "go" and folder and (folder / "vcctl-go").exists():
        return "Go vcctl", [folder / "vcctl-go", *words]
    if name == "kubectl":
        return name, [programs.kubernetes("kubectl"), *words]
    if name == "download":
        paths = []
        for space, _, kind in (word.rpartition("/") for word in words):
            root, _, plural = lab.SURVEY[kind].rpartition("/")
            paths.append(f"{root}/namespaces/{space}/{plural}" if space else f"{root}/{plural}")
        return name, [*PEERS, name, plane.server, planes.ADMIN_TOKEN, plane.folder / "ca.crt", *paths]
    return "Python's start", [sys.executable, "-c", "import typer, yaml, msgspec, urllib3"]


def rows(plane, asked):
    env = os.environ | {"KUBECONFIG": plane.write_kubeconfig(namespace=shapes.NAMESPACE)}
    popen = {"cwd": plane.folder, "env": env | {"KUBECACHEDIR": str(plane.folder / "kubectl-cache")}}
    job = plane.call("GET", f"/apis/batch.volcano.sh/v1alpha1/namespaces/{shapes.NAMESPACE}/jobs/running")[1]
    if "snapshot" in asked.sources:
        subprocess.run([*VCCTL, "snapshot", "snapshot.json"], check=True, capture_output=True, **popen)
    for case in asked.cases:
        words = [word.replace("{podgroup}", f"running-{job['metadata']['uid']}") for word in case.words]
        formats = asked.formats if case.formats else ["table"]
        for source in (each for each in asked.sources if case.files or each == "live"):
            name, yardstick = (
                peer(case.peer, plane) if source == "live" else ("scan", [*PEERS, "scan", f"{source}.json"])
            )
            reading = [] if source == "live" else ["--from", f"{source}.json", "-n", shapes.NAMESPACE]
            line = _with_source(words, reading)
            suffixes = [[] if each == "table" else ["-o", each] for each in formats]
            theirs, *ours = measure.in_turns(
                [yardstick, *([*VCCTL, *line, *s] for s in suffixes)], asked.rounds, **popen
            )
            for suffix, figures in zip(suffixes, ours, strict=True):
                yield f"`{' '.join([case.command, *suffix])}`", source, figures, name, theirs


def _with_source(words, reading):
    """A dump has no namespace of its own, so the commands that take -n are given it."""
    from vcctl.cli import app, tree

    completing = words[0] == "__complete"
    rest = words[completing:]
    if reading:
        path = " ".join(rest[:2]) if " ".join(rest[:2]) in tree.COMMANDS else rest[0]
        try:
            takes_namespace = any("--namespace" in param.opts for param in app.load(path).params)
        except ImportError:
            takes_namespace = False  # the run will say what is wrong
        at = len(path.split())
        rest = [*rest[:at], *reading[: 4 if takes_namespace else 2], *rest[at:]]
    return [*words[:completing], *rest]


def cells(figures):
    if isinstance(figures, measure.Failed):
        return f"failed ({str(figures).replace('|', '/')})", ""
    return f"{figures.seconds:.2f}", f"{figures.megabytes:.0f}"


def main():
    asked, failed = options(), False
    print("|", " | ".join(HEADER), "|\n|", " | ".join(["---"] * len(HEADER)), "|", flush=True)
    for nodes in asked.nodes:
        for shape in asked.shapes:
            with lab.running(shape, nodes) as plane:
                for command, source, ours, name, theirs in rows(plane, asked):
                    broken = isinstance(ours, measure.Failed) or isinstance(theirs, measure.Failed)
                    ratio = "" if broken else f"{theirs.seconds / ours.seconds:.1f}"
                    row = f"{nodes} {shape}", command, source, *cells(ours), name, *cells(theirs), ratio
                    print("|", " | ".join(row), "|", flush=True)
                    failed |= broken
    return failed


if __name__ == "__main__":
    sys.exit(main())
