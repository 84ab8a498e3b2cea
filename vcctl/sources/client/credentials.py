"""What proves the user's identity, kept fresh and shared by all threads."""

import base64
import os
import threading
import time
from urllib.parse import quote

from vcctl.errors import VcctlError
from vcctl.sources.client.kubeconfig import Connection, Login, Overrides, resolve
from vcctl.sources.client.login import Credential, LoginError, bearer, material

FILE_SECONDS = 60  # the kubelet and certificate managers rotate files in place
FAILURE_SECONDS = 2  # lists that run side by side share one failed login


class Credentials:
    def __init__(self, connection: Connection, *, patient: bool, timeout: float | None) -> None:
        self._connection, self._patient, self._timeout = connection, patient, timeout
        self._lock = threading.Lock()
        self._current: Credential | None = None
        self._failure: tuple[float, LoginError] | None = None

    def get(self, *, rejected: Credential | None = None) -> Credential:
        """The credential to send. One that the server `rejected` is loaded again, once for all who held it."""
        with self._lock:
            current = self._current
            if current is None or current is rejected or time.time() >= current.expires:
                if self._failure and time.monotonic() < self._failure[0]:
                    raise self._failure[1]
                try:
                    if current is not None and current is rejected:
                        self._reread_login()
                    self._current = current = self._load()
                except LoginError as error:
                    self._failure = time.monotonic() + FAILURE_SECONDS, error
                    raise
            return current

    def _reread_login(self) -> None:
        """Pick up a token or certificate that a login in another terminal wrote into the kubeconfig."""
        connection = self._connection
        if not os.path.isfile(connection.login_file):  # a pipe cannot be read twice
            return
        try:
            fresh = resolve(Overrides(kubeconfig=connection.kubeconfig, context=connection.context))
        except VcctlError:
            return  # caught mid-edit: the 401 is the error worth showing
        # The context may by now stand for another cluster, whose secrets must not go to this one.
        if (fresh.endpoint.server, fresh.user) == (connection.endpoint.server, connection.user):
            for field in ("token", "client_certificate_data", "client_key_data"):
                setattr(connection.login, field, getattr(fresh.login, field))

    def _load(self) -> Credential:
        connection, login = self._connection, self._connection.login
        if not connection.server.startswith("https:"):
            return Credential()  # like kubectl, never send a secret in the clear
        certificate = material("client-certificate", login.client_certificate_data, login.client_certificate)
        if certificate:
            certificate += b"\n" + material("client-key", login.client_key_data, login.client_key)
        expires = time.time() + FILE_SECONDS if login.token_file or login.client_certificate else float("inf")
        if authorization := _static_token(login):
            return Credential(authorization, certificate, expires)
        if login.username or login.password:
            pair = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
            return Credential(f"Basic {pair}", certificate, expires)
        if login.auth_provider:
            from vcctl.sources.client import oidc  # late, as below: most logins need neither

            return oidc.credential(connection, patient=self._patient)._replace(certificate=certificate)
        if login.plugin and not certificate:
            from vcctl.sources.client import credential_plugin

            return credential_plugin.run(connection, login.plugin, patient=self._patient, timeout=self._timeout)
        return Credential("", certificate, expires)


def _static_token(login: Login) -> str:
    """As a header's value; empty if there is none. `tokenFile` wins over `token` while it can be read."""
    try:
        stored = material("tokenFile", "", login.token_file).decode("utf-8-sig", "replace").strip()
    except LoginError:
        if not login.token:
            raise
        stored = ""
    if stored:
        return bearer(stored, f"the kubeconfig's tokenFile {login.token_file}", "Save the token alone, as UTF-8.")
    if login.token_file and not login.token:
        raise LoginError(f"the kubeconfig's tokenFile {login.token_file} is empty", hint="Log in again.")
    return login.token and bearer(login.token)


def impersonation(login: Login) -> list[tuple[str, str]]:
    """The headers for `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    headers = [("Impersonate-User", login.as_user), ("Impersonate-Uid", login.as_uid)]
    headers += [("Impersonate-Group", group) for group in login.as_groups]
    for key, values in login.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    for _, value in headers:
        if not value.isprintable():
            raise LoginError(f"cannot impersonate {value!r}: the name contains a control character")
    # Headers go out as Latin-1, and the server reads them as UTF-8.
    return [(name, value.encode().decode("latin-1")) for name, value in headers if value]
