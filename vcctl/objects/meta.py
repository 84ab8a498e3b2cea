"""What all objects share: metadata, and the kind that says where the API server keeps them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct, field

from vcctl.objects import clock
from vcctl.objects.sharing import Pool, word


class Part(Struct, rename="camel", omit_defaults=True, gc=False):
    """A piece of an object, spelt as the API spells it. Fields that are not declared are never decoded."""


class OwnerReference(Part):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []
    finalizers: list[str] = []

    def share(self) -> None:
        self.namespace = word(self.namespace)
        self.creation_timestamp = self.creation_timestamp and word(self.creation_timestamp)
        for owner in self.owner_references:
            owner.api_version, owner.kind = word(owner.api_version), word(owner.kind)
        self.labels, self.annotations = _MARKS.one(self.labels), _MARKS.one(self.annotations)
        self.owner_references, self.finalizers = _OWNERS.one(self.owner_references), _FINALIZERS.one(self.finalizers)


_MARKS, _OWNERS, _FINALIZERS = Pool[dict[str, str]](), Pool[list[OwnerReference]](), Pool[list[str]]()


class Condition(Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Object(Struct, rename="camel", omit_defaults=True, dict=True):
    """An API object. Never changed once decoded: a what-if is a copy made with `msgspec.structs.replace`."""

    metadata: Meta = field(default_factory=Meta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> tuple[str, str]:
        """Namespace and name."""
        return self.metadata.namespace, self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created(self) -> float | None:
        return clock.moment(self.metadata.creation_timestamp)

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    def mark(self, key: str) -> str | None:
        """The annotation of that name, else the label."""
        return self.metadata.annotations.get(key, self.metadata.labels.get(key))

    def check(self) -> object:
        """Parse what is parsed lazily, so that a bad quantity raises ValueError while decoding and never later."""
        return None

    def share(self) -> None:
        """While it is decoded, swap its parts for equal ones of other objects. For kinds that come by the thousand."""


class Evolving(Object, kw_only=True):
    """An object to whose spec a later release may add fields that matter."""

    UNREAD: ClassVar[Mapping[str, object]] = {}
    """Fields that are known not to matter: with this value, or with any if it is None."""

    unknown_fields: tuple[str, ...] = ()
    """Those that its spec sets and that are not declared. Decoding fills this in, and snapshots keep it."""


T = TypeVar("T", bound=Object, covariant=True)


class Kind(Generic[T]):
    """A kind of object. Two are equal when their group and name are, whatever the version."""

    def __init__(
        self,
        api_version: str,
        name: str,
        struct: type[T],
        *,
        plural: str = "",
        namespaced: bool = True,
        older: tuple[str, ...] = (),
        guessed: bool = False,
    ) -> None:
        self.api_version, self.name, self.struct, self.namespaced = api_version, name, struct, namespaced
        self.group = api_version.rpartition("/")[0]
        self.plural = plural or name.lower() + ("es" if name.endswith("s") else "s")
        self.older = older
        """API versions to try, in order, on a server that lacks `api_version`."""
        self.guessed = guessed
        """Whether only its name is known, so that the server may have another plural or scope for it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and (self.group, self.name) == (other.group, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def bare(self) -> "Kind[Object]":
        """The same kind, of whose objects only the metadata is decoded."""
        return Kind(self.api_version, self.name, Object, plural=self.plural, namespaced=self.namespaced)

    def root(self, api_version: str = "") -> str:
        """The URL path of its group and version."""
        return f"/{'apis' if self.group else 'api'}/{quote(api_version or self.api_version)}"

    def path(self, namespace: str | None = None, name: str = "", *, api_version: str = "") -> str:
        """The URL path of the collection, or of one object. No namespace means all of them."""
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        collection = f"{self.root(api_version)}{scope}/{_segment(self.plural)}"
        return f"{collection}/{_segment(name)}" if name else collection

    def reference(self, subject: Object) -> dict[str, str]:
        """The fields by which an Event, a Command or a change names an object."""
        scope = {"namespace": subject.namespace} if self.namespaced else {}
        return {"apiVersion": self.api_version, "kind": self.name, **scope, "name": subject.name}


AnyKind = Kind[Any]


def _segment(text: str) -> str:
    """Text as one step of a URL path, which `..` must not climb out of."""
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%252E")
