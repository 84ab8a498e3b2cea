"""The world that a command is handed: the shared options, the terminal, and a source that connects on first use."""

import re
import shlex
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import typer

from vcctl import sentences
from vcctl.cli import globs
from vcctl.errors import NotFound, UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.sources.cluster.live import Cluster
    from vcctl.sources.source import Source
    from vcctl.views.render.terminal import Terminal


class Env:
    """Imports here are late, so that help and completion load no more than typer."""

    kubeconfig = ""
    context = ""
    server = ""
    as_user = ""
    as_group: tuple[str, ...] = ()
    request_timeout: float | None = None
    output = "table"
    files: tuple[str, ...] = ()
    demo = False
    verbosity = 0
    volcano_version = ""
    patient = True
    """False during completion, which must never prompt, retry or wait long."""
    has_swept = False
    """Whether the command has looked for expired holds."""

    @staticmethod
    def of(ctx: typer.Context) -> "Env":
        return ctx.find_root().ensure_object(Env)

    @property
    def is_live(self) -> bool:
        return not (self.files or self.demo)

    @property
    def paths(self) -> list[list[str]]:
        """For each --from, its path or all that its glob matched."""
        return [each.split(globs.SEPARATOR) for each in self.files]

    @property
    def cluster_options(self) -> str:
        """What chose the cluster on this command line, such as `--context prod`, for suggested commands to repeat."""
        server = re.sub(r"[^/]*@", "", self.server)  # without any password
        chosen = {"--kubeconfig": self.kubeconfig, "--context": self.context, "--server": server}
        return shlex.join(word for pair in chosen.items() if pair[1] for word in pair) if self.is_live else ""

    @cached_property
    def terminal(self) -> "Terminal":
        from vcctl.views import rights
        from vcctl.views.render.terminal import Terminal

        return Terminal(self.output, self.cluster_options, partial(rights.fold, verbose=self.verbosity > 0))

    @cached_property
    def source(self) -> "Source":
        """Where to read from."""
        if self.is_live:
            return self.cluster
        from vcctl.sources.files import loading

        if self.demo and self.files:
            raise UsageError("--demo and --from cannot be combined")
        return loading.demo() if self.demo else loading.load(self.paths)

    @cached_property
    def cluster(self) -> "Cluster":
        """The live cluster, for writing or watching."""
        if not self.is_live:
            raise UsageError(
                f"this needs a live cluster, not {'--demo' if self.demo else '--from'}",
                hint="A file can answer most reading commands, and the others with --dry-run.",
            )
        from vcctl.sources.client import kubeconfig
        from vcctl.sources.client.api import Api
        from vcctl.sources.cluster.live import Cluster

        overrides = kubeconfig.Overrides(
            kubeconfig=self.kubeconfig,
            context=self.context,
            server=self.server,
            as_user=self.as_user,
            as_groups=self.as_group,
        )
        connection = kubeconfig.resolve(overrides)
        return Cluster(Api(connection, timeout=self.request_timeout, patient=self.patient, verbosity=self.verbosity))

    def explain(self, error: NotFound) -> None:
        """A job may be missing because a resubmit of it was killed. Whichever command looked for it says so."""
        if "cluster" in vars(self) and error.noun.split(",")[0] == "job":
            from vcctl.actions.jobs import unfinished

            error.hint = (
                sentences.join("\n", unfinished.hints(self.cluster, error.name.rpartition("/")[2])) or error.hint
            )

    def finish(self) -> None:
        """After any command that has written, lift the expired holds if a node is still reserved for nothing."""
        if "cluster" in vars(self) and self.cluster.api.has_written and not self.has_swept:
            from vcctl.actions.eviction import release

            with suppress(VcctlError):  # the command itself has succeeded
                if release.has_expired_reservation(self.cluster):
                    self.lift_expired()

    def lift_expired(self) -> None:
        from vcctl.actions.eviction import release

        self.has_swept = True
        release.lift_expired(self.cluster, self.terminal)

    def namespace(self, given: str | None) -> str:
        """The one namespace that a command works in."""
        return given or self.source.namespace

    def scope(self, given: str | None, everywhere: bool = False) -> str | None:
        """The namespace to list; None for all of them, which `-n ""` also means."""
        return None if everywhere or given == "" else self.namespace(given)
