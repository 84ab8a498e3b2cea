"""The objects in what kubectl printed, without its warnings and the logs of `cluster-info dump`.

What is left out gives way to empty lines, so that errors name the file's own line numbers.
"""

import re

from vcctl.sources.files import documents
from vcctl.sources.files.documents import BadFile, Document

_ASIDE = rb"(?:Warning: |[IWE][0-9]{4} [0-9:.]{8}|Flag --|No resources found|Cluster info dumped to |\$ kubectl )[^\n]*"
_ABOVE = re.compile(rb"(?:[\r\n]*+" + _ASIDE + rb")++")
_ANYWHERE = re.compile(rb"(?m)^" + _ASIDE)
_LOGS = re.compile(rb"\n==== START (logs for [^\n]{1,1000} ====)")


def parse(data: bytes, file: str) -> list[Document]:
    if above := _ABOVE.match(data):
        data = b"\n" * above[0].count(b"\n") + data[above.end() :]
    data = _without_logs(data, file)
    try:
        return documents.parse(data, file)
    except BadFile:
        data, found = _ANYWHERE.subn(b"", data)  # only now, as it takes longer than decoding
        if not found:
            raise
    return documents.parse(data, file)


def _without_logs(data: bytes, file: str) -> bytes:
    kept, position = list[bytes](), 0
    while start := _LOGS.search(data, position):
        if (end := data.find(last := b"==== END " + start[1], start.end())) < 0:
            raise BadFile(file, "it ends in the middle of a pod's log", hint="Was it cut short?")
        kept += data[position : start.start()], b"\n" * data.count(b"\n", start.start(), end)
        position = end + len(last)
    return b"".join([*kept, data[position:]]) if kept else data
