import os

import pytest

from vcctl.sources.client import kubeconfig
from vcctl.sources.client.api import Api


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    """These tests call the connection code in this process, which must never find the developer's own cluster."""
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy") or name == "POD_NAMESPACE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def connect():
    def make(path, *, timeout=None, patient=True, verbosity=0, **overrides):
        connection = kubeconfig.resolve(kubeconfig.Overrides(kubeconfig=str(path), **overrides))
        return Api(connection, timeout=timeout, patient=patient, verbosity=verbosity)

    return make
