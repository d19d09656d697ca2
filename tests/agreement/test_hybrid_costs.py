"""What a placement takes: of each card, of pinned RAM, of the mapped file and of the bus."""

import gguf
import pytest

from tests.agreement.cases import F32_LIMIT, Case, divergence, recorded_logits, recorded_tokens
from tests.agreement.placements import PLACEMENTS, TWO_CARDS, describe, emulated_rows, placement
from tests.agreement.programs import probe_rows, sequence
from tests.emulator.harness import Report
from tests.models.gguf_form import MIX

TIED, UNTIED = Case("qwen3moe-tied"), Case("qwen35moe-2", MIX)

# As kernels/backend.h and kernels/gpu.h have them.
GRAIN, CARD_PAGE, CONTEXT, CODE = 256, 2 << 20, 128 << 20, 128 << 20


def rounded(size, unit):
    return -(-size // unit) * unit


def placed(workshop, case, name):
    return placement(name, workshop.model(case.model).geometry.layers)


def split_at(report, mark):
    """The report as it stood at each such mark of the probe."""
    return [Report(report.events[:i]) for i, e in enumerate(report.events) if e["event"] == mark]


def joined(ranges):
    result = []
    for start, size in sorted(ranges):
        if result and sum(result[-1]) == start:
            result[-1][1] += size
        else:
            result.append([start, size])
    return result


@pytest.mark.parametrize("name", PLACEMENTS)
@pytest.mark.parametrize("case", [TIED, UNTIED], ids=str)
def test_each_matrix_of_the_file_has_one_home(workshop, case, name):
    g, where = workshop.model(case.model).geometry, placed(workshop, case, name)
    homes, last = where.homes(g.layers), len(where.gpus) - 1
    ranges = {home: [] for home in (None, *range(last + 1))}
    for tensor in gguf.GGUFReader(workshop.gguf(case)).tensors:
        parts = tensor.name.split(".")
        if any(word in tensor.name for word in ("norm", "ssm_conv1d", "ssm_dt")):
            continue  # copied when the model is bound
        if parts[0] != "blk":
            home = last if parts[0] == "output" or g.tied else None
        elif int(parts[1]) < g.layers and parts[2] != "ssm_a":
            home = homes[int(parts[1])][parts[2].endswith("_exps")]
        else:
            continue
        ranges[home].append((int(tensor.data_offset), int(tensor.n_bytes)))

    plan = describe(workshop.gguf(case), ["1"], where.options)
    on_cpu = ranges.pop(None)
    assert plan["read_by_cpu"] == joined(on_cpu)
    assert plan["on_gpu_only"] == joined(r for gpu in ranges.values() for r in gpu)
    assert plan["cpu"]["dense"] + plan["cpu"]["experts"] == sum(size for _, size in on_cpu)


@pytest.mark.parametrize("name", PLACEMENTS)
@pytest.mark.parametrize("case", [TIED, UNTIED], ids=str)
def test_footprint_is_what_is_reserved(workshop, emulator, case, name):
    options, sequences = placed(workshop, case, name).options, ["1,2,3,4,5", "6,7"]
    machine = emulator(cards=TWO_CARDS, kernels="skip")
    emulated_rows(machine, workshop.gguf(case), sequences, ["--no-arena", *options])
    plan, report = describe(workshop.gguf(case), sequences, options), machine.report()

    def taken(events):
        return sum(rounded(event["bytes"], GRAIN) for event in events)

    assert taken(report.of_kind("pinning")) == plan["pinned"]
    for card, held in enumerate(plan["gpus"]):
        allocations = [e for e in report.of_kind("allocation") if e["card"] == card]
        assert taken(allocations) == sum(held.values())


@pytest.mark.parametrize("name", ["some-experts", "two-gpus"])
def test_cards_of_exactly_the_planned_size_survive_a_full_context(workshop, emulator, name):
    """The probe asks for no more pages, slots, tokens and outputs than it uses at once."""
    model = workshop.gguf(TIED)
    sequences = [sequence(recorded_tokens(TIED)[0, :64])] * 3
    options = ["--chunks=16", "--outputs=2", *placed(workshop, TIED, name).options]
    plan = describe(model, sequences, options)
    sizes = [rounded(sum(held.values()), CARD_PAGE) + CONTEXT + CODE for held in plan["gpus"]]

    # cuBLAS is made to take all that our own kernels leave of the allowance for code.
    roomy = emulator(kernels="skip")
    emulated_rows(roomy, model, ["1"], ["--gpus=1,0"])
    cublas = CODE - rounded(sum(e["bytes"] for e in roomy.report().of_kind("load")), CARD_PAGE)

    def machine_of(totals):
        return emulator(cards=[f"rtx2060:{n}" for n in totals], context=CONTEXT, cublas=cublas)

    machine = machine_of(sizes)
    wanted = [position for position in range(64) if position % 16 >= 14]
    expected = recorded_logits(TIED.model, "transformers")[0, wanted]
    for rows in emulated_rows(machine, model, sequences, options):
        assert divergence(expected, rows[wanted]) < F32_LIMIT
    report = machine.report()
    assert report.peak_bytes == dict(enumerate(sizes))
    assert report.allocations == split_at(report, "started")[0].allocations

    smaller = machine_of([*sizes[:-1], sizes[-1] - CARD_PAGE])
    with pytest.raises(RuntimeError, match=r"a card is full: cannot open device GPU-\S+ with the"):
        emulated_rows(smaller, model, sequences, options)
    assert not smaller.report().of_kind("started")


@pytest.mark.parametrize("name", PLACEMENTS)
def test_only_activations_cross_the_bus_in_decode(workshop, emulator, name):
    case = Case("qwen35moe-2", MIX)
    g, where = workshop.model(case.model).geometry, placed(workshop, case, name)
    machine = emulator(cards=TWO_CARDS, kernels="skip")
    # Lone tokens at positions 1 and 2, and at 1023, 1024 (which starts a page) and 1025.
    options = ["--chunks=1,1,1,510,510,1,1,1", "--outputs=1", *where.options]
    emulated_rows(machine, workshop.gguf(case), [",".join(["1"] * 1026)], options)
    totals = [report.counters for report in split_at(machine.report(), "stepped")]
    early, late, new_page, later = (totals[i] - totals[i - 1] for i in (2, 5, 6, 7))

    homes, gpus, row = where.homes(g.layers), len(where.gpus), 4 * g.width
    on_gpu = [layer for layer, (dense, _) in enumerate(homes) if dense is not None]
    cpu_experts = sum(homes[layer][1] is None for layer in on_gpu)
    cpu_attention = sum(where.cpu_kv and not g.is_deltanet(layer) for layer in on_gpu)
    projected = 4 * g.head_size * (2 * g.heads + 2 * g.kv_heads)
    up = (gpus + cpu_experts) * row + cpu_attention * 4 * g.heads * g.head_size
    down = (gpus - 1) * row + cpu_experts * (row + 12 * g.experts_used) + cpu_attention * projected

    for step in (early, late, later):
        assert step.bytes_to_device == early.bytes_to_device
        assert step.bytes_to_host == down + 4 * g.vocab
        assert step.synchronizations == gpus + cpu_experts + cpu_attention
    assert up < early.bytes_to_device <= up + gpus * (3 * GRAIN + 4 * g.rotary)
    assert new_page.bytes_to_device - early.bytes_to_device == (0 if where.cpu_kv else 4)


def test_a_step_with_shortlists_waits_once_and_fetches_no_row(workshop, emulator):
    machine = emulator(kernels="skip")
    options = ["--chunks=1", "--shortlists", *placed(workshop, UNTIED, "whole").options]
    emulated_rows(machine, workshop.gguf(UNTIED), ["1,2,3"], options)
    *_, before, after = (report.counters for report in split_at(machine.report(), "stepped"))
    assert (after - before).synchronizations == 1
    assert (after - before).bytes_to_host == 4 + 256 * 8  # one moe_shortlist


@pytest.mark.parametrize("name", ["whole", "cpu-experts", "everything"])
@pytest.mark.parametrize("launch", [1, 12, 40])
def test_a_failed_card_fails_the_step(workshop, emulator, name, launch):
    machine = emulator(cards=TWO_CARDS, fail_launch=launch)
    options = ["--chunks=1", *placed(workshop, TIED, name).options]
    with pytest.raises(RuntimeError, match=r"with 1:\nlogits: device GPU-\S+ failed: .* \(lost\)"):
        emulated_rows(machine, workshop.gguf(TIED), ["1,2,3,4,5,6,7,8"], options)


@pytest.mark.parametrize(
    ("settings", "option", "cause"),
    [
        ({"fail_pinning": 4}, "--chunks=1", r"device GPU-\S+ failed: .* pinning RAM"),
        ({"fail_allocation": 30}, "--no-arena", r"device GPU-\S+ failed: .* reserving its memory"),
        ({}, "--interrupt-upload=9", "the upload was interrupted"),
    ],
    ids=["pinning", "allocation", "interrupted"],
)
def test_a_failed_start_says_why_and_gives_all_back(workshop, emulator, settings, option, cause):
    machine = emulator(cards=TWO_CARDS, **settings)
    options = [option, *placed(workshop, TIED, "two-gpus").options]
    with pytest.raises(RuntimeError, match=cause):
        emulated_rows(machine, workshop.gguf(TIED), ["1"], options)
    report = machine.report()
    assert len(report.of_kind("free")) >= len(report.of_kind("allocation")) > 0


@pytest.mark.parametrize(
    ("gpus", "cause"),
    [
        ("3,0", "more layers than the model's 2"),
        ("1,1,2,2", "more layers than the model's 2"),
        ("2,2,0,0", "GPU 1 is given no layer"),
        ("1,2", "GPU 0 is given the experts of 2 layers, but it has 1"),
        ("2,2", "on GPU 0, but no card is named"),
    ],
)
def test_an_impossible_placement_is_refused(workshop, gpus, cause):
    with pytest.raises(RuntimeError, match=cause):
        probe_rows(workshop.gguf(TIED), ["1"], [f"--gpus={gpus}"])
