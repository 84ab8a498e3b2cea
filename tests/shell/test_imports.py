"""Commands that run no model do not pay for loading it."""

import subprocess
import sys

from tests.support import build

LINES = ("queue list", "pod list", "job list", "gpu nodes", "gpu pods", "diagnose failed", "evict job train --dry-run")
SCRIPT = """
import sys
from vcctl.cli import main
for line in sys.argv[2:]:
    assert main.run([*line.split(), "--from", sys.argv[1]]) == 0, line
    assert "numpy" not in sys.modules, f"{line} loads numpy"
"""


def test_small_commands_do_not_load_numpy(saved):
    job, failed = build.job("train", 2, phase="Running"), build.job("broken", phase="Failed")
    members = build.job_members(job, on=["gpu-0", "gpu-0"])
    file = saved(
        [build.volcano(), build.node("gpu-0"), build.disruption_budget("other", {"a": "b"}), job, failed, members]
    )
    done = subprocess.run([sys.executable, "-c", SCRIPT, file, *LINES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
