import pytest

from tests.support import build, crds


@pytest.mark.parametrize(("kind", "plural", "namespaced"), [("Sandbox", "sandboxes", True), ("Pool", "pools", False)])
def test_an_owner_of_an_unknown_kind_is_found_whatever_its_plural_and_scope(cluster, vcctl, kind, plural, namespaced):
    cluster.add_crd(crds.crd("example.com/v1", kind, plural=plural, namespaced=namespaced))
    owner = cluster.create({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "own"}})
    cluster.create(build.volcano(), build.node("n"), build.pod("p", node="n", owner=owner))
    vcctl("snapshot", "saved.json", code=0)
    plan = ("evict", "pod", "p", "--dry-run", "-o", "json")
    live, saved = vcctl(*plan).stdout, vcctl(*plan, "--from", "saved.json").stdout
    cluster.delete(f"example.com/v1/{kind}", "own")
    assert ["is gone" in each for each in (live, saved, vcctl(*plan).stdout)] == [False, False, True]
