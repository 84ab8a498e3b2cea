"""What the end of a container's log says of its failure.

A log is text that any user writes. It is shown, and decides nothing but the answer about that user's own job.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from vcctl.objects import clock
from vcctl.objects.kubernetes import exits

Blame = Literal["job", "node", "eviction", "unknown"]
_WIDEST, _READ = 300, 2000
"""Characters of a line that are shown, and that are searched."""
_LAST_SECONDS = 600
"""An error that was logged longer than this before the last line was survived."""
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_PREFIX = re.compile(r"(?:\[[a-z]{1,20}\d{1,6}\]:|\[\d{1,6},\d{1,6}\]<std(?:err|out)>:){1,2} ?")
_RANK = re.compile(r"\[[Rr]ank ?(\d{1,6})\]")
_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w<>]{0,60}\.){0,12}([A-Za-z_]\w{0,60})(?::|$)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_OF_LAUNCHERS = ("ChildFailedError", "CalledProcessError", "ProcessExitedException", "ProcessRaisedException")
_MISTAKES = frozenset(
    {"KeyError", "TypeError", "NameError", "AttributeError", "IndexError", "ZeroDivisionError", "UnboundLocalError"}
    | {"SyntaxError", "IndentationError", "ModuleNotFoundError", "NotImplementedError"}
)
"""Exceptions that a faulty node does not raise."""
_ROOT_CAUSE = "Root Cause (first observed failure)"
_ROOT_FIELD = re.compile(r"\s*(rank|exitcode)\s*: (-?\d{1,6})")


class Rule(Struct, frozen=True):
    code: str
    message: str
    blame: Blame
    pattern: str = ""
    is_certain: bool = False
    """Whether the blame stands even on a bad node."""
    follows: bool = False
    """Whether it is what a process says when another has failed."""


RULES = (
    Rule(
        "gpu-hardware-error",
        "The GPU reported a hardware error.",
        "node",
        r"uncorrectable (ECC|NVLink) error|cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE"
        r"|GPU has fallen off the bus|GPU is lost",
        is_certain=True,
    ),
    Rule(
        "gpu-out-of-memory",
        "It ran out of GPU memory. Use a smaller batch, or a card with more memory.",
        "job",
        r"(CUDA|HIP|NPU)( error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|Cuda failure (2 )?'out of memory'"
        r"|OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory",
    ),
    Rule(
        "out-of-shared-memory",
        "It ran out of shared memory. Mount an emptyDir with medium Memory at /dev/shm.",
        "job",
        r"insufficient shared memory|out of shared memory|unable to write to file </torch_"
        r"|unable to allocate shared memory|Error while creating shared memory segment",
        is_certain=True,
    ),
    Rule(
        "out-of-memory",
        "It could not allocate memory.",
        "job",
        r"DefaultCPUAllocator: (can't allocate|not enough) memory|^(\S{1,80}_Array)?MemoryError\b|std::bad_alloc"
        r"|java\.lang\.OutOfMemoryError",
        is_certain=True,
    ),
    Rule(
        "cuda-error",
        "An assertion failed in a CUDA kernel, often for an index that is out of range.",
        "job",
        r"device-side assert triggered",
        is_certain=True,
    ),
    Rule(
        "cuda-error",
        "CUDA reported an error, which the program or the GPU can cause.",
        "unknown",
        r"CUDA error: |CUDA_ERROR_[A-Z_]{3}|CU(BLAS|DNN)_STATUS_(?!SUCCESS)|ncclUnhandledCudaError"
        r"|No CUDA GPUs are available|CUDA driver initialization failed|Found no NVIDIA driver",
    ),
    Rule(
        "collective-timeout",
        "It timed out waiting for other ranks. That is usually the fault of a rank that hung, or of the network.",
        "unknown",
        r"Watchdog caught collective operation timeout|Timed out waiting \d+ms for (send|recv)|DistStoreError"
        r"|RendezvousTimeoutError|client socket has timed out|NCCL.{0,80}(timed out|[Tt]imeout at)",
        follows=True,
    ),
    Rule(
        "peer-lost",
        "It lost its connection to another rank, which had probably failed.",
        "unknown",
        r"gloo.{0,200}Connection (closed|reset) by|ncclRemoteError|remote process exited|DistNetworkError"
        r"|NCCL communicator was aborted|RendezvousConnectionError|NCCL.{0,120}Connection (closed|reset) by",
        follows=True,
    ),
    Rule("stopped", "It was told to stop.", "unknown", r"SignalException: Process \d+ got signal: 15", follows=True),
)
_PATTERNS = [(rule, re.compile(rule.pattern)) for rule in RULES]


class Reading(Struct):
    rule: Rule
    lines: Sequence[str]
    """The few that matter."""
    time: float | None = None
    rank: int | None = None


class _Line(Struct):
    text: str
    """Without the prefix by which a launcher tells ranks apart."""
    prefix: str
    time: float | None

    @property
    def rank(self) -> int | None:
        return int(found[1]) if (found := _RANK.search(self.prefix + self.text[:200])) else None

    @property
    def shown(self) -> str:
        whole, half = (self.prefix + self.text).rstrip(), _WIDEST // 2
        return whole if len(whole) <= _WIDEST else f"{whole[:half]} ... {whole[-half:]}"


def read(log: str) -> Reading | None:
    """None for an empty log. One in which no rule finds anything gives its last lines."""
    if not (lines := [line for raw in log.split("\n") if (line := _line(raw)).text.strip()]):
        return None
    last = lines[-1].time
    lines = [line for line in lines if not (last and line.time and last - line.time > _LAST_SECONDS)]
    found = list(_errors(lines))
    own, following = [r for r in found if not r.rule.follows], [r for r in found if r.rule.follows]
    if following:  # what a rank raises as it cleans up after losing a peer is no cause
        after = {id(each) for each in found[found.index(following[0]) :] if each.rank == following[0].rank}
        own = [each for each in own if id(each) not in after or each.rule.code != "python-exception"]
    root = _root_cause(lines, following)
    if root and root.rule.code == "killed":
        return root  # that process had no time to say anything, so all that the log says is from others
    if hardware := [each for each in own if each.rule.blame == "node"]:
        return hardware[0]
    if own:
        of_root = [each for each in own if root and each.rank == root.rank]
        return (of_root or own)[-1]  # earlier ones may have been caught
    return root or next(iter(following), None) or Reading(Rule("", "", "unknown"), [line.shown for line in lines[-3:]])


def _line(raw: str) -> _Line:
    stamp = _STAMP.match(raw)
    text = raw[stamp.end() if stamp else 0 :].rstrip("\r").rpartition("\r")[2]  # a progress bar rewrites its line
    text = _COLOUR.sub("", text[:_READ])
    prefix = found[0] if (found := _PREFIX.match(text)) else ""
    return _Line(text[len(prefix) :], prefix, clock.moment(stamp[1]) if stamp else None)


def _errors(lines: Sequence[_Line]) -> Iterator[Reading]:
    """In the log's order. Ranks write at once, so each has a traceback of its own under way."""
    frames: dict[str, list[_Line]] = {}
    for line in lines:
        text, trace = line.text, frames.get(line.prefix)
        if text.endswith(_TRACEBACK):
            frames[line.prefix] = []
        elif trace is not None and text.startswith(" "):
            if text.lstrip().startswith('File "') and ("-packages/" not in text or not trace):
                trace[:] = [line]  # the deepest frame of the user's own code
        elif not text.startswith(_CHAINED):
            raised = _EXCEPTION.match(text) if trace is not None else None
            rule = next((rule for rule, pattern in _PATTERNS if pattern.search(text)), None)
            if raised:
                del frames[line.prefix]
                rule = rule or _exception(raised[1])
            if rule:
                where = trace if raised and trace else []
                yield Reading(rule, [each.shown for each in (*where, line)], line.time, line.rank)


