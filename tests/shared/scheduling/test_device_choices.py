"""Room on GPUs, `--require`, and which GPUs a task could have."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared.errors import BadInput
from runrig_shared.scheduling import device_choices, explain, requirements
from runrig_shared.scheduling.resources import Resources
from tests.support.events import G, gpu, needs, node

parts = st.dictionaries(st.sampled_from("abc"), st.tuples(st.integers(1, 1000), st.integers(0, 9)))
rooms = st.builds(
    lambda cpus, memory, parts: Resources(cpus, memory).with_parts(
        (k, *v) for k, v in parts.items()
    ),
    *(st.integers(0, 9), st.integers(0, 9), parts),
)


@given(rooms, rooms)
def test_rooms_add_up_and_lack_exactly_what_they_do_not_hold(one, other):
    assert one.plus(other) == other.plus(one)
    assert one.plus(other).minus(other) == one
    assert one.holds(other) == (not any(other.beyond(one)))
    assert one.plus(other.beyond(one)).holds(other)


def test_a_sharer_has_an_exclusive_card_to_itself():
    (info,) = node("n", 64, gpus=[gpu("a", 80, exclusive=True), gpu("b", 80)]).nodes
    choices = device_choices.for_command(info, needs(gpus=1, gpu_memory=20 * G))
    tasks, taken = device_choices.count_fitting(choices, info.capacity)
    assert (tasks, taken.parts) == (5, (("a", 1000, 20 * G), ("b", 1000, 80 * G)))
    assert choices[0].fit_in(info.capacity).parts == (("b", 250, 20 * G),)


def test_unified_memory_is_given_out_once():
    (info,) = node("n", 64, gpus=[gpu("a", 100, unified=True)]).nodes
    info = info.model_copy(update={"capacity": info.capacity._replace(memory=100 * G)})
    choices = device_choices.for_command(info, needs(gpus=1, gpu_memory=20 * G, memory=20 * G))
    tasks, taken = device_choices.count_fitting(choices, info.capacity)
    assert (tasks, taken.memory) == (2, 80 * G)
    too_much = needs(gpus=1, gpu_memory=90 * G, memory=20 * G)
    assert device_choices.refusal(info, too_much) == "gpu-memory"


cards = st.lists(st.tuples(st.sampled_from([8, 24, 80]), st.sampled_from([0, 0, 5])), max_size=4)
asks = st.lists(st.tuples(st.integers(1, 3), st.sampled_from([None, G, 8 * G, 20 * G])), max_size=9)


@given(cards, asks)
def test_no_card_is_overbooked_and_a_whole_one_is_never_shared(sizes, asked):
    gpus = [gpu(f"g{n}", size, foreign=used * G) for n, (size, used) in enumerate(sizes)]
    (info,) = node("n", 64, gpus=gpus).nodes
    free, users = info.capacity, {each.uuid: [] for each in gpus}
    for count, memory in asked:
        found = device_choices.for_command(info, wanted := needs(gpus=count, gpu_memory=memory))
        assert bool(found) == (device_choices.refusal(info, wanted) is None)
        room = next(filter(None, (devices.fit_in(free) for devices in found)), None)
        assert bool(room) == (device_choices.count_fitting(found, free)[0] > 0)
        if room:
            assert free.holds(room)
            assert len({uuid for uuid, *_ in room.parts}) == count
            free = free.minus(room)
            for uuid, *_ in room.parts:
                users[uuid].append(memory)
    for each in gpus:
        assert users[each.uuid] == [None] or sum(users[each.uuid]) <= each.memory - each.foreign


def test_cards_that_look_empty_are_placed_by_their_reservations():
    """Tasks may take minutes to fill what they reserved. Measured use only lowers the offer."""
    for foreign, fit in ((0, 8), (35, 4), (75, 0)):
        (info,) = node("n", 64, gpus=[gpu("g", 80, foreign=foreign * G)]).nodes
        found = device_choices.for_command(info, needs(gpus=1, gpu_memory=10 * G))
        assert device_choices.count_fitting(found, info.capacity)[0] == fit


@pytest.mark.parametrize(
    ("gpus", "asked", "code", "words"),
    [
        ([], {"gpus": 1}, "gpus", "with no GPU"),
        ([gpu("a")], {"gpus": 2}, "gpus", "fewer than 2 GPUs"),
        ([gpu("a")], {"gpus": 1, "require": (("vendor", "amd"),)}, "gpu-kind", "of vendor=amd"),
        ([gpu("a", 16)], {"gpus": 1, "gpu_memory": 20 * G}, "gpu-memory", "less than 20G"),
        ([gpu("a", 16, foreign=4 * G)], {"gpus": 1}, "gpu-outsiders", "outside Runrig"),
        ([gpu("a", mig=True), gpu("b", mig=True)], {"gpus": 2}, "gpu-mix", "MIG"),
        ([gpu("a"), gpu("b", vendor="amd")], {"gpus": 2}, "gpu-mix", "two vendors"),
        ([], {"require": (("site", "north"),)}, "label", "site=north"),
    ],
)
def test_a_node_says_what_its_hardware_lacks(gpus, asked, code, words):
    (info,) = node("n", gpus=gpus, labels={"site": "south"}).nodes
    assert device_choices.refusal(info, needs(**asked)) == code
    assert words in explain.refused(code, 1, needs(**asked)).text


def test_a_desktops_own_use_leaves_its_card_whole():
    (info,) = node("n", gpus=[gpu("a", 8, foreign=G // 2)]).nodes
    assert device_choices.refusal(info, needs(gpus=1)) is None


@pytest.mark.parametrize(
    ("word", "name", "met"),
    [
        ("model=a100", "NVIDIA A100-SXM4-80GB", True),
        ("gpu.model=A10", "NVIDIA A100-SXM4-80GB", False),
        ("model=T4", "NVIDIA T400", False),
        ("model=rtx4090", "NVIDIA GeForce RTX 4090", True),
        ("model=4090", "NVIDIA GeForce RTX 4090", True),
        ("model=H100, A100", "NVIDIA A100-SXM4-80GB", True),
        ("model=RTX 40*", "NVIDIA GeForce RTX 4090", True),
        ("model=(", "Tesla T4", False),
        ("vendor=NVIDIA", "", True),
        ("capability=8", "", True),
        ("capability>=8.6", "", True),
        ("capability=8.9", "", False),
        ("capability=10.0", "", False),
        ("gpu-memory=24G", "", True),
        ("gpu_memory>=32G", "", False),
    ],
)
def test_what_a_card_meets(word, name, met):
    card = gpu("a", name=name, capability=806).model_copy(update={"memory": 23028 << 20})
    required = requirements.validate(requirements.parse([word]))
    assert requirements.gpu_meets(card, required) == met


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["A100"], "is not K=V"),
        (["site>=3"], "is not K=V"),
        (["model!=T4"], "is not K=V"),
        (["model="], "1 to 200 characters"),
        (["vendor=nvida"], "did you mean nvidia"),
        (["capability=80"], "such as 8.0"),
        (["gpu_memory=40"], "40"),
        (["model=T4", "gpu_model=A100"], "model=A,B"),
        ([f"k{n}=v" for n in range(33)], "at most 32"),
    ],
)
def test_a_bad_requirement_is_refused(words, cause):
    with pytest.raises(BadInput, match=cause):
        requirements.parse(words)
