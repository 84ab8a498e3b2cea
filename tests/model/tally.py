"""Count what the differential test left in a folder: `python -m tests.model.tally FOLDER`.

With `--again`, the saved clusters are first diagnosed by the present model.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from tests.faults.running import call
from tests.model.test_differential import disagreements


def rescored(path, run):
    cluster = path.with_name(path.name.replace("outcome", "cluster"))
    items = call("diagnose pending -A --no-fixes -o json --from", str(cluster)).json["items"]
    said = {name: item["verdict"] for item in items if (name := item["target"].partition("/")[2]) in run["said"]}
    return run | {"said": said, "wrong": disagreements(said, run["did"])}


def main(folder, *flags):
    runs = defaultdict(list)
    for path in sorted(Path(folder).glob("*.outcome.json")):
        run = json.loads(path.read_text())
        runs[path.name.partition("-")[0]].append(rescored(path, run) if "--again" in flags else run)
    pairs = Counter((run["said"][name], run["did"][name]) for run, *_ in runs.values() for name in run["said"])
    for (said, did), count in sorted(pairs.items()):
        print(f"said {said}, did {did}: {count}")
    wrong = sum(len(run["wrong"]) for run, *_ in runs.values())
    unknown = sum(count for (said, _), count in pairs.items() if said == "unknown")
    print(f"first runs: {pairs.total()} gangs, {wrong} wrong, {unknown} unknown")
    print(f"{len(runs)} clusters, of which {sum(not each[0]['wrong'] for each in runs.values())} agreed at first")
    print("never agreed:", *(seed for seed, each in runs.items() if each[-1]["wrong"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
