"""What `diagnose cluster` says of Volcano's programs, of plugins and their arguments, and of unusable nodes."""

import pytest

from tests.plugins import scenes
from tests.plugins.scenes import config, reserve, zones
from tests.support import build
from tests.support.build import gang, node, obj, queue, volcano
from vcctl import sentences
from vcctl.analysis import audit
from vcctl.scheduler import arguments, installation

SYSTEM, GROUP = "volcano-system", "volcano.sh/nodegroup-name"


def stating(plugin, **options):
    return lambda stated: volcano(config({plugin: {"arguments": stated}}), **options)


def webhook(ready=1, replicas=1, conditions=(), args=()):
    container = {"name": "admission", "image": "volcanosh/vc-webhook-manager:v1.15.1", "args": list(args)}
    spec = {"replicas": replicas, "template": {"spec": {"containers": [container]}}}
    status = {"readyReplicas": ready, "conditions": list(conditions)}
    return obj("Deployment", "volcano-admission", namespace=SYSTEM, spec=spec, status=status)


def replica(deployment, container=None, **options):
    owner = obj("ReplicaSet", f"{deployment}-5d8f", namespace=SYSTEM)
    if container:
        options |= {"node": "n", "status": {"containerStatuses": [{"name": deployment} | container]}}
    options = {"schedulerName": "default-scheduler"} | options
    return build.pod(f"{deployment}-5d8f-x", namespace=SYSTEM, owner=owner, gpus=0, **options)


def waiting(reason, **more):
    return {"state": {"waiting": {"reason": reason}}} | more


def ended(reason):
    return {
        "restartCount": 7,
        "lastState": {"terminated": {"reason": reason, "exitCode": 2, "finishedAt": build.ago()}},
    }


def refused(message):
    return [{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}]


def call_failed(error, hours=0):
    """A Job whose pods the controller cannot create."""
    job = build.job("train", phase="Pending")
    subject = {"apiVersion": job["apiVersion"], "kind": "Job", "name": "train", "namespace": "default"}
    text = f'Error creating pods: failed calling webhook \\"validatepod.volcano.sh\\": failed to call webhook: {error}'
    return [job, obj("Event", "e", involvedObject=subject, type="Warning", message=text, hours=hours)]


def bound_to(*groups, kind="nodeGroupAffinity"):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(groups)}}


