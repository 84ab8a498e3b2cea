"""The address of a webhook. Its path, query and user name are often the only secret, so only the host is ever shown."""

from urllib.parse import unquote, urlsplit

import vcctl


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


def headers(url: str) -> dict[str, str]:
    """Those of every request, with the login that the URL holds."""
    import urllib3  # late: checking a policy file needs no HTTP stack

    parts, found = urlsplit(url), {"User-Agent": f"vcctl/{vcctl.__version__}"}
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return found | urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8") if parts.username else found
