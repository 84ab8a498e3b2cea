"""The annotations of the sharing stacks, device selectors, and exporters' text."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tests.gpu.stacks import MIB, dcgm, monitor, series
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.integrations.gpu_marks import Grant, Registered
from vcctl.objects.integrations.readings import Use
from vcctl.objects.kubernetes.dra import Attribute, Capacity, Traits
from vcctl.scheduler.api.devices import claims
from vcctl.sources.exporters import parsing as exporter_text

amounts = st.integers(0, 2**31 - 1)
cards = st.lists(
    st.tuples(
        amounts, amounts, amounts, st.from_regex(r"NVIDIA[- ][A-Z0-9 -]{0,12}[A-Z]", fullmatch=True), st.booleans()
    ),
    max_size=8,
)
records = st.lists(
    st.lists(st.builds(Grant, st.uuids().map(str), amounts, amounts), max_size=3), min_size=1, max_size=4
)
FORMS = {
    5: "{id},{count},{devmem},{type},{health}:",
    6: "{id},{count},{devmem},{devcore},{type},{health}:",
    7: "{id},{count},{devmem},{devcore},{type},0,{health}:",
    9: "{id},{count},{devmem},{devcore},{type},0,{health},{index},hami-core:",
}


@given(cards, st.sampled_from([*FORMS, "json"]))
def test_every_form_of_hami_register_gives_the_same_cards(drawn, form):
    fields = [
        {"id": f"GPU-{i}", "index": i, "count": n, "devmem": mem, "devcore": 100 if form == 5 else cores, "type": model}
        | {"health": healthy}
        for i, (n, mem, cores, model, healthy) in enumerate(drawn)
    ]
    if form == "json":  # out of order, and without zero values
        text = json.dumps([{key: value for key, value in card.items() if value} for card in reversed(fields)])
    else:
        text = "".join(FORMS[form].format(**card | {"health": str(card["health"]).lower()}) for card in fields)
    assert gpu_marks.hami_register(text) == [Registered(**card, mode="hami-core") for card in fields]


def test_volcanos_six_fields_are_not_hamis():
    assert gpu_marks.vgpu_register("GPU-a,10,2048,NVIDIA-Tesla T4,true,mps:GPU-b,10,2048,NVIDIA-A30,false,mig:") == [
        Registered("GPU-a", 0, 10, 2048, 100, "NVIDIA-Tesla T4", 0, "hami-core", True),
        Registered("GPU-b", 1, 10, 2048, 100, "NVIDIA-A30", 0, "mig", False),
    ]


@given(records, st.sampled_from(["", ",,0,0:"]), st.sampled_from(["NVIDIA,", ""]), st.sampled_from(["", "[1g.5gb-2]"]))
def test_a_pods_record_reads_back(containers, padding, vendor, instance):
    segments = ["".join(f"{g.uuid}{instance},{vendor}{g.memory},{g.cores}:" for g in c) or padding for c in containers]
    expected = [[Grant(g.uuid, g.memory, g.cores, instance.strip("[]")) for g in grants] for grants in containers]
    assert gpu_marks.grants("".join(f"{segment};" for segment in segments)) == expected


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("GPU-a,10,NVIDIA,true:", "4 fields"),
        ("GPU-a,10,4Gi,NVIDIA,true:", "'4Gi' is not an amount"),
        ("GPU-a,10,-1,NVIDIA,true:", "'-1' is not an amount"),
        ("GPU-a,10,1,NVIDIA,maybe:", "not true or false"),
        ("GPU-a,10,1,NVIDIA,true:" * 2, "repeated"),
        ('[{"id": "a", "devmem": -5}]', "out of range"),
        ('[{"id": "a", "x": ' + "[" * 100_000, "nested|truncated"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_register_says_what_is_wrong(text, why):
    with pytest.raises(ValueError, match=why):
        gpu_marks.hami_register(text)


PIECES = ["GPU-a", ",", ",", ":", ";", "10", "true", "[", "]", "{", '"id":', '"', "²", "٣", "-", " ", "9" * 5000, "\0"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=24).map("".join))
def test_any_text_is_read_or_refused_cleanly(text):
    for parse in (gpu_marks.hami_register, gpu_marks.vgpu_register):
        with contextlib.suppress(ValueError):
            assert all(card.id and card.devmem >= 0 for card in parse(text))
    with contextlib.suppress(ValueError):
        assert all(grant.memory >= 0 for container in gpu_marks.grants(text) for grant in container)
    with contextlib.suppress(ValueError):
        assert min(gpu_marks.indexes(text), default=0) >= 0
    for card in exporter_text.cards(f'DCGM_FI_DEV_FB_USED{{UUID="a",gpu="{text}"}} {text}\nHostCoreUtilization{text}'):
        assert (card.memory_used_bytes or 0) >= 0


SELECTOR = (
    "device.driver == 'd' && (device.attributes['d'].index >= 1)"
    " && device.capacity['d'].memory.compareTo(quantity('40Gi')) >= 0"
)


@settings(max_examples=300)
@given(st.integers(0, len(SELECTOR)), st.integers(0, 8), st.sampled_from([*PIECES, "", "'", "&&", "<", "(", "false"]))
def test_a_damaged_device_selector_is_judged_or_called_undecidable(at, cut, put):
    traits = Traits({"index": Attribute(number=1)}, {"memory": Capacity("80Gi")})
    assert all(test("d", traits) for test in claims.compiled(SELECTOR))
    with contextlib.suppress(claims.Undecidable):
        tests = claims.compiled(SELECTOR[:at] + put + SELECTOR[at + cut :])
        assert tests and all(isinstance(test("d", traits), bool) for test in tests)


@given(st.text(max_size=12), st.floats(0, 100))
def test_text_from_prometheus_own_client_reads_back_whatever_other_labels_hold(noise, percent):
    registry = CollectorRegistry()
    gauge = Gauge("DCGM_FI_DEV_GPU_UTIL", "Use.", ["A", "UUID", "err_msg", "gpu"], registry=registry)
    gauge.labels(noise, "GPU-a", f'{noise}",UUID="GPU-b"}} 7', "3").set(percent)
    [card] = exporter_text.cards(generate_latest(registry).decode())
    assert (card.uuid, card.index, card.utilization_percent) == ("GPU-a", 3, percent)


@pytest.mark.parametrize("blank", [2147483632, 9223372036854775794, 140737488355328, "NaN", "+Inf", -1, "<<<NULL>>>"])
def test_a_blank_costs_only_its_own_figure(blank):
    [card] = exporter_text.cards(dcgm("n", 0, GPU_TEMP=blank, GPU_UTIL=55, FB_USED=1000, FB_FREE=2000, FB_RESERVED=72))
    assert (card.temperature_celsius, card.utilization_percent, card.memory_bytes) == (None, 55, 3072 * MIB)


def test_old_and_new_names_side_by_side_count_once():
    text = "".join(monitor("n", 0, "a", used=19876938752, busy=120, kernel=96, old=old) for old in (True, False))
    text += series("HostCoreUtilization", 40, deviceidx=0, deviceuuid="GPU-n-0")
    text += series("hami_host_gpu_utilization_ratio", 40, device_index=0, device_uuid="GPU-n-0")
    [card] = exporter_text.cards(text.replace("\n", "\r\n"))
    assert (card.utilization_percent, card.uses) == (40, [Use("default", "a", "main", 19876938752, 120, 96)])


def test_dcgm_figures_are_a_pods_own_only_beside_a_series_for_the_card():
    copies = dcgm("n", 0, pod="a", GPU_UTIL=80) + dcgm("n", 0, pod="b", GPU_UTIL=80)
    [card] = exporter_text.cards(copies)
    assert (card.utilization_percent, [use.utilization_percent for use in card.uses]) == (80, [None, None])
    true = dcgm("n", 0, GPU_UTIL=80) + dcgm("n", 0, pod="a", GPU_UTIL=70) + dcgm("n", 0, pod="b", GPU_UTIL=10)
    [card] = exporter_text.cards(true)
    assert (card.utilization_percent, [use.utilization_percent for use in card.uses]) == (80, [70, 10])
