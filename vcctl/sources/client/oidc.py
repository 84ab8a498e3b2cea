"""The `oidc` auth provider: use the kubeconfig's ID token, and renew it over verified TLS when it has expired."""

import base64
import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3

from vcctl.objects import yamlstream
from vcctl.sources.client import transport
from vcctl.sources.client.kubeconfig import Connection, read_document
from vcctl.sources.client.login import Credential, LoginError, bearer, material

MARGIN_SECONDS = 10


class _Claims(msgspec.Struct):
    exp: float


def credential(connection: Connection, *, patient: bool) -> Credential:
    provider = connection.login.auth_provider
    assert provider is not None
    if provider.name != "oidc":
        raise LoginError(
            f"context {connection.context!r} uses the {provider.name!r} auth provider, which Kubernetes has removed",
            hint="Fetch a new kubeconfig that uses a credential plugin.",
        )
    config = provider.config
    # Completion may be killed at any moment, and a refresh token that is spent but not saved ends the login.
    if patient and _expiry(config) <= time.time():
        _renew(connection, config)
    if not config.get("id-token"):
        raise LoginError(f"context {connection.context!r} has no OIDC token", hint="Log in again.")
    return Credential(bearer(config["id-token"]), expires=_expiry(config))


def _expiry(config: dict[str, str]) -> float:
    try:
        claims = base64.urlsafe_b64decode(config["id-token"].split(".")[1] + "==")
        return msgspec.json.decode(claims, type=_Claims).exp - MARGIN_SECONDS
    except (LookupError, ValueError, msgspec.DecodeError):
        return 0


def _renew(connection: Connection, config: dict[str, str]) -> None:
    """Many issuers accept a refresh token only once, so it is spent only when its successor can be saved."""
    problem = f"cannot renew the OIDC login of context {connection.context!r}"
    path = os.path.realpath(connection.login_file)
    try:
        with _locked(connection.login_file):
            document = read_document(path)
            user = next(entry for entry in document["users"] if entry["name"] == connection.user)
            stored = user["user"]["auth-provider"]["config"]
            if _expiry(stored) <= time.time():  # else another program has just renewed it
                with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
                    stored.update(_exchange(stored))
                    with open(draft := os.path.join(folder, "config"), "w", encoding="utf-8") as file:
                        file.write(yamlstream.written(document))
                    os.chmod(draft, os.stat(path).st_mode)
                    os.replace(draft, path)
            config.update(stored)
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise LoginError(f"{problem}: {transport.describe(error)}") from None
    except (KeyError, StopIteration) as error:
        raise LoginError(f"{problem}: {str(error) or 'the user'} is missing", hint="Log in again.") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise LoginError(f"{problem}: {error}", hint="Log in again.") from None


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """Hold the lock file that kubectl takes before it rewrites a kubeconfig."""
    lock, deadline = path + ".lock", time.monotonic() + 5
    while True:
        try:
            os.close(os.open(lock, os.O_CREAT | os.O_EXCL, 0o600))
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise LoginError(f"another program is changing {path}", hint=f"If none is, remove {lock}.") from None
            time.sleep(0.1)
    try:
        yield
    finally:
        os.unlink(lock)


def _exchange(config: dict[str, str]) -> dict[str, str]:
    field = "idp-certificate-authority"
    tls = transport.tls_context(material(field, config.get(f"{field}-data", ""), config.get(field, "")))

    def ask(url: str, form: dict[str, str] | None = None, **headers: str) -> tuple[int, dict[str, Any]]:
        if not url.startswith("https://"):
            raise ValueError(f"{url!r} is not an HTTPS address")
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        route = transport.Route(url, tls)
        with transport.Exchange(30) as exchange:
            reply = exchange.send(route, "POST" if form else "GET", "", headers, urlencode(form or {}).encode() or None)
            return reply.status, msgspec.json.decode(exchange.read(1 << 20), type=dict[str, Any])

    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
    address = ask(config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration")[1]["token_endpoint"]
    # Issuers differ in where they want the client's name; Go's oauth2 tries the same two places.
    basic = base64.b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    code, reply = ask(address, grant, Authorization=f"Basic {basic}")
    if code != 200:
        code, reply = ask(address, grant | {key: value for key, value in client.items() if value})
    if code != 200:
        raise ValueError(f"the issuer answered {reply.get('error', code)!r}")
    return {"id-token": reply["id_token"], "refresh-token": reply.get("refresh_token") or grant["refresh_token"]}
