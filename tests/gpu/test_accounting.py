"""Whatever nodes, pods and exporters say, the accounts add up and every view can be drawn."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gpu import stacks
from tests.support import build
from vcctl.analysis.gpu import accounting
from vcctl.analysis.metrics import queues_and_diagnosis
from vcctl.views import metrics
from vcctl.views.gpu import cards as gpu_cards
from vcctl.views.gpu import nodes as gpu_nodes
from vcctl.views.gpu import pods as gpu_pods
from vcctl.views.render import formats, terminal
from vcctl.views.render.view import Screen

RESOURCES = [build.GPU, "nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb", "nvidia.com/mig-1g.5gb.shared", "amd.com/gpu"]
RESOURCES += ["aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "volcano.sh/gpu-number", "volcano.sh/gpu-memory"]
RESOURCES += [stacks.NUMBER, stacks.MEMORY]


def some(**choices):
    return st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in choices.items()})


amounts = st.dictionaries(
    st.sampled_from(RESOURCES), st.sampled_from(["0", "1", "2", "4", "7", "40", "500m", "1e12"]), max_size=3
)
labels = some(
    product=["T4", "T4-SHARED", "A30-MIG-1g.5gb", "A30-MIG-INVALID", "x-MIG-odd"],
    count=["0", "2", "x"],
    replicas=["0", "3", "99"],
)
registers = some(
    **{
        "hami.io/node-nvidia-register": ["", "[]", "?", "GPU-n-0,2,100,T4,true:", '[{"id": "GPU-n-0"}]'],
        "volcano.sh/node-vgpu-register": ["", "GPU-n-0,0,0,T4,true,mig:GPU-n-1,2,100,T4,true,x:"],
    }
)
records = some(
    **{
        "hami.io/vgpu-devices-allocated": [";", "?", "GPU-n-0,NVIDIA,500,0:;", "GPU-n-9,1,1:;GPU-n-0,0,200:"],
        "volcano.sh/vgpu-ids-new": ["GPU-n-1,NVIDIA,50,10:"],
        "volcano.sh/gpu-index": ["0", "0,0,99", "x"],
    }
)
series = st.builds(
    stacks.dcgm,
    st.just("n"),
    st.integers(0, 3),
    pod=st.sampled_from([None, "p0", "p1", "gone"]),
    XID_ERRORS=st.sampled_from([None, 79]),
    labels=st.sampled_from([{}, {"GPU_I_ID": 1, "GPU_I_PROFILE": "1g.5gb"}]),
)


@settings(max_examples=150)
@given(
    amounts, amounts, labels, registers, st.lists(st.tuples(amounts, records), max_size=3), st.lists(series, max_size=4)
)
def test_the_accounts_add_up(capacity, allocatable, labelled, annotations, pods, text):
    node = build.node("n", gpus=0, extra=capacity, labels=stacks.gfd(**labelled), annotations=annotations)
    node["status"]["allocatable"] |= allocatable
    held = [
        build.pod(f"p{i}", node="n", gpus=0, extra=asked, annotations=marks) for i, (asked, marks) in enumerate(pods)
    ]
    snapshot = stacks.snapshot(node, held, stacks.reading("n", "".join(text)))
    for account in snapshot.derived(accounting.accounts):
        if account.free is not None:
            assert (
                0
                <= account.usable
                <= account.free
                <= (len(account.devices) if account.cards is None else account.cards)
            )
            assert account.usable == account.free or account.reasons
    views = gpu_nodes.view(snapshot), gpu_nodes.view(snapshot, by_use=True), gpu_cards.view(snapshot)
    for view in (*views, gpu_pods.view(snapshot, namespaces=True), gpu_pods.idle_view(snapshot, namespaces=True)):
        assert len(formats.document(view)["items"]) == len(view.rows)
        for screen in [Screen(False, True, 20), Screen(True, True, 200)] if view.screen else ():
            assert list(terminal.render(view.screen(screen), screen))
    page, _ = metrics.page(snapshot, *queues_and_diagnosis(snapshot))
    names = Counter(line.rpartition(b" ")[0] for line in page.splitlines())
    assert max(names.values()) == 1
