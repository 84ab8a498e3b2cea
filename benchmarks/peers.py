"""The least that any Python program could do: `peers.py download SERVER TOKEN CA PATH...` or `peers.py scan FILE`."""

import os
import sys


def download(server, token, authority, *paths):
    """Fetch the lists side by side, and drop them."""
    from concurrent.futures import ThreadPoolExecutor

    import urllib3

    proxy = os.environ.get("SLOW_LINK")
    headers = {"Authorization": f"Bearer {token}", "Accept-Encoding": "gzip" if proxy else "identity"}
    options = {"maxsize": len(paths), "ca_certs": authority, "headers": headers}
    pool = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
    with ThreadPoolExecutor(len(paths)) as threads:
        replies = list(threads.map(lambda path: pool.request("GET", server + path), paths))
    return any(reply.status != 200 for reply in replies)


def scan(file):
    """Read the file and check that it is JSON, building nothing."""
    import msgspec

    with open(file, "rb") as stream:
        msgspec.json.decode(stream.read(), type=msgspec.Raw)


if __name__ == "__main__":
    sys.exit({"download": download, "scan": scan}[sys.argv[1]](*sys.argv[2:]))
