"""Nodes and pods as each GPU stack leaves them, and exporters to scrape."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from tests.support import build
from vcctl.objects import decoding, kinds
from vcctl.objects.snapshot import Snapshot
from vcctl.sources.exporters import parsing as exporter_text

MIB, GIB = 1 << 20, 1 << 30
DRA, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
NUMBER, MEMORY, CORES = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"


def snapshot(*objects, empty=("Pod",)):
    """Typed objects without a file, for calling the model itself."""
    found = {kind: [] for kind in kinds.known().values() if kind.name in empty}
    for body in build.flatten(objects):
        kind = kinds.named(body["apiVersion"], body["kind"])
        found.setdefault(kind, []).append(decoding.convert(kind, body))
    return Snapshot(found, now=0)


def typed(body):
    return decoding.convert(kinds.named(body["apiVersion"], body["kind"]), body)


def gfd(product="NVIDIA-A100-SXM4-40GB", **more):
    """The labels of GPU feature discovery."""
    return {
        f"nvidia.com/gpu.{key.replace('_', '-')}": str(value) for key, value in ({"product": product} | more).items()
    }


def hami_node(name, cards=2, *, memory=16000, slots=10, model="NVIDIA-Tesla T4", register=None, marks=None, **each):
    """Its cards are GPU-NAME-0, ... `each` overrides a field of every card, or with a list of each in turn."""
    listed = [
        {"id": f"GPU-{name}-{i}", "index": i, "count": slots, "devmem": memory, "devcore": 100, "type": model}
        | {"mode": "hami-core", "health": True}
        | {key: value[i] if isinstance(value, list) else value for key, value in each.items()}
        for i in range(cards)
    ]
    register = register or json.dumps([{key: value for key, value in card.items() if value} for card in listed])
    return build.node(name, gpus=cards * slots, annotations={"hami.io/node-nvidia-register": register} | (marks or {}))


def hami_pod(name, *, count=1, memory=None, cores=None, percent=None, node=None, on=(0,), annotations=None, **spec):
    asked = {"nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores, "nvidia.com/gpumem-percentage": percent}
    record = "".join(f"GPU-{node}-{index},NVIDIA,{memory},{cores or 0}:" for index in on) + ";"
    marks = {"hami.io/vgpu-devices-allocated": record, "hami.io/vgpu-node": node} if node else {}
    spec = {"schedulerName": "hami-scheduler", "annotations": marks | (annotations or {})} | spec
    return build.pod(name, gpus=len(on) if node else count, extra=asked, node=node, **spec)


def vgpu_node(name, cards=2, *, memory=16000, slots=10, models=("NVIDIA-Tesla T4",), health="true", mode="hami-core"):
    register = "".join(
        f"GPU-{name}-{i},{slots},{memory},{models[i % len(models)]},{health}{',' * bool(mode)}{mode}:"
        for i in range(cards)
    )
    room = {NUMBER: cards * slots, MEMORY: cards * memory, CORES: cards * 100}
    return build.node(name, gpus=0, extra=room, annotations={"volcano.sh/node-vgpu-register": register})


def vgpu(count=1, memory=None, cores=None):
    """Keywords for a pod, task or gang that asks for Volcano vGPUs."""
    return {"gpus": 0, "extra": {NUMBER: count, MEMORY: memory, CORES: cores}}


def vgpu_held(node, memory, cores=0, on=(0,)):
    """The same for one that holds them."""
    record = "".join(f"GPU-{node}-{index},NVIDIA,{memory},{cores}:" for index in on)
    marks = {"volcano.sh/vgpu-ids-new": record, "volcano.sh/vgpu-node": node, "volcano.sh/bind-phase": "success"}
    return vgpu(len(on), memory, cores) | {"annotations": marks}


def device_config(name="volcano-vgpu-device-config", namespace="kube-system", **settings):
    return build.obj(
        "ConfigMap", name, namespace=namespace, data={"device-config.yaml": json.dumps({"nvidia": settings})}
    )


def deviceshare(switch="VGPU", actions="enqueue, allocate, backfill", **arguments):
    """A scheduler configuration with the plugin on."""
    arguments = {f"deviceshare.{key}": value for key, value in ({f"{switch}Enable": True} | arguments).items()}
    return build.scheduler_config(actions, add=["deviceshare"], deviceshare={"arguments": arguments})


def share_node(name, cards=2, memory=16000, **options):
    room = {"volcano.sh/gpu-number": cards, "volcano.sh/gpu-memory": cards * memory}
    return build.node(name, gpus=0, extra=room, **options)


def share_pod(name, *, memory=None, number=None, node=None, on="0", **spec):
    asked = {"volcano.sh/gpu-memory": memory, "volcano.sh/gpu-number": number}
    return build.pod(name, gpus=0, extra=asked, node=node, annotations=node and {"volcano.sh/gpu-index": on}, **spec)


def _cluster_wide(body):
    del body["metadata"]["namespace"]
    return body


def device(node, index, *, memory="80Gi", product="NVIDIA H100", **more):
    texts = {"type": "gpu", "uuid": f"GPU-{node}-{index}", "productName": product} | more.pop("attributes", {})
    attributes = {key: {"string": value} for key, value in texts.items()}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": memory}}} | more


def dra_slice(node, devices=2, *, driver=DRIVER, generation=1):
    devices = [device(node, index) for index in range(devices)] if isinstance(devices, int) else devices
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _cluster_wide(build.obj("ResourceSlice", f"{node}-{driver}-{generation}", apiVersion=DRA, spec=spec))


def device_class(name=DRIVER):
    rule = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    return _cluster_wide(
        build.obj("DeviceClass", name, apiVersion=DRA, spec={"selectors": [{"cel": {"expression": rule}}]})
    )


def request(count=1, selector=None, name="gpu", **more):
    selectors = [{"cel": {"expression": selector}}] if selector else []
    terms = {"deviceClassName": DRIVER, "allocationMode": "ExactCount", "count": count, "selectors": selectors}
    return {"name": name, "exactly": terms | more}


def template(name, *requests):
    spec = {"spec": {"devices": {"requests": list(requests or [request()])}}}
    return build.obj("ResourceClaimTemplate", name, apiVersion=DRA, spec=spec)


def claim(name, *, count=1, node=None, on=(0,), users=(), **result):
    status = None
    if node:
        results = [{"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{i}"} | result for i in on]
        here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        holders = [{"resource": "pods", "name": user, "uid": user} for user in users]
        status = {"allocation": {"devices": {"results": results}, "nodeSelector": here}, "reservedFor": holders}
    spec = {"devices": {"requests": [request(len(on) if node else count)]}}
    return build.obj("ResourceClaim", name, apiVersion=DRA, spec=spec, status=status)


def claiming(name=None, *, template=None):
    """Keywords for a pod, task or gang that names a claim or a template."""
    source = {"resourceClaimTemplateName": template} if template else {"resourceClaimName": name}
    return {"gpus": 0, "resourceClaims": [{"name": "gpu"} | source]}


def series(name, value, **labels):
    return f"{name}{{{','.join(f'{key}={json.dumps(str(text))}' for key, text in labels.items())}}} {value}\n"


def dcgm(node, index, *, pod=None, namespace="default", labels=None, **figures):
    """One card's series. Figures go by the end of their name: GPU_UTIL=90."""
    figures = {"GPU_UTIL": 0, "FB_USED": 0, "FB_FREE": 40960, "GPU_TEMP": 40, "POWER_USAGE": 60.5} | figures
    card = {
        "gpu": index,
        "UUID": f"GPU-{node}-{index}",
        "device": f"nvidia{index}",
        "modelName": "NVIDIA A100-SXM4-40GB",
    }
    card |= {"Hostname": node, "container": pod and "main", "namespace": pod and namespace, "pod": pod} | (labels or {})
    named = {key: "" if value is None else value for key, value in card.items()}
    return "".join(
        series(f"DCGM_FI_{'PROF' if key.startswith('GR_') else 'DEV'}_{key}", value, **named)
        for key, value in figures.items()
        if value is not None
    )