def built(image, text):
    objects = volcano(text)
    objects[1]["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return objects


DOWN = volcano(scheduler=False)
SHARED = node("shared", extra={"volcano.sh/vgpu-number": 80})
GROUPED = [node("a", labels={GROUP: "a"}), queue("team", affinity=bound_to("a"))]
# name: objects, codes, words of the first problem
SCENES = {
    "all is well": ([volcano(), webhook(), replica("volcano-admission", {"ready": True})], "", ""),
    "the webhook is scaled to 0": (
        [volcano(), webhook(0, 0, args=["--enabled-admission=/jobs/validate"])],
        "webhook-down",
        "no Job or queue can be created. Its Deployment is scaled to 0",
    ),
    "the webhook waits for its Secret": (
        [volcano(), webhook(0), replica("volcano-admission", waiting("ContainerCreating"))],
        "webhook-down",
        "admission-init job",
    ),
    "critical pods need a quota": (
        [volcano(), webhook(0, conditions=refused("insufficient quota to match these scopes: [PriorityClass]"))],
        "webhook-down",
        "Create a ResourceQuota",
    ),
    "the image cannot be pulled": (
        [DOWN, replica("volcano-scheduler", waiting("ImagePullBackOff"))],
        "scheduler-down",
        "cannot pull image docker.io/volcanosh/vc-scheduler:v1.15.1",
    ),
    "the scheduler crashes": (
        [DOWN, replica("volcano-scheduler", waiting("CrashLoopBackOff", **ended("Error")))],
        "scheduler-down",
        "restarted 7 times, last with exit code 2",
    ),
    "the scheduler waits for itself": (
        [DOWN, replica("volcano-scheduler", schedulerName="volcano")],
        "scheduler-down",
        "waits for this same scheduler",
    ),
    "the controller is ready between kills": (
        [volcano(), replica("volcano-controllers", ended("OOMKilled"))],
        "component-restarting",
        "Raise its memory limit",
    ),
    "a ready webhook is not trusted": (
        [volcano(), webhook(), call_failed("tls: failed to verify certificate: x509: unknown authority")],
        "webhook-failing",
        "validatepod.volcano.sh, so it refuses requests: its certificate is not trusted",
    ),
    "an old failure is over": ([volcano(), webhook(), call_failed("context deadline exceeded", 1)], "", ""),
    "so is one from before the webhook came back": (
        [
            [volcano(), call_failed("connection refused", 0.1)],
            webhook(conditions=[{"type": "Available", "status": "True", "lastTransitionTime": build.ago()}]),
        ],
        "",
        "",
    ),
    "a queue has no state": (
        [volcano(controller=False), queue("new", state=None)],
        "controller-down queue-without-state",
        "no ready replica",
    ),
    "an argument is misspelt": (stating("binpack")({"binpack.wieght": 5}), "argument-unknown", "Write binpack.weight."),
    "its prefix is missing": (stating("binpack")({"weight": 5}), "argument-unknown", "Write binpack.weight."),
    "a resource's weight is known": (stating("binpack")({"binpack.resources.nvidia.com/gpu": 5}), "", ""),
    "a number is quoted": (stating("overcommit")({"overcommit-factor": "2"}), "argument-mistyped", "without quotes"),
    "v1.15 reads a quoted boolean": ([*stating("deviceshare")({"deviceshare.VGPUEnable": "true"}), SHARED], "", ""),
    "v1.14 does not": (
        [*stating("deviceshare", version="v1.14.4")({"deviceshare.VGPUEnable": "true"}), SHARED],
        "argument-mistyped deviceshare-off",
        "not true or false",
    ),
    "the factor is on the enqueue action": (
        volcano(build.scheduler_config() + "configurations: [{name: enqueue, arguments: {overcommit-factor: 2}}]"),
        "argument-misplaced",
        "Move it to the overcommit plugin",
    ),
    "a switch is under arguments": (stating("gang")({"enablePreemptable": False}), "argument-misplaced", "beside"),
    "the old reserve is obsolete": (
        volcano(config(reserve(old=True))),
        "argument-obsolete argument-obsolete argument-obsolete argument-obsolete",
        "v1.13 dropped it",
    ),
    "and right in v1.12": (volcano(config(reserve(old=True)), version="v1.12.2"), "", ""),
    "a plugin is too new": (volcano(config(reserve()), version="v1.12.2"), "plugin-unknown", "Upgrade to v1.13"),
    "an argument is too new": (
        stating("extender", version="v1.12.2")({"extender.managedResources": []}),
        "argument-too-new",
        "it came with v1.13, and this is v1.12",
    ),
    "two sharing modes are on": (
        stating("deviceshare")({"deviceshare.VGPUEnable": True, "deviceshare.GPUSharingEnable": True}),
        "argument-fatal",
        "cannot be on together",
    ),
    "a zone ends at midnight": (volcano(config(zones(z="22:00-6:00"))), "revocable-zone-hours", "from 22:00 to 24:00"),
    "a cloud's plugins and arguments are left alone": (
        [
            *built(
                "cloud.test/vc-scheduler:v1.15.1",
                config({"xgpu": {"enableX": True}, "binpak": {}, "binpack": {"arguments": {"binpack.xgpu": 1}}}),
            ),
            SHARED,
        ],
        "",
        "",
    ),
    "so are those of a rebuilt image": (built("volcanosh/vc-scheduler:v1.9.0-npu", config({"npu": {}})), "", ""),
    "and those of a later release": (volcano(config({"newthing": {}}), version="v1.19.0"), "", ""),
    "vGPUs without deviceshare": ([volcano(), SHARED], "deviceshare-off", "deviceshare.VGPUEnable: true"),
    "strict groups shut a queue out": (
        [volcano(config({"nodegroup": {}})), GROUPED, gang("train")],
        "nodegroup-excludes-queue",
        "Queue default can use no node: the nodegroup plugin gives none to a queue with no affinity",
    ),
    "lenient ones do not": ([stating("nodegroup")({"strict": False}), GROUPED], "", ""),
    "a queue's group has no node": (
        [stating("nodegroup")({"strict": False}), queue("team", affinity=bound_to("b"))],
        "nodegroup-excludes-queue",
        f"label {GROUP} with b",
    ),
    "affinity without the plugin": ([volcano(), GROUPED], "nodegroup-plugin-off", "queue team is ignored"),
}


@pytest.mark.parametrize("name", SCENES)
def test_each_mistake_and_no_other(name, saved):
    objects, codes, phrase = SCENES[name]
    items = audit.take(scenes.loaded(saved(node("n"), objects))).items
    assert [item.code for item in items] == codes.split()
    assert not items or phrase in sentences.render(items[0].message + " " + items[0].remedy)


RECORDED = {
    "admission-down-audit": ("webhook-down", "nor the pods of any scheduler. Its Deployment is scaled to 0"),
    "backfill-without-allocate": ("scheduler-config-invalid predicates-plugin-off", "only pods without requests"),
    "queue-without-state": ("queue-without-state", "Queue fresh has no known state"),
    "sharing-switch-in-old-place": ("deviceshare-off argument-obsolete", "volcano.sh/gpu-memory is offered by n1"),
}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_clusters(name, offline):
    items = offline.json("diagnose", "cluster", "--from", scenes.case(name))["items"]
    assert [item["code"] for item in items] == RECORDED[name][0].split()
    assert items[0]["severity"] == "error"
    assert RECORDED[name][1] in items[0]["message"]


def test_a_plugin_from_plugins_dir_is_no_mistake(offline):
    answer = offline.json("diagnose", "cluster", "--from", scenes.case("ascend-fork-pending"))
    assert not answer["items"]
    assert any("volcano-npu_v6.0.0_linux-aarch64, which this build" in warning for warning in answer["warnings"])


def test_an_anonymized_snapshot_keeps_the_webhook(offline):
    offline("snapshot", "hidden.json", "--anonymize", "--from", scenes.case("admission-down-audit"), code=0)
    assert [item["code"] for item in offline.json("diagnose", "cluster", "--from", "hidden.json")["items"]] == [
        "webhook-down"
    ]


def test_every_modelled_plugin_has_its_arguments_listed():
    assert installation.MODELLED - arguments.OF_PLUGINS.keys() == {"fairshare"}  # no release has it yet
