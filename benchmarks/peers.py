"""The least that any Python program could do: `peers.py download SERVER TOKEN CA PATH...` or `peers.py scan FILE`."""

import sys


def download(server, token, authority, *paths):
    """Fetch the lists side by side, and drop them."""
    from concurrent.futures import ThreadPoolExecutor

    import urllib3

    pool = urllib3.PoolManager(maxsize=len(paths), ca_certs=authority, headers={"Authorization": f"Bearer {token}"})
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
