"""An object as plain JSON data, with every field: for what is written to a cluster, where none may be dropped."""

from typing import Any

Manifest = dict[str, Any]
