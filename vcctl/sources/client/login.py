"""What every way of logging in shares: the credential that it gives, its error, and the kubeconfig's secrets."""

import base64
from typing import NamedTuple

from vcctl.errors import VcctlError

MOST_BYTES = 8 << 20


class LoginError(VcctlError):
    """Credentials or certificates could not be had, so nothing was sent."""


class Credential(NamedTuple):
    authorization: str = ""  # the header's value
    certificate: bytes = b""  # PEM: the chain, then the key
    expires: float = float("inf")  # by time.time()

    def __repr__(self) -> str:
        return "Credential(...)"


def bearer(token: str, origin: str = "the login's token", hint: str = "") -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):  # http.client would quote it in its own error
        raise LoginError(f"{origin} contains a line break or another character that no token has", hint=hint)
    return f"Bearer {token}"


def material(field: str, data: str, path: str) -> bytes:
    """What a kubeconfig gives as base64 in `FIELD-data` or as a file in `FIELD`; empty if neither."""
    try:
        if data or not path:
            return base64.b64decode("".join(data.split()), validate=True)
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except ValueError:
        raise LoginError(f"the kubeconfig's {field}-data is not base64") from None
    except OSError as error:
        raise LoginError(f"cannot read the kubeconfig's {field} {path}: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise LoginError(f"the kubeconfig's {field} {path} is larger than the limit of {MOST_BYTES >> 20} MiB")
    return content
