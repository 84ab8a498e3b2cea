import os
import shlex
from typing import Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.job import run as job_run
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def run(
    ctx: typer.Context,
    job: upstream.NewName = None,
    words: job_run.Command = None,
    name: upstream.ShortName = None,
    namespace: upstream.ShortNamespace = None,
    command: Annotated[
        str, typer.Option("-c", "--command", metavar="TEXT", help="What each pod runs, split as a shell would.")
    ] = "",
    image: Annotated[
        str, typer.Option("-i", "--image", metavar="IMAGE", help="Default: $VOLCANO_DEFAULT_IMAGE, then busybox.")
    ] = "",
    replicas: job_run.Replicas = None,
    minimum: job_run.Minimum = None,
    gpus: job_run.Gpus = None,
    gpu_resource: job_run.GpuResource = None,
    requests: job_run.Requests = None,
    limits: job_run.Limits = None,
    queue: job_run.Queue = None,
    priority_class: job_run.PriorityClass = None,
    scheduler: Annotated[
        str, typer.Option("-S", "--scheduler", metavar="NAME", help="Default: $VOLCANO_SCHEDULER_NAME, then volcano.")
    ] = "",
    variables: job_run.Variables = None,
    labels: job_run.Labels = None,
    node_selector: job_run.NodeSelector = None,
    volumes: job_run.Volumes = None,
    shm: job_run.Shm = None,
    wait: job_run.Wait = False,
    no_check: job_run.NoCheck = False,
    dry_run: options.DryRun = False,
) -> None:
    """Submit a job.

    Like vcctl job run, except that -n is the name and -N the namespace.

    \b
    Examples:
      vsub -n train -N ml --gpus 4 -i my/image -c 'python train.py'
    """
    from vcctl.actions.jobs.spec import Flags

    if command and words:
        raise UsageError("the command is given twice, with --command and after --")
    try:
        words = words or shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot split --command: {str(error).lower()}") from error
    flags = Flags(
        name=upstream.one_name("job", job, name),
        image=image or os.environ.get("VOLCANO_DEFAULT_IMAGE"),
        minimum=minimum,
        replicas=replicas,
        requests=requests,
        limits=limits,
        scheduler=scheduler or os.environ.get("VOLCANO_SCHEDULER_NAME") or None,
        queue=queue,
        priority_class=priority_class,
        gpus=gpus,
        gpu_resource=gpu_resource,
        env=variables,
        labels=labels,
        node_selector=node_selector,
        volumes=volumes,
        shm=shm,
        command=words,
    )
    job_run.submit(Env.of(ctx), flags, [], namespace, dry_run=dry_run, check=not no_check, wait=wait)
