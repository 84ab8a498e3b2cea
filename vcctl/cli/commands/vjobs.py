import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.job import list as job_list
from vcctl.cli.commands.job import view


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.ShortName = None,
    namespace: upstream.ShortNamespace = None,
    everywhere: options.AllNamespaces = False,
    queue: options.InQueue = "",
    phases: job_list.Phases = None,
    labels: options.Labels = "",
    scheduler: upstream.Scheduler = "",
    part: upstream.NamePart = "",
    kinds: job_list.Kinds = None,
    sort_by: options.SortBy = "",
    no_headers: options.NoHeaders = False,
    watch: options.Watch = False,
) -> None:
    """List jobs, or show one.

    Like vcctl job list or, with a name, vcctl job view, except that -n is the name and -N the namespace.
    It lists other kinds than Volcano Jobs only with --kind.

    \b
    Examples:
      vjobs -A
      vjobs -n train -N ml
    """
    # With --all-namespaces a stray word, such as `true`, is no name.
    if name or (job and not everywhere):
        view.run(ctx, job, name, namespace)
    else:
        job_list.run(
            ctx,
            namespace,
            everywhere,
            queue,
            phases,
            labels,
            scheduler,
            part,
            kinds or ["job"],
            False,
            sort_by,
            no_headers,
            watch,
        )
