"""Command lines as scripts for Go vcctl v1.15.1 have them, in order, against one cluster.

Each line states what vcctl prints and sends. `was` says what Go vcctl does where that differs on purpose. Two
differences hold throughout: errors go to stderr, not stdout, and exit with 1 or 2, not 255.
"""

import json
import shlex
from typing import NamedTuple

import pytest
import yaml

from tests.support import build
from tests.support.installed import program
from tests.support.proxy import Proxy
from tests.support.runner import Vcctl

BATCH, FLOW = "batch.volcano.sh/v1alpha1", "flow.volcano.sh/v1alpha1"
SCHEDULING, BUS = "scheduling.volcano.sh/v1beta1", "bus.volcano.sh/v1alpha1"
TODAY = "<today>"
JOB_HEAD = "Name Creation Phase JobType Replicas Min Pending Running Succeeded Failed Unknown RetryCount"
QUEUE_HEAD = "Name Weight State Parent Inqueue Pending Running Unknown Completed"
POD_HEAD = "Name Ready Status Restart Age"
DONE = f"done {TODAY} Completed Batch 1 1 0 0 ? ? 0 0"
GREET = f"greet {TODAY} Running Batch 2 2 0 2 0 0 0 0"
NAPPING = f"napping {TODAY} Aborted Batch 1 1 0 0 0 0 0 1"
BERT = f"bert {TODAY} Running Batch 2 2 0 2 0 0 0 0"
BERT_XL = f"bert-xl {TODAY} Pending Batch 4 4 0 0 0 0 0 0"
API = f"api {TODAY} Running Service 1 1 0 1 0 0 0 0"
FOREIGN = f"foreign {TODAY} Pending Batch 1 1 0 0 0 0 0 0"
VOLCANO_JOBS = [*(f"default {row}" for row in (DONE, GREET, NAPPING)), f"ml {BERT}", f"ml {BERT_XL}", f"web {API}"]
QUEUES = [
    "a-name-longer-than-25-characters 1 Open root 0 0 1 0 0",
    "default 1 Open root 0 0 1 0 1",
    "language 2 Open long-parent-name 0 1 1 0 0",
    "long-parent-name 1 Open root 0 0 0 0 0",
    "root 1 Open <none> 0 0 0 0 0",
    "shut 1 Closed root 0 0 0 0 0",
]
BERT_PODS = ["bert-worker-0 1/1 Running 0", "bert-worker-1 1/1 Running 0"]
GREET_PODS = ["greet-worker-0 1/1 Running 0", "greet-worker-1 1/1 Running 0"]
TASKS = [{"name": "w", "replicas": 1, "template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}]


def document(version, kind, name, namespace=None, **spec):
    scope = {"namespace": namespace} if namespace else {}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **scope}, "spec": spec}


def flow(name, namespace=None):
    return document(FLOW, "JobFlow", name, namespace, flows=[{"name": "fetch"}])


def template(name, namespace=None):
    return document(FLOW, "JobTemplate", name, namespace, tasks=TASKS)


FILES = {
    "plain.yaml": [document(BATCH, "Job", "filed", queue="language", madeUp=1, tasks=TASKS)],
    "placed.yaml": [document(BATCH, "Job", "placed", "web", tasks=TASKS)],
    "flows.yaml": [flow("monthly", "web"), flow("etl")],
    "templates.yaml": [template("crop", "web"), template("pack")],
}