def _exception(name: str) -> Rule | None:
    if name in _OF_LAUNCHERS:
        return None
    return Rule("python-exception", f"Python raised {name}.", "job", is_certain=name in _MISTAKES)


def _root_cause(lines: Sequence[_Line], following: Sequence[Reading]) -> Reading | None:
    """The process that torchrun saw fail first, unless that one had lost a peer or was stopped."""
    start = next((at for at in reversed(range(len(lines))) if lines[at].text.startswith(_ROOT_CAUSE)), len(lines))
    fields = {found[1]: (int(found[2]), line) for line in lines[start:][:8] if (found := _ROOT_FIELD.match(line.text))}
    if len(fields) < 2:
        return None
    (rank, named), (code, ended) = fields["rank"], fields["exitcode"]
    if code == -exits.TERM or (code in (1, -exits.ABORT) and following):
        return None
    if code == -exits.KILL:
        rule = Rule(
            "killed", "SIGKILL ended the process. Most often the kernel did that, for lack of memory.", "unknown"
        )
    elif code < 0:
        rule = Rule("crashed", f"The process crashed with {exits.signal_name(-code)}.", "unknown")
    else:
        rule = Rule("exit-code", f"The process exited with code {code}.", "unknown")
    return Reading(rule, [lines[start].shown, named.shown, ended.shown], ended.time, rank)
