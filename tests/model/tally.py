"""Count what the differential test left in a folder: `python -m tests.model.tally FOLDER`."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path


def main(folder):
    runs = defaultdict(list)
    for path in sorted(Path(folder).glob("*.outcome.json")):
        runs[path.name.partition("-")[0]].append(json.loads(path.read_text()))
    pairs = Counter((run["said"][name], run["did"][name]) for run, *_ in runs.values() for name in run["said"])
    for (said, did), count in sorted(pairs.items()):
        print(f"said {said}, did {did}: {count}")
    wrong = sum(len(run["wrong"]) for run, *_ in runs.values())
    unknown = sum(count for (said, _), count in pairs.items() if said == "unknown")
    print(f"first runs: {pairs.total()} gangs, {wrong} wrong, {unknown} unknown")
    print(f"{len(runs)} clusters, of which {sum(not each[0]['wrong'] for each in runs.values())} agreed at first")
    print("never agreed:", *(seed for seed, each in runs.items() if each[-1]["wrong"]))


if __name__ == "__main__":
    main(sys.argv[1])
