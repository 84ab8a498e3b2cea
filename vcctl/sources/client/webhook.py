"""The address of a webhook. Its path, query and user name are often the only secret, so only the host is ever shown."""

from urllib.parse import urlsplit


def checked(url: str) -> str:
    """Raises ValueError, which does not quote it."""
    url = url.strip()  # one kept in a Secret often ends in a newline
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isascii() or not url.isprintable() or " " in url:
        raise ValueError("it is not an http:// or https:// URL")
    return url


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
