import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

if TYPE_CHECKING:
    from vcctl.actions.jobs.spec import Flags
    from vcctl.actions.manifests import Entry
    from vcctl.actions.writes import Write

Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What each pod runs.")]
Minimum = Annotated[
    int | None, typer.Option("-m", "--min", metavar="N", help="Pods that must start together. Default: all.")
]
Replicas = Annotated[int | None, typer.Option("-r", "--replicas", metavar="N", help="How many pods. Default: 1.")]
Requests = Annotated[
    str | None, typer.Option("-R", "--requests", metavar="LIST", help="For each pod. Default: cpu=1,memory=100Mi.")
]
Limits = Annotated[
    str | None,
    typer.Option(
        "-L", "--limits", metavar="LIST", help="Default: the same, raised to the requests; with --gpus, only the GPUs."
    ),
]
Queue = Annotated[
    str | None, typer.Option("-q", "--queue", metavar="NAME", help="The queue to join.", autocompletion=names.queues)
]
Gpus = Annotated[int | None, typer.Option("--gpus", metavar="N", help="GPUs for each pod.")]
GpuResource = Annotated[
    str | None, typer.Option("--gpu-resource", metavar="NAME", help="What --gpus asks for. Default: nvidia.com/gpu.")
]
PriorityClass = Annotated[
    str | None,
    typer.Option("--priority-class", metavar="NAME", help="The job's priority.", autocompletion=names.priority_classes),
]
Variables = Annotated[
    list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="An environment variable. Repeatable.")
]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="For the job and its pods.")]
NodeSelector = Annotated[
    list[str] | None, typer.Option("--node-selector", metavar="KEY=VALUE", help="Only nodes with this label.")
]
Volumes = Annotated[
    list[str] | None,
    typer.Option("--volume", metavar="CLAIM:PATH[:ro]", help="Mount a claim, configmap/NAME or secret/NAME."),
]
Shm = Annotated[str | None, typer.Option("--shm", metavar="SIZE", help="Shared memory at /dev/shm, such as 8Gi.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return when it has completed, and exit as job wait does.")]
NoCheck = Annotated[bool, typer.Option("--no-check", help="Do not check afterwards whether the job can ever start.")]


def run(
    ctx: typer.Context,
    job: upstream.NewName = None,
    command: Command = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    files: Annotated[
        list[str] | None,
        typer.Option("-f", "--filename", metavar="FILE", help="Jobs of any kind: a file, a folder, or - for stdin."),
    ] = None,
    image: Annotated[str | None, typer.Option("-i", "--image", metavar="IMAGE", help="Default: busybox.")] = None,
    replicas: Replicas = None,
    minimum: Minimum = None,
    gpus: Gpus = None,
    gpu_resource: GpuResource = None,
    requests: Requests = None,
    limits: Limits = None,
    queue: Queue = None,
    priority_class: PriorityClass = None,
    scheduler: Annotated[
        str | None, typer.Option("-S", "--scheduler", metavar="NAME", help="Default: volcano.")
    ] = None,
    variables: Variables = None,
    labels: Labels = None,
    node_selector: NodeSelector = None,
    volumes: Volumes = None,
    shm: Shm = None,
    wait: Wait = False,
    no_check: NoCheck = False,
    dry_run: options.DryRun = False,
) -> None:
    """Submit a job, from flags or a file.

    Afterwards it warns if the job can never start. With --dry-run -o yaml it prints the manifest and needs no cluster.

    \b
    Examples:
      vcctl job run train -q research -r 2 --gpus 4 -i my/image -- python train.py
      vcctl job run tune --gpus 1 --volume data:/data --shm 8Gi --env EPOCHS=3 --wait
      vcctl job run -f jobs.yaml
      vcctl job run train --gpus 1 --dry-run -o yaml
    """
    from vcctl.actions.jobs.spec import Flags

    flags = Flags(
        name=next(iter(upstream.all_names("job", [job], name)), None),
        image=image,
        minimum=minimum,
        replicas=replicas,
        requests=requests,
        limits=limits,
        scheduler=scheduler,
        queue=queue,
        priority_class=priority_class,
        gpus=gpus,
        gpu_resource=gpu_resource,
        env=variables,
        labels=labels,
        node_selector=node_selector,
        volumes=volumes,
        shm=shm,
        command=command,
    )
    submit(Env.of(ctx), flags, files or [], namespace, dry_run=dry_run, check=not no_check, wait=wait)


def submit(
    env: Env, flags: "Flags", files: list[str], namespace: str | None, *, dry_run: bool, check: bool, wait: bool
) -> None:
    from vcctl.actions import writes
    from vcctl.actions.jobs import submitting

    entries = _entries(flags, files, namespace)
    if wait and (endless := next((entry for entry in entries if entry.never_ends), None)):
        raise UsageError(f"--wait would never return, as {endless.label} does not complete")
    for entry in entries:
        entry.manifest = upstream.placed(env, entry.manifest, namespace, dry_run=dry_run)
    planned = [writes.creation(entry.kind, entry.manifest) for entry in entries]
    if upstream.only_prints(env, dry_run):
        upstream.report(env, planned)
        return
    if dry_run:
        done = _rehearse(env, entries, planned)
    else:
        act = partial(submitting.create, env.cluster, tell=env.terminal.note)
        done = upstream.report(env, submitting.each(planned, act), _success)
    sys.stdout.flush()
    for entry, write in zip(entries, done, strict=True):
        entry.manifest = write.manifest or entry.manifest
    if check:
        from vcctl.cli import forecast

        forecast.warn_if_stuck(env, entries, is_sent=not dry_run)
    if wait and not dry_run:
        from vcctl.cli.commands.job import wait as waiting

        for entry in entries:
            if entry.is_job:
                waiting.until(env, entry.kind, entry.name, entry.namespace)
                env.terminal.note(f"{entry.label} has completed")


def _entries(flags: "Flags", files: list[str], namespace: str | None) -> "list[Entry]":
    from vcctl.actions import manifests
    from vcctl.actions.jobs import spec as jobspec
    from vcctl.actions.jobs import submitting
    from vcctl.objects.volcano.jobs import JOB

    if not files:
        return [manifests.Entry(JOB, jobspec.build(flags), "the command line")]
    jobspec.check_beside_file(flags)
    entries = submitting.ordered(manifests.gather(files, namespace), manifests.origin(files))
    for entry in entries:
        if entry.is_job:
            entry.manifest = jobspec.completed(entry, flags)
    return entries


def _rehearse(env: Env, entries: "list[Entry]", planned: "list[Write]") -> "list[Write]":
    from vcctl.actions.jobs import submitting
    from vcctl.actions.preflight import Preflight

    preflight = Preflight(env.source, entries)
    try:
        return upstream.report(env, submitting.each(planned, preflight.rehearse))
    finally:
        for note in preflight.notes:
            env.terminal.warn(note)


def _success(write: "Write") -> str:
    """For a Volcano Job, Go vcctl's line."""
    from vcctl.objects import ownership, workloads

    label = ownership.label(write.kind, write.name)
    return f"run job {label.removeprefix('job/')} successfully" if workloads.of(write.kind) else f"{label} created"