def monitor(node, index, pod, *, used, busy, kernel=None, old=False):
    """A container's series from a vGPU monitor."""
    uuid = f"GPU-{node}-{index}"
    if old:
        labels = {"podnamespace": "default", "podname": pod, "ctrname": "main", "vdeviceid": 0, "deviceuuid": uuid}
        names = "vGPU_device_memory_usage_in_bytes Device_utilization_desc_of_container Device_last_kernel_of_container"
    else:
        labels = {"namespace": "default", "pod": pod, "container": "main", "vdevice_index": 0, "device_uuid": uuid}
        names = "hami_vgpu_memory_used_bytes hami_container_device_utilization_ratio"
        names += " hami_container_last_kernel_elapsed_seconds"
    values = zip(names.split(), (f"{used:.12e}", busy, kernel), strict=True)
    return "".join(series(name, value, **labels, zone="vGPU") for name, value in values if value is not None)


def reading(node, text, exporter="dcgm-exporter"):
    """What a snapshot keeps of a scrape."""
    body = {"exporter": exporter, "node": node, "cards": msgspec.to_builtins(exporter_text.cards(text))}
    return build.obj("GpuReading", f"{exporter}-{node}", apiVersion="vcctl.volcano.sh/v1", **body)


LABELS = {
    "dcgm": {"app": "nvidia-dcgm-exporter"},
    "hami": {"app.kubernetes.io/component": "hami-device-plugin"},
    "volcano": {"name": "volcano-device-plugin"},
}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Exporters(contextlib.ExitStack):
    """Stand-ins for exporters, which need real cards. Use it only inside the private network namespace."""

    def __init__(self):
        super().__init__()
        self.scrapes = []
        self._closing = threading.Event()
        self.callback(self._closing.set)

    def pod(self, node, address, text, *, kind="dcgm", code=200, delay=0):
        """Start one, and return its pod. With no `text` nothing listens; `text` may be a function."""
        scrapes, closing = self.scrapes, self._closing

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                scrapes.append((node, self.path))
                closing.wait(delay)
                body = text() if callable(text) else text
                body = body.encode() if isinstance(body, str) else body
                with contextlib.suppress(OSError):
                    self.send_response(code)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        if text is not None:
            server = _Server((address, 9400 if kind == "dcgm" else 9394), Handler)
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            self.callback(server.server_close)
            self.callback(server.shutdown)
        return build.pod(
            f"{kind}-{node}",
            namespace="monitoring",
            labels=LABELS[kind],
            node=node,
            gpus=0,
            container={"name": "monitor"},
            status={"podIP": address, "podIPs": [{"ip": address}]},
        )
