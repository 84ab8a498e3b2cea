import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.jobs.spec import Flags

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
NoCheck = Annotated[bool, typer.Option("--no-check", help="Do not check afterwards whether the job can ever start.")]


def run(
    ctx: typer.Context,
    job: upstream.NewName = None,
    command: Command = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    files: Annotated[
        list[str] | None, typer.Option("-f", "--filename", metavar="FILE", help="Jobs in YAML or JSON; - is stdin.")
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
    no_check: NoCheck = False,
    dry_run: options.DryRun = False,
) -> None:
    """Submit a job, from flags or a file.

    Afterwards it warns if the job can never start. With --dry-run -o yaml it prints the manifest and needs no cluster.

    \b
    Examples:
      vcctl job run train -q research -r 2 --gpus 4 -i my/image -- python train.py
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
        command=command,
    )
    submit(Env.of(ctx), flags, files or [], namespace, dry_run=dry_run, check=not no_check)


def submit(env: Env, flags: "Flags", files: list[str], namespace: str | None, *, dry_run: bool, check: bool) -> None:
    from vcctl.actions import manifests, writes
    from vcctl.actions.jobs import removal
    from vcctl.actions.jobs import spec as jobspec
    from vcctl.objects.volcano.jobs import JOB

    if files:
        jobspec.check_beside_file(flags)
        jobs = [jobspec.completed(job, flags, where) for where, job in manifests.load(files, JOB, namespace)]
    else:
        jobs = [jobspec.build(flags)]
    planned = [writes.creation(JOB, upstream.placed(env, job, namespace, dry_run=dry_run)) for job in jobs]
    act = partial(removal.create, tell=env.terminal.note)
    done = upstream.apply(env, planned, lambda write: f"run job {write.name} successfully", dry_run=dry_run, act=act)
    if check and not upstream.only_prints(env, dry_run):
        from vcctl.cli import forecast

        sys.stdout.flush()
        forecast.warn_if_stuck(env, done)
