import json
import re
import uuid
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from tests.diagnosis.scenes import SCENES
from tests.faults import world
from tests.faults.running import call
from tests.gpu import stacks
from tests.gpu.test_diagnosis import CASES as GPU_CASES
from tests.model.scenes import SCENES as MODEL_SCENES
from tests.support import build
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.privacy import anonymizing, stripping, words
from vcctl.analysis.privacy.pseudonyms import UID, Pseudonyms
from vcctl.objects import kinds, ownership
from vcctl.objects.integrations import colocation
from vcctl.objects.integrations.gpu_marks import VGPU_GRANTS
from vcctl.objects.integrations.usage import NODE_METRIC
from vcctl.objects.kubernetes.core import BUDGET, CONFIG_MAP
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import HYPERNODE, QUEUE
from vcctl.sources import capture, reading
from vcctl.sources.files import archive, documents, loading

WORD = st.text("abdefgmorsz", min_size=1, max_size=5) | st.sampled_from(sorted(filter(str.islower, words.COMMON)))
NAME = st.lists(
    st.tuples(WORD, st.sampled_from(["", "-", ".", "-2-", "-10", "7"])).map("".join), min_size=1, max_size=3
)


@given(st.lists(NAME.map("".join), max_size=25), st.lists(st.uuids(), max_size=4))
def test_pseudonyms_are_distinct_and_sort_as_the_names_did(names, uids):
    stems = (name.partition("-")[0] for name in names)
    made = [f"{stem}-{end}" for stem, uid in zip(stems, uids, strict=False) for end in (uid, *map(str, uids[:2]))]
    names = sorted({*names, *made})
    name = Pseudonyms()
    for each in names:
        name(each)
    name.settle()
    renamed = [name(each) for each in names]
    assert renamed == sorted(set(renamed))
    assert not [uid for uid in uids if str(uid)[9:] in " ".join(renamed)]


def cluster_of(private):
    """A cluster with a private word in every place that can hold one."""
    space, team, job, task, host, key, value, tier, scheduler, claim, vendor, gone = private
    labels, taint = {f"{key}.com/{key}": value, f"node-role.kubernetes.io/{key}": ""}, {"key": key, "value": value}
    arguments = {"binpack.resources": f"{vendor}.com/gpu", f"binpack.resources.{vendor}.com/gpu": 2}
    config = f"# for {team}\n" + build.scheduler_config(binpack={"arguments": arguments}, add=[vendor])
    flags = [f"--scheduler-name={scheduler}", f"--default-queue={team}", f"--node-selector={key}.com/{key}:{value}"]
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}}]
    pod = {"nodeSelector": labels, "tolerations": [taint], "schedulerName": scheduler, "volumes": volumes}
    tasks = [build.task(task, 11, labels={key: job}, extra={f"{vendor}.com/gpu": 1}, **pod)]
    made = build.job(job, namespace=space, queue=team, tasks=tasks, priorityClassName=tier)
    member = {"type": "Node", "selector": {"regexMatch": {"pattern": f"^{host}-[01]$"}}}
    said = f'pod {space}/{gone}-0 on ip-172-31-5-9 (172.31.5.9): exceeded quota: "{gone}"'
    subject = {"kind": "Job", "name": job, "namespace": space}
    custom = build.obj(f"{vendor.title()}Job", job, apiVersion=f"{vendor}.com/v1", namespace=space)
    return build.flatten(
        [
            build.volcano(config, args=flags),
            build.queue(team, annotations={"volcano.sh/hierarchy": f"root/{team}"}),
            [build.node(f"{host}-{n}", labels=labels, taints=[taint | {"effect": "NoSchedule"}]) for n in range(3)],
            build.node("172.31.5.9"),
            build.priority_class(tier, 5),
            [made, build.job_members(made, on=f"{host}-0"), custom, build.pod(gone, namespace=space, owner=custom)],
            build.disruption_budget(job, {key: job}, namespace=space, annotations={"vcctl.volcano.sh/hold": gone}),
            build.obj("HyperNode", tier, spec={"tier": 1, "tierName": tier, "members": [member]}),
            build.obj("Event", f"{job}.1", namespace=space, involvedObject=subject, message=said),
        ]
    )


PRIVATE = st.text("cjqwy", min_size=5, max_size=7)


