"""Which cluster, as whom: the same choice as kubectl makes, by the rules of client-go's `clientcmd`."""

import json
import os
import re
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from vcctl.errors import NotFound, UsageError, VcctlError
from vcctl.objects import yamlstream
from vcctl.sources.files import documents

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
MOST_BYTES = 32 << 20
MOST_DEPTH = 64

T = TypeVar("T")
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[\w:.%]*", re.ASCII)


class Overrides(msgspec.Struct, kw_only=True):
    """What the command line says; an empty field leaves the choice to the kubeconfig."""

    kubeconfig: str = ""
    context: str = ""
    server: str = ""
    as_user: str = ""
    as_groups: tuple[str, ...] = ()


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Endpoint(msgspec.Struct, rename="kebab"):
    """A kubeconfig's `cluster`."""

    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Plugin(msgspec.Struct, rename="camel"):
    """A kubeconfig's `exec`: a program that prints credentials."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str] = {}


class Login(msgspec.Struct, rename="kebab"):
    """A kubeconfig's `user`."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: Plugin | None = msgspec.field(default=None, name="exec")
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    def __repr__(self) -> str:
        return "Login(...)"  # the fields are secrets


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Connection(msgspec.Struct, kw_only=True):
    """One cluster and one identity. Nothing has been contacted or run to make it."""

    context: str
    server: str
    namespace: str = "default"
    user: str = ""
    endpoint: Endpoint = msgspec.field(default_factory=Endpoint)
    login: Login = msgspec.field(default_factory=Login)
    login_file: str = ""  # the kubeconfig that defines `user`
    kubeconfig: str = ""  # the file that the command line named, if any

    def __str__(self) -> str:
        return f"context {self.context!r} ({self.server})"


def resolve(overrides: Overrides) -> Connection:
    """The connection that kubectl would use with the same flags and environment."""
    config = _Merged(overrides.kubeconfig)
    name = overrides.context or config.current
    if name:
        connection = config.connection(name, overrides.server)
    elif overrides.server:
        connection = Connection(context="--server", server=_server_url(overrides.server))
    else:
        connection = _in_cluster() or config.explain_no_context()
    connection.kubeconfig = overrides.kubeconfig
    login = connection.login
    login.as_user = overrides.as_user or login.as_user
    login.as_groups = list(overrides.as_groups) or login.as_groups
    if (login.as_groups or login.as_uid or login.as_user_extra) and not login.as_user:
        raise UsageError("a group can be impersonated only together with a user", hint="Add --as USER.")
    return connection


def context_names(kubeconfig: str = "") -> list[str]:
    return sorted(_Merged(kubeconfig).entries["context"])


def read_document(path: str) -> dict[str, Any]:
    """One kubeconfig file as plain data. Errors give a position but never quote the file, which holds secrets."""
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise yamlstream.Unreadable(f"it is larger than the limit of {MOST_BYTES >> 20} MiB", None)
        first = next(yamlstream.documents(data, MOST_DEPTH, strict=False), None)  # kubectl reads no further
    except OSError as error:
        raise VcctlError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except yamlstream.Unreadable as error:
        raise VcctlError(f"cannot read kubeconfig {path}: {error}", hint=error.hint or documents.slip(data)) from None
    document = json.loads(bytes(first[0]), object_hook=_without_nulls) if first else {}
    if not isinstance(document, dict) or document.get("kind", "Config") not in ("Config", ""):
        hint = documents.slip(data) or "A kubeconfig has 'kind: Config'. To read saved objects, use --from FILE."
        raise VcctlError(f"{path} is not a kubeconfig", hint=hint)
    return document


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """To Go a null is an absent field."""
    return {key: value for key, value in fields.items() if value is not None}


