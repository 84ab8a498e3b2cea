"""Jobs whose pods have ended. Times are seconds after a start an hour ago."""

import json

from tests.faults.running import call
from tests.support import build


def at(seconds):
    return build.ago(1 - seconds / 3600)


def ended(pod, code=1, seconds=60, *, reason=None, start=0, restarts=0, **status):
    """With `restarts`, it waits in CrashLoopBackOff."""
    end = {"exitCode": code, "startedAt": at(start), "finishedAt": at(seconds)}
    end["reason"] = reason or ("Error" if code else "Completed")
    states = {"state": {"terminated": end}}
    if restarts:
        states = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}}
        pod["spec"]["restartPolicy"] = "OnFailure"
    container = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": restarts} | states
    phase = "Running" if restarts else "Failed" if code else "Succeeded"
    pod["status"] = {"phase": phase, "startTime": at(start), "containerStatuses": [container]} | status
    return pod


def failed_job(name, *ends, phase="Failed", create=lambda made: made, **job):
    """One pod for each of `ends`, which are keywords for `ended`, on gpu-0, gpu-1 and so on."""
    made = create(build.job(name, len(ends), phase=phase, hours=2, **job))
    _, *pods = build.job_members(made, on=[f"gpu-{n}" for n in range(len(ends))], hours=2)
    return [made, *(ended(pod, **end) for pod, end in zip(pods, ends, strict=True))]


def run(name, image, node, code, seconds=60, *, namespace="default", **end):
    """A job of one pod."""
    pod = build.pod(name, group=name, node=node, container={"image": image}, namespace=namespace, hours=2)
    return ended(pod, code, seconds, **end)


def breaking(bad, *sound):
    """Four programs fail on one node and succeed on the others."""
    return [
        run(f"{image}-on-{node}", image, node, int(node == bad), namespace=f"team-{image}")
        for image in "abcd"
        for node in (bad, *sound)
    ]


def faulty(node, condition="GpuMemWatch", reason="GpuMemWatchIsNotHealthy", seconds=0, status="True"):
    said = {"type": condition, "status": status, "reason": reason, "lastTransitionTime": at(seconds)}
    node["status"]["conditions"].append(said)
    return node


def heading():
    """So that a file's time is the present."""
    head = {"apiVersion": "vcctl.volcano.sh/v1", "kind": "Snapshot", "formatVersion": 1, "kinds": []}
    return head | {"namespace": "default", "captured": build.ago()}


def answer(line, file, *more, code=0):
    result = call(line, "--from", str(file), "-o", "json", *more)
    assert result.code == code, result.stderr
    return json.loads(result.stdout)