@settings(max_examples=25)
@given(st.lists(PRIVATE, min_size=12, max_size=12, unique=True))
def test_no_name_leaks_and_every_link_holds(private):
    source = loading.Files(documents.parse(json.dumps(cluster_of(private)).encode(), "f"), f"file {private[0]!r}")
    before = stripping.stripped(capture.everything(source, private[0], scrape=False))
    text = archive.encode(*anonymizing.anonymized(before, private[0])).decode()
    assert not [word for word in private if word in text.lower()]
    assert not re.search(r"172[.-]31", text)

    reread = loading.Files(documents.parse(text.encode(), "f"), "file 'f'")
    after = capture.everything(reread, reread.namespace, scrape=False)
    (job,), (budget,), (rack,) = after.all(JOB), after.all(BUDGET), after.all(HYPERNODE)
    pods = ownership.members(after, ownership.group_of(after, job))
    assert job.namespace == reread.namespace and after.get(QUEUE, job.spec.queue)
    assert {pod.name for pod in pods} == {f"{job.name}-{job.spec.tasks[0].name}-{n}" for n in range(11)}
    node = after.get(NODE, pods[0].node)
    assert pods[0].spec.node_selector.items() <= node.labels.items()
    assert pods[0].spec.tolerations[0].tolerates(node.spec.taints[0])
    assert budget.spec.selector.matches(pods[0].labels)
    assert [member.selector.exact_match.name for member in rack.spec.members] == [node.name, node.name[:-1] + "1"]
    assert all(next(ownership.chain(after, pod)).found for pod in after.all(POD))
    scheduler = next(each for each in after.all(DEPLOYMENT) if each.scheduler)
    assert scheduler.scheduler.flag("scheduler-name") == [pods[0].spec.scheduler_name]
    assert scheduler.scheduler.flag("default-queue") == [job.spec.queue]
    assert scheduler.scheduler.image == "volcanosh/vc-scheduler:v1.15.1"
    (gpu,) = (name for name in pods[0].requests if name.endswith("/gpu") and name != build.GPU)
    name, key = scheduler.scheduler_conf
    assert f"binpack.resources.{gpu}: 2" in after.get(CONFIG_MAP, name, "volcano-system").data[key]


def anonymized_text(*objects):
    source = loading.Files(documents.parse(json.dumps(build.flatten(objects)).encode(), "f"), "file 'f'")
    before = stripping.stripped(capture.everything(source, "default", scrape=False))
    return archive.encode(*anonymizing.anonymized(before, "default"))


def told(message):
    return build.obj("Event", "e", involvedObject={"kind": "Job", "name": "j"}, message=message)


def configured(more):
    return build.volcano(build.scheduler_config() + more)


HIDING_PLACES = {
    "a readiness gate": build.pod("p", status={"conditions": [{"type": "target-health.elbv2.k8s.aws/k8s-acme-api"}]}),
    "a problem detector's check": build.obj(
        "Node", "n", status={"conditions": [{"type": "acmeXid", "reason": "acme"}]}
    ),
    "a resource that ran out": build.pod("p", status={"reason": "OutOfacme.com/fpga"}),
    "a hierarchical namespace": build.node("n", labels={"acme.tree.hnc.x-k8s.io/depth": "0"}),
    "a cloud's registry": told("cannot pull 1.dkr.ecr.us-east-1.amazonaws.com/acme"),
    "a cloud's bucket": told("cannot reach acme.s3.amazonaws.com/data or acme.storage.cloud.google.com/data"),
    "a path under a public host": told("cannot pull registry.k8s.io/acme/train"),
    "a taint on GPUs": build.node("n", taints=[{"key": build.GPU, "value": "acme", "effect": "NoSchedule"}]),
    "another vendor's cards": build.node("n", annotations={"hami.io/node-mlu-register": "acme-1-mlu-0,10,1,MLU:"}),
    "an attach limit": build.node("n", extra={"attachable-volumes-csi-acme.com": 8}),
    "an RDMA pool": build.node("n", extra={"rdma/acme": 8}),
    "a device class as a resource": build.pod("p", extra={"deviceclass.resource.kubernetes.io/acme": 1}),
    "a switch that holds a name": build.pod("p", annotations={"volcano.sh/preemptable": "acme"}),
    "a private plugin's arguments": configured("  - name: acme\n    arguments: {acme.weight: 2}\n"),
    "a fork's argument": configured("  - name: sla\n    enableacme: true\n    arguments: {sla.acme: 1}\n"),
    "a queue in an argument": configured("  - name: fairshare\n    arguments: {fairshare.resourceKey.acme: cpu}\n"),
    "a fork's annotation": build.pod("p", annotations={"volcano.sh/acme": "true"}),
    "a machine": build.node("n", labels={f"{build.GPU}.{key}": "acme" for key in ("machine", "workload.config")}),
    "a card's further fields": build.node("n", annotations={"hami.io/node-nvidia-register": '[{"id":"a","b":"acme"}]'}),
    "an unreadable list of cards": build.node("n", annotations={"volcano.sh/node-vgpu-register": "acme"}),
    "a block of anchors": configured("acme-defaults: {acme: 1}\n"),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_no_name_hides_among_a_products_words(place):
    assert b"acme" not in anonymized_text(build.podgroup("g"), HIDING_PLACES[place])


def test_no_uid_of_an_object_or_a_card_stays(saved):
    cards = [f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, str(n))}" for n in range(2)]
    register = {
        "volcano.sh/node-vgpu-register": "".join(f"{card},10,1024,NVIDIA-A100,true,hami-core:" for card in cards)
    }
    job, offered = build.job("train"), {"volcano.sh/vgpu-number": 20}
    file = saved(
        build.volcano(),
        build.node(
            "n", gpus=0, extra=offered, annotations=register, labels={f"{build.GPU}.clique": f"{cards[0][4:]}.1"}
        ),
        build.pod(
            "p", node="n", extra={"volcano.sh/vgpu-number": 1}, annotations={VGPU_GRANTS: f"{cards[1]},NVIDIA,512,0:"}
        ),
        [job, build.job_members(job)],
    )
    public = call("snapshot - --anonymize", "--from", file).stdout
    assert not [uid for uid in UID.findall(Path(file).read_text()) if uid[9:] in public]
    Path(file).write_text(public)
    listed = call("gpu cards -o json", "--from", file).json["items"]
    assert [len(card["pods"]) for card in listed] == [0, 1]


