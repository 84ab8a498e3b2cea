"""python -m benchmarks: time vcctl beside its peers, and print Markdown tables."""

import argparse
import itertools
import os
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import msgspec

from benchmarks import cases, lab, link, measure, report, shapes
from benchmarks.report import Row, Variation
from tests.support import plane as planes
from tests.support import programs, volcano
from vcctl.cli import app, tree

SIZES = (20, 500, 5000)
SOURCES = ("live", "snapshot", "dump")
VCCTL = Path(sys.executable).with_name("vcctl")
PEERS = [sys.executable, "-P", Path(__file__).with_name("peers.py")]


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("commands", nargs="*", help="only commands that start with one of these, such as 'queue'")
    parser.add_argument("--nodes", nargs="+", type=int, default=SIZES, help="default: %(default)s")
    for flag, choices in (("--shapes", [*shapes.SHAPES]), ("--sources", SOURCES), ("--formats", cases.FORMATS)):
        parser.add_argument(flag, nargs="+", choices=choices, default=choices, help="default: all")
    parser.add_argument("--crossed", action="store_true", help="every combination, not one change at a time")
    parser.add_argument("--spare-memory", action="store_true", help="the download in place of kubectl's dump")
    parser.add_argument("--slow-link", action="store_true", help="reach the server over 50 ms and 100 Mbit/s")
    parser.add_argument("--rounds", type=int, default=3, help="most runs of each program (default: 3)")
    parser.add_argument("--record", type=Path, help="keep measurements in this file, and skip those that it has")
    asked = parser.parse_args()
    asked.cases = [case for case in cases.CASES if case.command.lstrip("_").startswith(tuple(asked.commands or [""]))]
    if asked.spare_memory:
        asked.cases = [c._replace(peer=cases.EVERYTHING) if c.peer == cases.BY_HAND else c for c in asked.cases]
    if not asked.cases or asked.rounds < 1 or min(asked.nodes) < 12:
        parser.error("give the start of a command in benchmarks/cases.py, at least 1 round and at least 12 nodes")
    return asked


def variations(asked):
    """The first is the base."""
    every = [Variation(*each) for each in itertools.product(asked.shapes, asked.sources, asked.formats)]
    return [each for each in every if asked.crossed or sum(map(str.__ne__, each, every[0])) <= 1]


class Stopwatch:
    """Times commands on one filled cluster."""

    def __init__(self, plane, rounds, proxy):
        kubeconfig = plane.write_kubeconfig(namespace=shapes.NAMESPACE, **{"proxy-url": proxy} if proxy else {})
        env = {"KUBECONFIG": kubeconfig, "KUBECACHEDIR": "kubectl-cache", "SLOW_LINK": proxy}
        self._plane, self._rounds, self._popen = plane, rounds, {"cwd": plane.folder, "env": os.environ | env}
        self._slow_peers, self._has_snapshot = {}, False
        job = plane.call("GET", f"/apis/batch.volcano.sh/v1alpha1/namespaces/{shapes.NAMESPACE}/jobs/running")[1]
        self._podgroup = f"running-{job['metadata']['uid']}"

    def time(self, case, source, formats):
        """The peer's name and figures, and ours in each format."""
        if source == "snapshot" and not self._has_snapshot:
            subprocess.run([VCCTL, "snapshot", "snapshot.json"], check=True, capture_output=True, **self._popen)
            self._has_snapshot = True
        name, peer = self._peer(case.peer) if source == "live" else ("scan", (*PEERS, "scan", f"{source}.json"))
        words = [word.replace("{podgroup}", self._podgroup) for word in case.words]
        line = [VCCTL, *(words if source == "live" else _from_file(words, f"{source}.json"))]
        ours = [line if each == "table" else [*line, "-o", each] for each in formats]
        if peer in self._slow_peers:
            return name, self._slow_peers[peer], measure.in_turns(ours, self._rounds, **self._popen)
        theirs, *figures = measure.in_turns([peer, *ours], self._rounds, **self._popen)
        if isinstance(theirs, measure.Figures) and theirs.seconds > measure.ENOUGH_SECONDS:
            self._slow_peers[peer] = theirs
        return name, theirs, figures

    def _peer(self, text):
        """Without Go vcctl, the yardstick is Python's start."""
        name, *words = shlex.split(text)
        folder, plane = volcano.programs_folder(), self._plane
        if name == "go" and folder and (folder / "vcctl-go").exists():
            return "Go vcctl", (folder / "vcctl-go", *words)
        if name == "kubectl":
            return name, (programs.kubernetes("kubectl"), *words)
        if name == "download":
            return name, (*PEERS, name, plane.server, planes.ADMIN_TOKEN, plane.folder / "ca.crt", *map(_path, words))
        return "start", (sys.executable, "-c", "import typer, yaml, msgspec, urllib3")


def _path(word):
    """Of `Pod` or `ns-0/Pod`."""
    space, _, kind = word.rpartition("/")
    root, _, plural = lab.SURVEY[kind].rpartition("/")
    return f"{root}/namespaces/{space}/{plural}" if space else f"{root}/{plural}"


def _from_file(words, file):
    """A dump has no namespace of its own, so the commands that take -n are given it."""
    start = words[0] == "__complete"
    end = start + 1 + (" ".join(words[start : start + 2]) in tree.COMMANDS and len(words) > start + 1)
    takes_namespace = any("--namespace" in param.opts for param in app.load(" ".join(words[start:end])).params)
    return [*words[:end], "--from", file, *["-n", shapes.NAMESPACE] * takes_namespace, *words[end:]]


def measurements(asked, done):
    """A Row for each that is not `done`, or a Failed."""
    for nodes, shape in itertools.product(asked.nodes, asked.shapes):
        wanted = [
            (case, each)
            for case, each in itertools.product(asked.cases, variations(asked))
            if each.shape == shape and case.takes(each) and (nodes, each, case.command) not in done
        ]
        if not wanted:
            continue
        with lab.running(shape, nodes) as plane, link.slow(plane.port) if asked.slow_link else nullcontext("") as proxy:
            stopwatch = Stopwatch(plane, asked.rounds, proxy)
            for (case, source), together in itertools.groupby(wanted, key=lambda pair: (pair[0], pair[1].source)):
                some = [each for _, each in together]
                peer, theirs, ours = stopwatch.time(case, source, [each.format for each in some])
                for each, figures in zip(some, ours, strict=True):
                    row = Row(nodes, each, case.command, figures, peer, theirs)
                    print(nodes, *each, f"{case.command}: {figures}; {peer}: {theirs}", file=sys.stderr)
                    yield next((side for side in (figures, theirs) if isinstance(side, measure.Failed)), row)


def main():
    asked, failed = options(), False
    with open(asked.record or os.devnull, "a+b", buffering=0) as record:
        record.seek(0)
        rows = msgspec.json.Decoder(Row).decode_lines(record.read())
        for row in measurements(asked, {row[:3] for row in rows}):
            if isinstance(row, Row):
                record.write(msgspec.json.encode(row) + b"\n")
                rows.append(row)
            else:
                failed = True
    order = [case.command for case in cases.CASES]
    print(*report.tables(sorted(rows, key=lambda row: order.index(row.command)), variations(asked)[0]), sep="\n\n")
    return failed


if __name__ == "__main__":
    sys.exit(main())
