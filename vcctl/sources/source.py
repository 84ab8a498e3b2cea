"""What a live cluster and a file have in common, so that no command is written twice."""

from typing import TYPE_CHECKING, Any, Protocol, cast

from vcctl.objects.snapshot import Snapshot, Want

if TYPE_CHECKING:
    from vcctl.sources.cluster.live import Cluster


class Source(Protocol):
    @property
    def origin(self) -> str:
        """For messages: `context 'prod'` or `file 'dump.json'`."""

    @property
    def namespace(self) -> str:
        """The namespace to use when the user names none."""

    def read(self, *wants: Want) -> Snapshot:
        """Typed objects. What cannot be read becomes a gap, unless it is required."""

    def manifests(self, want: Want) -> list[dict[str, Any]]:
        """Objects with every field that the source has, for showing or resubmitting. Failure is an error."""


def live(source: Source) -> "Cluster | None":
    """The source if it is an API server. `isinstance` would make a reader of files import the HTTP stack."""
    return cast("Cluster", source) if hasattr(source, "api") else None