def filled(shape, word):
    """A value of this shape with every declared field set, and the word in every text that may be a name."""
    match shape:
        case inspect.Metadata():
            return filled(shape.type, word)
        case inspect.UnionType(types=options):
            is_quantity = any(isinstance(each, inspect.FloatType | inspect.IntType) for each in options)
            return 1 if is_quantity else filled(next(o for o in options if not isinstance(o, inspect.NoneType)), word)
        case inspect.StructType(fields=fields):
            return {f.encode_name: filled(f.type, "x" if f.encode_name in FACTS else word) for f in fields}
        case inspect.ListType() | inspect.VarTupleType():
            return [filled(shape.item_type, word)]
        case inspect.DictType():
            return {word: filled(shape.value_type, word)}
    return word if isinstance(shape, inspect.StrType) else True if isinstance(shape, inspect.BoolType) else 1


def outline(value):
    if isinstance(value, dict):
        return [outline(each) for each in value.values()]
    return [outline(each) for each in value] if isinstance(value, list | tuple) else 0


FACTS = anonymizing._ENUMS | {"uuid", "apiVersion", "kind", "args", "attributes", "expression"}


@pytest.mark.parametrize("kind", kinds.known().values(), ids=repr)
def test_every_declared_field_is_renamed_and_none_is_lost(kind):
    item = msgspec.convert(filled(inspect.type_info(kind.struct), "acme"), kind.struct)
    (renamed,) = anonymizing.anonymized(Snapshot({kind: [item]}, now=0), "default")[0].all(kind)
    assert b"acme" not in msgspec.json.encode(renamed)
    if kind not in (HYPERNODE, POD, NODE):  # these lose a pattern, an address and a condition on purpose
        assert outline(msgspec.to_builtins(renamed)) == outline(msgspec.to_builtins(item))


def test_a_message_of_punctuation_is_not_searched_from_each_character(saved):
    file = saved(build.podgroup("g"), told("-" * 300_000))
    assert "-" * 300_000 in call("snapshot - --anonymize", "--from", file).stdout


