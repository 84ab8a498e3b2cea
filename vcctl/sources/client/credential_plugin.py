"""Runs a kubeconfig's `exec` plugin (aws, gke-gcloud-auth-plugin, kubelogin).

The official client's runner has no time-out, hides a plugin's failure and ignores `interactiveMode`, so the small
protocol of client.authentication.k8s.io is spoken here.
"""

import base64
import contextlib
import datetime
import os
import signal
import subprocess
import sys

import msgspec

from vcctl.sources.client.kubeconfig import Connection, Plugin
from vcctl.sources.client.login import Credential, LoginError, bearer, material

PERSON_SECONDS = 300  # someone may be signing in with a browser
SCRIPT_SECONDS = 60
IMPATIENT_SECONDS = 2


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime.datetime | None = None


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


def run(connection: Connection, plugin: Plugin, *, patient: bool, timeout: float | None) -> Credential:
    who = f"credential plugin {plugin.command!r} of context {connection.context!r}"
    interactive = patient and plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise LoginError(f"{who} needs a terminal", hint="Log in from a terminal first.")
    watched = patient and (interactive or os.isatty(2))
    seconds = PERSON_SECONDS if watched else (timeout or SCRIPT_SECONDS) if patient else IMPATIENT_SECONDS
    environment = os.environ | {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = _request(connection, plugin, interactive)
    try:
        child = subprocess.Popen(
            [plugin.command, *plugin.args],
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if watched else subprocess.PIPE,
            start_new_session=not patient,  # so that it cannot prompt through /dev/tty either
        )
    except (OSError, ValueError) as error:
        hint = " ".join(plugin.install_hint.split()) or "Install it, or correct `exec.command` in the kubeconfig."
        raise LoginError(f"cannot run {who}: {getattr(error, 'strerror', error)}", hint=hint) from None
    with child:
        try:
            output, complaint = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as late:
            said = _last_words(late.stderr)
            raise LoginError(f"{who} gave no answer in {seconds:g}s{said}", hint="Run it by hand.") from None
        finally:
            if child.returncode is None and not patient and sys.platform != "win32":
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.kill()
    if child.returncode:
        raise LoginError(f"{who} failed with status {child.returncode}{_last_words(complaint)}", hint="Log in again.")
    return _credential(output, plugin, who)


def _last_words(stderr: bytes | None) -> str:
    words = " ".join((stderr or b"").decode(errors="replace").split())[-500:]
    return ": " + "".join(filter(str.isprintable, words)) if words else ""


def _request(connection: Connection, plugin: Plugin, interactive: bool) -> str:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        endpoint = connection.endpoint
        authority = material(
            "certificate-authority", endpoint.certificate_authority_data, endpoint.certificate_authority
        )
        extensions = {entry.name: entry.extension for entry in endpoint.extensions}
        cluster = {
            "server": connection.server,
            "tls-server-name": endpoint.tls_server_name,
            "insecure-skip-tls-verify": endpoint.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": endpoint.proxy_url,
            "disable-compression": endpoint.disable_compression,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in cluster.items() if value}
    return msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()


def _credential(output: bytes, plugin: Plugin, who: str) -> Credential:
    try:
        reply = msgspec.json.decode(output, type=_Reply)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise LoginError(f"{who} did not print an ExecCredential", hint="Run it by hand.") from None
    if reply.api_version != plugin.api_version:
        raise LoginError(f"{who} speaks {reply.api_version!r}, but the kubeconfig asks for {plugin.api_version!r}")
    status = reply.status
    pair = [part for part in (status.client_certificate_data, status.client_key_data) if part]
    if len(pair) == 1 or not (pair or status.token):
        raise LoginError(f"{who} gave neither a token nor a certificate with its key")
    expiry = status.expiration_timestamp
    return Credential(
        bearer(status.token) if status.token else "",
        "\n".join(pair).encode(),
        expiry.timestamp() if expiry and expiry.year > 1 else float("inf"),  # year 1 is Go's "not set"
    )