def post(body):
    namespace = body["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return "POST", f"/apis/{body['apiVersion']}{scope}/{body['kind'].lower()}s", body


def delete(version, path):
    return "DELETE", f"/apis/{version}/{path}", {"kind": "DeleteOptions", "apiVersion": version}


def flag_job(name, namespace, resources, replicas=1, spec=None, **container):
    main = {"name": name, "image": "busybox", "imagePullPolicy": "IfNotPresent", "resources": resources} | container
    pod = {
        "metadata": {"name": name, "labels": {"job.volcano.sh": name}},
        "spec": {"containers": [main], "restartPolicy": "Never"},
    }
    spec = spec or {"schedulerName": "volcano", "minAvailable": 1}
    return post(document(BATCH, "Job", name, namespace, tasks=[{"replicas": replicas, "template": pod}], **spec))


def command(action, name, namespace=None):
    version, kind = (BATCH, "Job") if namespace else (SCHEDULING, "Queue")
    target = {"apiVersion": version, "kind": kind, "name": name, "uid": f"<uid of {name}>"}
    target |= {"controller": True, "blockOwnerDeletion": True}
    metadata = {"generateName": f"{name}-{action.lower()}-", "ownerReferences": [target]}
    metadata |= {"namespace": namespace} if namespace else {}
    body = {"apiVersion": BUS, "kind": "Command", "metadata": metadata, "action": action, "target": target}
    return "POST", f"/apis/{BUS}/namespaces/{namespace or 'default'}/commands", body


class Line(NamedTuple):
    text: str
    rows: list | None = None
    """Every line of stdout, by its leading words."""
    has: tuple = ()
    """Or some of them."""
    code: int = 0
    error: str = ""
    sent: tuple = ()
    was: str = ""


SMALL = {"cpu": "1", "memory": "100Mi"}
ON_STDOUT = "says so on stdout"
LINES = [
    Line("vcctl version", has=("API Version: v1alpha1", "Version:"), was="also names its Git commit and Go build"),
    Line("vcctl job", has=("Usage: vcctl job", "list", "resume")),
    Line("vcctl juggle", code=2, error="no command 'juggle'"),
    Line("vcctl job list --bogus", code=2, error="--bogus"),
    Line("vcctl job list", [JOB_HEAD, DONE, GREET, NAPPING]),
    Line("vcctl job list --all-namespaces", [f"Namespace {JOB_HEAD}", *VOLCANO_JOBS, f"web {FOREIGN}"]),
    Line("vcctl job list --namespace '' --queue=language", [JOB_HEAD, BERT, BERT_XL]),
    Line("vcctl job list --all_namespaces -S other", [f"Namespace {JOB_HEAD}", f"web {FOREIGN}"]),
    Line(
        "vcctl job list -n web -nml --all-namespaces=false --selector xl stray",
        [JOB_HEAD, BERT_XL],
        error="ignoring 'stray'",
        was="drops the word in silence",
    ),
    Line(
        "vcctl job list -n empty -s '' -k '' -v 0 --vmodule x=0 --log-flush-frequency 1s",
        error="No resources found",
        was=ON_STDOUT,
    ),
    Line(
        "vcctl job view -N bert -n ml",
        has=("Name: bert", "Namespace: ml", "Min Available: 2", "Scheduler Name: volcano", "Phase: Running", "Events:"),
        was="shows a fixed part of the spec, with tabs",
    ),
    Line("vcctl job view --name napping", has=("Labels: <none>", "Phase: Aborted", "RetryCount: 1")),
    Line("vcctl job view -N nobody", code=1, error="no job named 'nobody'"),
    Line("vcctl job view greet", has=("Name: greet",), was="fails for want of -N"),
    Line("vcctl job run", code=2, error="needs a name"),
    Line("vcctl job run -N bad -R cpu", code=2, error="<resource>=<value>"),
    Line("vcctl job run -f absent.json", code=1, error="no such file", was="refuses any file not named .yaml"),
    Line("vcctl job suspend", code=2, error="name is missing"),
    Line("vcctl queue list", [QUEUE_HEAD, *QUEUES], was="runs long cells together, and leaves empty ones blank"),
    Line("vcctl queue get -n default", [QUEUE_HEAD, QUEUES[1]]),
    Line("vcctl queue get --name nobody", code=1, error="no queue named 'nobody'"),
    Line("vcctl queue get", code=2, error="name"),
    Line("vcctl queue operate -n default", code=2, error="--action"),
    Line("vcctl queue operate -n default -a pause", code=2, error="'open', 'close', 'update'"),
    Line("vcctl queue operate -n default -a update", code=2, error="--weight"),
    Line("vcctl pod list", [POD_HEAD, *GREET_PODS]),
    Line("vcctl pod list --all-namespaces", [POD_HEAD, *GREET_PODS, *BERT_PODS, "api-worker-0 1/1 Running 0"]),
    Line("vcctl pod list -n ml -j bert -q language", [POD_HEAD, *BERT_PODS]),
    Line("vcctl pod list --namespace ml --job bert --queue default", code=1, error="'language'"),
    Line(
        "vcctl pod list --all-namespaces -q default",
        [POD_HEAD, *GREET_PODS, "bare-0 0/1"],
        was="misses the pod that only its podgroup ties to the queue",
    ),
    Line("vcctl jobflow list --all-namespaces", ["Name Namespace Phase Age", "etl default Running", "eval ml <none>"]),
    Line("vcctl jobflow list -n web", error="No resources found", was=ON_STDOUT),
    Line("vcctl jobflow get -N eval -n ml", ["Name Namespace Phase Age", "eval ml <none>"], was="leaves Phase blank"),
    Line("vcctl jobflow describe -N eval -n ml -o json", has=('"kind": "JobFlow",', '"name": "fetch"')),
    Line("vcctl jobflow describe --format wide", code=2, error="'yaml', 'json'", was="exits 0"),
    Line("vcctl jobtemplate list -n default", ["Name Namespace", "fetch default", "sum default"]),
    Line("vcctl jobtemplate get -N fetch -n default", ["Name Namespace", "fetch default"]),
    Line("vcctl jobtemplate describe -n default", has=("name: fetch", "---", "name: sum"), was="puts no --- between"),
    Line("vcctl jobtemplate describe -N sum -o json", has=('"kind": "JobTemplate",', '"name": "sum",')),
    Line("vjobs --all-namespaces -S volcano", [f"Namespace {JOB_HEAD}", *VOLCANO_JOBS]),
    Line("vjobs -N ml --selector none", error="No resources found", was="prints a bare header"),
    Line("vjobs -n api -N web", has=("Name: api", 'Labels: {"volcano.sh/job-type":"Service"}')),
    Line(
        "vqueues",
        [" ".join(row.split()[:3] + row.split()[4:8]) for row in (QUEUE_HEAD, *QUEUES)],
        was="shows the queues' dead counters",
    ),
    Line("vqueues -n language", ["Name Weight State Inqueue Pending Running Unknown", "language 2 Open 0 1 1 0"]),
    Line("vcancel", code=2, error="name is missing"),
    Line(
        "vcctl job run -N least",
        ["run job least successfully"],
        sent=(flag_job("least", "default", {"limits": SMALL, "requests": SMALL}),),
    ),
    Line(
        "vcctl job run -N own -n ml -i my:2 -m 0 -r 3 -R cpu=2000m,nvidia.com/gpu=1 -L '' -S other",
        ["run job own successfully"],
        sent=(
            flag_job(
                "own", "ml", {"requests": {"cpu": "2", build.GPU: "1"}}, 3, {"schedulerName": "other"}, image="my:2"
            ),
        ),
    ),
    Line("vcctl job run -f plain.yaml -n ml -N other", code=2, error="'filed'", was="ignores -N and submits"),
    Line(
        "vcctl job run -f plain.yaml -n ml",
        code=1,
        error='unknown field "spec.madeUp"',
        sent=(post(document(BATCH, "Job", "filed", "ml", queue="language", madeUp=1, tasks=TASKS)),),
        was="drops the unknown field in silence",
    ),
    Line(
        "vcctl job run --filename placed.yaml",
        ["run job placed successfully"],
        sent=(post(FILES["placed.yaml"][0]),),
        was="posts it to namespace default, which is refused",
    ),
    Line("vcctl job suspend -N bert -n ml", sent=(command("AbortJob", "bert", "ml"),)),
    Line(
        "vcctl job resume -N napping -n default", error="last retry", sent=(command("ResumeJob", "napping", "default"),)
    ),
    Line(
        "vcctl job delete -N own -n ml",
        ["delete job own successfully"],
        sent=(delete(BATCH, "namespaces/ml/jobs/own"),),
    ),
    Line(
        "vcctl queue create fresh",
        sent=(post(document(SCHEDULING, "Queue", "fresh", weight=1)),),
        was="creates a queue named test",
    ),
    Line(
        "vcctl queue create -n later -w 5 -S Closed",
        sent=(post(document(SCHEDULING, "Queue", "later", weight=5)), command("CloseQueue", "later")),
        was="leaves it open",
    ),
    Line("vcctl queue create --name minus --weight -1", code=2, error="1 to 65535", was="lets the server refuse"),
    Line(
        "vcctl queue operate -n later -a update -w 7",
        sent=(("PATCH", f"/apis/{SCHEDULING}/queues/later", {"spec": {"weight": 7}}),),
    ),
    Line("vcctl queue operate -n language -a close", sent=(command("CloseQueue", "language"),)),
    Line("vcctl queue operate --name shut --action open", sent=(command("OpenQueue", "shut"),)),
    Line("vcctl queue delete -n fresh", sent=(delete(SCHEDULING, "queues/fresh"),)),
    Line("vcctl queue list", [QUEUE_HEAD, *QUEUES[:3], "later 7 <none> <none> 0 0 0 0 0", *QUEUES[3:]]),
    Line(
        "vcctl jobflow create -f flows.yaml",
        ["Created JobFlow: web/monthly"],
        code=4,
        error="Failed to create JobFlow:",
        sent=(post(flow("monthly", "web")), post(flow("etl", "default"))),
        was="exits 0",
    ),
    Line(
        "vcctl jobflow delete -N monthly -n web",
        ["Deleted JobFlow: web/monthly"],
        sent=(delete(FLOW, "namespaces/web/jobflows/monthly"),),
    ),
    Line(
        "vcctl jobflow delete --file flows.yaml",
        ["Deleted JobFlow: default/etl"],
        code=4,
        error="Failed to delete JobFlow:",
        sent=(delete(FLOW, "namespaces/web/jobflows/monthly"), delete(FLOW, "namespaces/default/jobflows/etl")),
        was="exits 0",
    ),
    Line(
        "vcctl jobtemplate create -f templates.yaml",
        ["Created JobTemplate: web/crop", "Created JobTemplate: default/pack"],
        sent=(post(template("crop", "web")), post(template("pack", "default"))),
    ),
    Line(
        "vcctl jobtemplate delete -N crop -n web",
        ["Deleted JobTemplate: web/crop"],
        sent=(delete(FLOW, "namespaces/web/jobtemplates/crop"),),
    ),
    Line(
        "vcctl jobtemplate delete -f templates.yaml",
        ["Deleted JobTemplate: default/pack"],
        code=4,
        error="Failed to delete JobTemplate:",
        sent=(delete(FLOW, "namespaces/web/jobtemplates/crop"), delete(FLOW, "namespaces/default/jobtemplates/pack")),
        was="exits 0",
    ),
    Line(
        "vsub -n quick -N ml -i my:2 -m 2 -r 2 -R cpu=0.5 -L cpu=1 -S other -c \"sh -c 'echo a b'\"",
        ["run job quick successfully"],
        sent=(
            flag_job(
                *("quick", "ml", {"limits": {"cpu": "1"}, "requests": {"cpu": "500m"}}, 2),
                {"schedulerName": "other", "minAvailable": 2},
                image="my:2",
                command=["sh", "-c", "echo a b"],
            ),
        ),
    ),
    Line("vsuspend -n api -N web", sent=(command("AbortJob", "api", "web"),)),
    Line("vresume --name napping --namespace default", sent=(command("ResumeJob", "napping", "default"),)),
    Line(
        "vcancel -n quick -N ml", ["cancel job quick successfully"], sent=(delete(BATCH, "namespaces/ml/jobs/quick"),)
    ),
]


def populate(cluster):
    def running(name, size, **more):
        job = cluster.create(build.job(name, size, phase="Running", status={"running": size}, **more))
        cluster.create(build.job_members(job, on="gpu-0"))

    cluster.create(build.volcano(), build.nodes(2), build.queue("shut", state="Closed"))
    cluster.create(map(build.queue, ("a-name-longer-than-25-characters", "long-parent-name")))
    cluster.create(build.queue("language", weight=2, parent="long-parent-name"))
    running("greet", 2)
    running("bert", 2, namespace="ml", queue="language")
    service = {"volcano.sh/job-type": "Service"}
    running("api", 1, namespace="web", queue="a-name-longer-than-25-characters", labels=service)
    cluster.create(
        build.job("done", phase="Completed"),
        build.job("napping", phase="Aborted", status={"retryCount": 1}),
        build.job("bert-xl", 4, namespace="ml", queue="language", phase="Pending"),
        build.podgroup("waits", namespace="ml", queue="language"),
        build.job("foreign", namespace="web", phase="Pending", schedulerName="other"),
        build.gang("bare", namespace="web", phase="Completed"),
        flow("etl") | {"status": {"state": {"phase": "Running"}}},
        [flow("eval", "ml"), template("fetch"), template("sum")],
    )


@pytest.fixture(scope="module")
def session(shared_cluster, tmp_path_factory):
    """What each line printed and sent. They build on one another, so they run together."""
    shared_cluster.reset()
    populate(shared_cluster)
    folder, results = tmp_path_factory.mktemp("upstream"), []
    for name, documents in FILES.items():
        (folder / name).write_text(yaml.safe_dump_all(documents))
    with Proxy(shared_cluster.plane) as proxy:
        runner = Vcctl(folder, proxy.kubeconfig)
        for line in LINES:
            name, *words = shlex.split(line.text)
            runner.command = (program(name),)
            proxy.clear()
            results.append((runner(*words, env={"TZ": "UTC"}), list(proxy.writes)))
    objects = shared_cluster.dump("Job", "Queue")
    known = {each["metadata"]["uid"]: f"<uid of {each['metadata']['name']}>" for each in objects}
    return results, known | {each["metadata"]["creationTimestamp"][:10]: TODAY for each in objects}


@pytest.mark.parametrize("number", range(len(LINES)), ids=[line.text for line in LINES])
def test_line(session, number):
    def neutral(text):
        for value, placeholder in session[1].items():
            text = text.replace(value, placeholder)
        return text

    line, (result, writes) = LINES[number], session[0][number]
    printed = [row.split() for row in neutral(result.stdout).splitlines()]
    assert result.code == line.code, result.stderr
    assert line.error in result.stderr
    if line.has:
        for wanted in map(str.split, line.has):
            assert wanted in [row[row[:1] == ["-"] :][: len(wanted)] for row in printed]
    else:
        wanted = [row.split() for row in line.rows or ()]
        assert [row[: len(leading)] for row, leading in zip(printed, wanted, strict=True)] == wanted
    writes = [w for w in writes if "dryRun" not in w.query]
    targets = [w.target.removesuffix("?fieldValidation=Strict") for w in writes]
    sent = [(w.method, target, json.loads(neutral(w.body.decode()))) for w, target in zip(writes, targets, strict=True)]
    assert sent == list(line.sent)