LARGE = "device.capacity['gpu.acme.com'].memory.compareTo(quantity('40Gi')) >= 0"
CLUSTERS = {name: [build.volcano(scene.config), scene.objects] for name, scene in (SCENES | MODEL_SCENES).items()}
CLUSTERS |= {name: case[0] for name, case in GPU_CASES.items()}
CLUSTERS["a claim on another vendor's large cards"] = [
    build.volcano(),
    build.node("n", gpus=0),
    stacks.device_class("gpu.acme.com") | {"spec": {}},
    stacks.dra_slice("n", [stacks.device("n", 0), stacks.device("n", 1, memory="16Gi")], driver="gpu.acme.com"),
    stacks.template("t", stacks.request(2, LARGE, "acme", deviceClassName="gpu.acme.com")),
    build.gang("g", phase="Inqueue", **stacks.claiming(template="t")),
]
CLUSTERS["a quota on another vendor's cards"] = [
    build.volcano(),
    build.node("n", extra={"acme.com/npu": 8}),
    build.obj("ResourceQuota", "q", spec={"hard": (HARD := {"requests.acme.com/npu": "1"})}, status={"hard": HARD}),
    build.job("train", tasks=[build.task("worker", extra={"acme.com/npu": 2})]),
]


@pytest.mark.parametrize("name", CLUSTERS)
def test_an_anonymized_cluster_gets_the_same_diagnosis(name):
    def diagnosed(text):
        source = loading.Files(documents.parse(text, "f"), "file 'f'")
        found = pending.diagnose(reading.read_cluster(source, "default")).items
        return sorted((each.verdict, [cause.code for cause in each.causes]) for each in found)

    objects = build.flatten([CLUSTERS[name], world.EMPTY_LISTS])
    assert b"acme" not in (public := anonymized_text(objects))
    assert diagnosed(public) == diagnosed(json.dumps(objects).encode())


def skeleton(reply):
    """A reply without the texts that hold names."""
    if isinstance(reply, dict):
        return [
            value if key in ("code", "verdict", "op") else skeleton(value)
            for key, value in reply.items()
            if key != "patch"
        ]
    return [skeleton(each) for each in reply] if isinstance(reply, list) else "" if isinstance(reply, str) else reply


@pytest.mark.parametrize(
    "command", ["queue list", "queue describe", "gpu cards", "gpu pods", "diagnose pending", "preempt {} --dry-run"]
)
def test_the_anonymized_demo_gets_the_same_answers(offline, command):
    offline("snapshot", "public.json", "--anonymize", "--demo", code=0)
    jobs = [
        [job["name"] for job in offline.json("job", "list", *source)["items"]]
        for source in (["--demo"], ["--from=public.json"])
    ]
    target = dict(zip(*jobs, strict=True))["finetune"]
    renamed = offline.json(*command.format(target).split(), "--from", "public.json")
    assert skeleton(renamed) == skeleton(offline.json(*command.format("finetune").split(), "--demo"))
    assert b"finetune" not in msgspec.json.encode(renamed)


def test_usage_and_colocation_settings_survive_with_their_selectors_renamed(offline, saved, tmp_path):
    strategy = {"name": "acme", "nodeSelector": {"matchLabels": {"pool": "acme"}}, "cpuEvictPolicy": "evictByRealLimit"}
    namespace, name = colocation.KOORDINATOR_MAP
    data = {colocation.KOORDINATOR_KEY: json.dumps({"nodeStrategies": [strategy], "token": "acme"}), "other": "acme"}
    used = {"nodeMetric": {"nodeUsage": {"resources": {"cpu": "500m", "memory": "3Ki"}}}}
    marks = {colocation.EVICTION_POLICY: '["MemoryEvict", "BECPUEvict"]'}
    file = saved(
        build.volcano(),
        build.node("acme", labels={"pool": "acme"}),
        build.pod("acme", labels={colocation.KOORDINATOR_QOS: "BE"}, annotations=marks),
        build.obj("ConfigMap", name, namespace=namespace, data=data),
        build.obj("NodeMetric", "acme", namespace=None, apiVersion=NODE_METRIC.api_version, status=used),
    )
    offline("snapshot", "public.json", "--anonymize", "--from", file, code=0)
    assert "acme" not in (tmp_path / "public.json").read_text()
    after = capture.everything(loading.load([str(tmp_path / "public.json")]), "default", scrape=False)
    (node,), (pod,) = after.all(NODE), after.all(POD)
    (strategy,) = json.loads(after.get(CONFIG_MAP, name, namespace).data[colocation.KOORDINATOR_KEY])["nodeStrategies"]
    assert strategy["nodeSelector"]["matchLabels"].items() <= node.labels.items()
    assert strategy["cpuEvictPolicy"] == "evictByRealLimit"
    assert colocation.is_best_effort(pod) and pod.annotations == marks
    assert after.get(NODE_METRIC, node.name).status.node_metric.node_usage.resources == {"cpu": "500m", "memory": "3Ki"}