class _Merged:
    """The files in force. The first current-context and the first entry of each name win, whole."""

    def __init__(self, explicit: str) -> None:
        listed = os.environ.get("KUBECONFIG") or os.path.join("~", ".kube", "config")
        named = [explicit] if explicit else filter(None, listed.split(os.pathsep))
        self.candidates = list(dict.fromkeys(map(os.path.expanduser, named)))
        self.paths = [path for path in self.candidates if explicit or os.path.exists(path)]
        self.current = ""
        self.entries: dict[str, dict[str, tuple[object, str]]] = {"context": {}, "cluster": {}, "user": {}}
        for path in self.paths:
            self._add(read_document(path), path)

    def _add(self, document: dict[str, Any], path: str) -> None:
        self.current = self.current or _typed(document.get("current-context", ""), str, "current-context", path)
        for noun, merged in self.entries.items():
            seen = set()
            for entry in _typed(document.get(noun + "s", []), list[dict[str, Any]], f"list of {noun}s", path):
                name = _typed(entry.get("name", ""), str, f"{noun} name", path)
                if name in seen:
                    raise VcctlError(f"kubeconfig {path} has two {noun}s named {name!r}", hint="Remove one.")
                seen.add(name)
                merged.setdefault(name, (entry.get(noun, {}), path))

    def _entry(self, noun: str, name: str, kind: type[T]) -> tuple[T, str]:
        if name not in self.entries[noun]:
            where = f"kubeconfig {os.pathsep.join(self.paths or self.candidates)}"
            raise NotFound(noun, name, where=where, known=self.entries[noun])
        entry, path = self.entries[noun][name]
        return _typed(entry, kind, f"{noun} {name!r}", path), os.path.abspath(path)

    def connection(self, name: str, server: str) -> Connection:
        context, _ = self._entry("context", name, _Context)
        endpoint, login, login_file = Endpoint(), Login(), ""
        if not server or context.cluster in self.entries["cluster"]:
            endpoint, path = self._entry("cluster", context.cluster, Endpoint)
            endpoint.certificate_authority = _beside(path, endpoint.certificate_authority)
        if server:
            endpoint.tls_server_name = ""  # it belongs to the server that was replaced
        elif not endpoint.server:
            raise VcctlError(f"cluster {context.cluster!r} of context {name!r} has no server")
        if endpoint.tls_server_name and not _HOST.fullmatch(endpoint.tls_server_name):
            raise VcctlError(f"tls-server-name {endpoint.tls_server_name!r} of context {name!r} is not a host name")
        # A user that is not defined means no credentials, which `kubectl proxy` set-ups rely on.
        if context.user in self.entries["user"]:
            login, login_file = self._entry("user", context.user, Login)
            login.token_file = _beside(login_file, login.token_file)
            login.client_certificate = _beside(login_file, login.client_certificate)
            login.client_key = _beside(login_file, login.client_key)
            if login.plugin and os.path.dirname(login.plugin.command):
                login.plugin.command = _beside(login_file, login.plugin.command)
        return Connection(
            context=name,
            server=_server_url(server or endpoint.server),
            namespace=context.namespace or "default",
            user=context.user,
            endpoint=endpoint,
            login=login,
            login_file=login_file,
        )

    def explain_no_context(self) -> Connection:
        if names := sorted(self.entries["context"]):
            raise VcctlError(
                f"kubeconfig {os.pathsep.join(self.paths)} has no current context",
                hint=f"Choose one with --context: {', '.join(names[:8])}{', ...' if names[8:] else ''}",
            )
        raise VcctlError(
            f"no cluster is configured: found no context in {', '.join(self.candidates) or 'KUBECONFIG'}",
            hint="Set KUBECONFIG or pass --kubeconfig FILE. To try vcctl without a cluster, add --demo.",
        )


def _typed(value: object, kind: type[T], what: str, path: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise VcctlError(f"kubeconfig {path} has a malformed {what}: {error}") from None


def _beside(kubeconfig: str, path: str) -> str:
    return path and os.path.normpath(os.path.join(os.path.dirname(kubeconfig), path))


def _server_url(server: str) -> str:
    """Without user information, which would leak into messages. As in kubectl, no scheme means plain HTTP."""
    try:
        url = urlsplit(server.strip() if "://" in server else f"http://{server.strip()}")
        if url.scheme in ("http", "https") and _HOST.fullmatch(url.hostname or "") and url.port != 0:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    except ValueError:
        pass
    raise VcctlError(f"{server.rpartition('@')[2]!r} is not a server address", hint="Write it as https://HOST:PORT.")


def _in_cluster() -> Connection | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and os.path.isfile(f"{SERVICE_ACCOUNT}/token")):
        return None
    namespace = os.environ.get("POD_NAMESPACE")
    if not namespace and os.path.isfile(f"{SERVICE_ACCOUNT}/namespace"):
        with open(f"{SERVICE_ACCOUNT}/namespace", encoding="utf-8") as file:
            namespace = file.read().strip()
    return Connection(
        context="in-cluster",
        server=_server_url(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"),
        namespace=namespace or "default",
        user="service account",
        endpoint=Endpoint(certificate_authority=f"{SERVICE_ACCOUNT}/ca.crt"),
        login=Login(token_file=f"{SERVICE_ACCOUNT}/token"),
    )
