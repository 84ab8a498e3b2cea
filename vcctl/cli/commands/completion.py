import os
import sys
from typing import Annotated, Literal

import typer

from vcctl.cli import completion, tree

Shell = Literal["bash", "zsh", "fish", "powershell"]


def script(shell: Shell) -> str:
    with open(os.path.join(completion.__path__[0], "scripts", shell), encoding="utf-8") as file:
        return file.read().replace("@PROGRAMS@", " ".join(["vcctl", *tree.PROGRAMS]))


def run(shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh, fish or powershell.")]) -> None:
    """Print the completion script for a shell.

    It completes commands, options, and the names of queues, jobs, podgroups, pods, nodes, namespaces and contexts,
    for vcctl and the short programs. Put the line for your shell in its start-up file; in zsh, after compinit.

    \b
    Examples:
      eval "$(vcctl completion bash)"
      source <(vcctl completion zsh)
      vcctl completion fish | source
      vcctl completion powershell | Out-String | Invoke-Expression
    """
    sys.stdout.write(script(shell))
