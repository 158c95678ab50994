import gc
import json
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from oracles import parse, unoptimised_onnxruntime
from small_models import BODY, HEAD, HISTORY, TOTAL, assert_close, build, mlp, mlp_answer, normal

import ingot

X = normal(8, 24)


@pytest.fixture(scope="module")
def model():
    return ingot.compile(mlp(), dims={"batch": (1, 64)}, threads=2)


def test_reports_memory_for_given_shapes_and_for_the_top_of_the_ranges(model):
    top, given = model.memory(), model.memory({"x": (8, 24)})
    assert given.workspace.nbytes < model.memory({"x": (64, 24)}).workspace.nbytes
    assert model.memory({"x": (64, 24)}).workspace.nbytes <= top.workspace.nbytes
    assert 8 * 64 * 4 <= given.lower_bound <= min(given.workspace.nbytes, given.without_reuse)
    assert (given.outputs[0].shape, given.outputs[0].nbytes) == ((8, 20), 640)
    assert [(r.name, r.device, r.movable) for r in top.regions[:3]] == [
        ("weights", "cpu", False),
        ("state", "cpu", False),
        ("workspace", "cpu", True),
    ]
    assert (top.state.nbytes, top.growable.nbytes) == (0, 0)
    for shapes in ({"x": (65, 24)}, {"x": (-1, 24)}, {"x": (8,)}, {"z": (8, 24)}):
        with pytest.raises(ingot.InvalidArgument):
            model.memory(shapes)


def test_names_the_dims_that_have_no_bound():
    text = "g (float[n, 4] x) => (int64[2, ?] y) { t = Tanh(x) y = NonZero(t) }"
    model = ingot.compile(build(text))
    assert (model.memory().workspace.nbytes, model.memory().workspace.unbounded) == (None, ("n",))
    assert (model.inputs[0].nbytes, model.inputs[0].range) == (None, ((0, None), (4, 4)))
    assert model.memory({"x": (3, 4)}).growable.nbytes is None


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_a_run_stays_inside_a_workspace_of_the_reported_size(model, batch):
    x = normal(batch, 24)
    size = model.memory({"x": x.shape}).workspace.nbytes
    for start in (16, 32, 48, 64):
        memory = np.full(size + 128, 0xAB, np.uint8)
        context = model.context(workspace=memory[start : start + size])
        assert_close(context.run({"x": x})["y"], mlp_answer(x))
        assert set(memory[:start]) == set(memory[start + size :]) == {0xAB} != set(memory)
    with pytest.raises(ingot.InvalidArgument, match=f"at least {size} bytes.* got {size - 1}"):
        model.context(workspace=bytearray(size - 1)).run({"x": x})


def test_a_workspace_moves_and_is_shared(model):
    other = ingot.compile(mlp(head=-HEAD), dims={"batch": 8})
    first, second = model.context(), other.context()
    size = max(m.memory().workspace.nbytes for m in (model, other))
    for _ in range(3):
        memory = np.empty(size, np.uint8)
        first.set_workspace(memory)
        second.set_workspace(memory)
        assert_close(first.run({"x": X})["y"], mlp_answer(X))
        assert_close(second.run({"x": X})["y"], -mlp_answer(X))


def test_a_refused_workspace_leaves_the_earlier_one_in_force(model):
    size = model.memory().workspace.nbytes
    memory = np.zeros(size, np.uint8)
    context, alive = model.context(workspace=memory), weakref.ref(memory)
    del memory
    large = np.zeros(2 * size, np.uint8)
    for wrong in (large[:16], large[1:], large[::2], bytes(size), "text"):
        with pytest.raises(ingot.InvalidArgument, match="workspace"):
            context.set_workspace(wrong)
    gc.collect()
    assert_close(context.run({"x": X})["y"], mlp_answer(X))
    assert alive().any()
    context.set_workspace(None)
    assert alive() is None


def test_outputs_are_written_in_place(model):
    y = np.empty((8, 20), np.float32)
    assert model.run({"x": X}, out={"y": y})["y"] is y
    assert_close(y, mlp_answer(X))
    model.context().run({"x": -X}, out={"y": memoryview(y)})
    model.run({"x": X})
    assert_close(y, mlp_answer(-X))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"y": np.empty((8, 21), np.float32)}, r'"y": expected shape \[8,20\], got \[8,21\]'),
        ({"y": np.empty((8, 20))}, "expected float32, got float64"),
        ({"y": np.empty((20, 8), np.float32).T}, "contiguous"),
        ({"y": np.frombuffer(bytes(640), np.float32).reshape(8, 20)}, "writable"),
        ({"y": X.ravel()[32:].reshape(8, 20)}, 'output "y" at .* overlaps input "x"'),
        ({"y": [0.0]}, "cannot use the memory of this list"),
        ({"z": np.empty((8, 20), np.float32)}, 'no output "z"'),
    ],
)
def test_refuses_wrong_outputs(model, out, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        model.run({"x": X}, out=out)


def test_refuses_a_workspace_that_overlaps_a_tensor(model):
    memory = np.zeros(model.memory().workspace.nbytes, np.float32)
    with pytest.raises(ingot.InvalidArgument, match=r'workspace at .* overlaps input "x"'):
        model.context(workspace=memory).run({"x": memory[-24:].reshape(1, 24)})


def test_finds_every_overlap_among_many_tensors():
    nodes = " ".join(f"y{i} = Neg(x{i})" for i in range(3))
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(3))
    model = ingot.compile(build(f"g ({inputs}) => (y0, y1, y2) {{ {nodes} }}"))
    memory, random = np.zeros(40, np.float32), np.random.default_rng(0)
    for _ in range(300):
        lengths = [*random.integers(7, size=3)] * 2
        parts = [
            memory[at : at + n] for at, n in zip(random.integers(34, size=6), lengths, strict=True)
        ]
        clash = any(np.shares_memory(parts[i], other) for i in range(3, 6) for other in parts[:i])
        with pytest.raises(ingot.InvalidArgument, match="overlaps") if clash else nullcontext():
            model.run(
                {f"x{i}": parts[i] for i in range(3)}, {f"y{i}": parts[3 + i] for i in range(3)}
            )


def test_results_that_are_let_go_are_reused_and_others_stay():
    wide = ingot.compile(mlp())
    kept, addresses = [], set()
    for seed in range(30):
        x = normal(500, 24, seed=seed)
        kept = [*kept[-4:], (x, wide.run({"x": x})["y"])]
        addresses.add(kept[-1][1].ctypes.data)
        for earlier, y in kept:
            assert_close(y, mlp_answer(earlier))
    assert len(addresses) == 6


def test_two_threads_in_one_context_are_an_error(model):
    context = model.context()

    class Intruder:
        """Has another thread use the context in the midst of a run."""

        def __dlpack_device__(self):
            with ThreadPoolExecutor(1) as pool:
                self.error = pool.submit(context.run, {"x": X}).exception()
            return X.__dlpack_device__()

        __dlpack__ = X.__dlpack__

    intruder = Intruder()
    assert_close(context.run({"x": intruder})["y"], mlp_answer(X))
    assert "in use by another thread" in str(intruder.error)


@pytest.fixture
def bare(tmp_path):
    ingot.compile(mlp(), unbound=["*"]).save(tmp_path / "bare.ingot")
    assert (tmp_path / "bare.ingot").stat().st_size < HEAD.nbytes
    return tmp_path / "bare.ingot"


def test_weights_are_read_in_place_and_shared(bare):
    weights = {"body": BODY.copy(), "head": HEAD.copy()}
    models = [ingot.load(bare, weights=weights) for _ in range(2)]
    assert [(w.name, w.shape) for w in models[0].unbound_weights] == [
        ("body", (24, 64)),
        ("head", (64, 20)),
    ]
    assert [desc.name for desc in models[0].inputs] == ["x"]
    weights["head"] *= 2
    del weights
    gc.collect()
    for model in models:
        assert_close(model.run({"x": X})["y"], 2 * mlp_answer(X))


@pytest.mark.parametrize("pack_body", [False, True])
@pytest.mark.parametrize("pack_head", [False, True])
def test_a_head_is_swapped_between_runs(bare, pack_body, pack_head):
    model = ingot.load(bare, weights={"body": BODY, "head": HEAD}, pack=pack_body)
    context = model.context()
    assert_close(context.run({"x": X})["y"], mlp_answer(X))
    head = -HEAD
    model.bind({"head": head}, pack=pack_head)
    assert_close(context.run({"x": X})["y"], -mlp_answer(X))
    head *= 2
    assert_close(context.run({"x": X})["y"], mlp_answer(X) * (-1 if pack_head else -2))

    alive = weakref.ref(head)
    del head
    model.bind({"head": HEAD})
    assert alive() is None


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (HEAD.astype(np.float16), '"head": expected float32, got float16'),
        (HEAD[:63], r'"head": expected shape \[64,20\], got \[63,20\]'),
        (np.asfortranarray(HEAD), "contiguous"),
    ],
)
def test_a_refused_weight_leaves_all_earlier_ones_in_force(bare, head, message):
    model = ingot.load(bare, weights={"body": BODY})
    with pytest.raises(ingot.InvalidArgument, match='weight "head" is not bound'):
        model.run({"x": X})
    with pytest.raises(ingot.InvalidArgument, match='no weight "x" to bind'):
        model.bind({"x": X})
    model.bind({"head": HEAD})
    with pytest.raises(ingot.InvalidArgument, match=message):
        model.bind({"body": -BODY, "head": head})
    assert_close(model.run({"x": X})["y"], mlp_answer(X))


@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "side", "stride"),
    [
        (64, 40, 3, 33, 1),
        (70, 33, 3, 6, 1),
        (17, 48, 3, 2, 1),
        (3, 20, 7, 19, 2),
        (2, 17, 13, 15, 1),
    ],
)
def test_bound_filters_are_read_anew_in_each_run(channels, filters, kernel, side, stride):
    x = normal(2, channels, side, side)
    text = f"""g (float{list(x.shape)} x) => (y) {{
        c = Conv <strides = [{stride}, {stride}], pads = [1, 1, 1, 1]> (x, w)  y = Relu(c)
    }}"""

    def expected(w):
        return unoptimised_onnxruntime(parse(text, w=w), {"x": x})[0]

    w = normal(filters, channels, kernel, kernel) / (kernel * channels)
    model = ingot.compile(build(text, w=w), unbound=["w"], threads=2)
    model.bind({"w": w})
    assert_close(model.run({"x": x})["y"], expected(w))
    w *= -1
    assert_close(model.run({"x": x})["y"], expected(w))
    model.bind({"w": w}, pack=True)
    assert_close(model.run({"x": x})["y"], expected(w))


def test_weights_come_from_a_safetensors_file(bare, tmp_path):
    ends = [0, BODY.nbytes, BODY.nbytes + HEAD.nbytes]
    entries = {
        name: {"dtype": "F32", "shape": weight.shape, "data_offsets": ends[i : i + 2]}
        for i, (name, weight) in enumerate({"body": BODY, "head": HEAD}.items())
    }
    header = json.dumps({"__metadata__": {}, **entries}).ljust(256).encode()
    data = len(header).to_bytes(8, "little") + header + BODY.tobytes() + HEAD.tobytes()
    (tmp_path / "whole").write_bytes(data)
    (tmp_path / "cut").write_bytes(data[:-4])
    model = ingot.load(bare, weights=ingot.map_safetensors(tmp_path / "whole"))
    assert_close(model.run({"x": X})["y"], mlp_answer(X))
    with pytest.raises(ingot.InvalidFile):
        ingot.map_safetensors(tmp_path / "cut")


def test_state_stays_in_its_context(tmp_path):
    ingot.compile(TOTAL, states={"sum": "new_sum"}, dims={"batch": (1, 4)}).save(tmp_path / "m")
    model = ingot.load(tmp_path / "m")
    assert [d.name for d in model.inputs + model.outputs + model.states] == ["x", "before", "sum"]
    assert model.memory().state.nbytes == 2 * 4 * 2 * 4
    context, other, x = model.context(), model.context(), normal(3, 2)
    for step in range(3):
        assert_close(context.run({"x": x})["before"], step * x)
    assert_close(other.run({"x": x})["before"], 0 * x)

    for refused in (
        lambda: context.run({"x": normal(2, 2)}),
        lambda: context.run({"x": x, "sum": x}),
        lambda: context.set_state("sum", normal(3, 3)),
        lambda: context.get_state("x"),
        lambda: model.run({"x": x}),
    ):
        with pytest.raises(ingot.Error):
            refused()
    assert_close(context.get_state("sum"), 3 * x)
    context.set_state("sum", -x)
    assert_close(context.run({"x": x})["before"], -x)
    context.reset_state()
    assert context.run({"x": [[1, 2]]})["before"].tolist() == [[0, 0]]


def test_a_state_may_grow_up_to_its_range():
    context = ingot.compile(HISTORY, states={"seen": "all"}, dims={"past": (0, 4)}).context()
    rows = normal(6, 2)
    for end in (2, 4, 6):
        assert_close(context.run({"x": rows[end - 2 : end]})["sum"][0], rows[:end].sum(0))
    with pytest.raises(ingot.InvalidArgument, match=r"past is 6, outside its range 0\.\.4"):
        context.run({"x": rows[:1]})
    assert_close(context.get_state("seen"), rows)


@pytest.mark.parametrize("states", [{"x": "nothing"}, {"nothing": "y"}, {"x": "y"}])
def test_refuses_a_state_that_cannot_be(states):
    with pytest.raises(ingot.InvalidArgument):
        ingot.compile(mlp(), states=states)


@pytest.mark.parametrize("least", [1, 7])
def test_a_budget_is_met_in_slices(tmp_path, least):
    options = {"dims": {"batch": (least, 1000)}, "threads": 2}
    with pytest.raises(ingot.InvalidArgument, match="smallest") as refusal:
        ingot.compile(mlp(), max_workspace=100, **options)
    smallest = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    for budget in (smallest, smallest + 5000):
        ingot.compile(mlp(), max_workspace=budget, **options).save(tmp_path / "m")
        model = ingot.load(tmp_path / "m", threads=2)
        assert model.memory().workspace.nbytes <= budget < 1000 * 64 * 4
        for batch in (least, 8, 15, 1000):
            x = normal(batch, 24)
            workspace = bytearray(model.memory({"x": x.shape}).workspace.nbytes)
            assert len(workspace) <= budget
            assert_close(model.context(workspace).run({"x": x})["y"], mlp_answer(x))


def between_products(middle, **options):
    source = build(
        f"g (float[batch, 4] x) => (y) {{ t = MatMul(x, w) {middle} y = MatMul(m, w) }}",
        w=normal(4, 4),
        zero=np.array([0]),
        minus_one=np.array([-1]),
        far_left=np.array([-(2**62)]),
        columns=np.array([3, 0, 0, 1]),
        **{name: np.array(n) for name, n in {"start": 0, "one": 1, "four": 4}.items()},
    )
    return ingot.compile(source, dims={"batch": (1, 100_000)}, threads=1, **options)


ITEM_NUMBERS = (
    "s = Shape(t) n = Gather(s, start) r = Range(start, n, one) i = Unsqueeze(r, minus_one)"
)
FLAT_INDICES = f"{ITEM_NUMBERS} flat = Reshape(t, minus_one) o = Mul(i, four) j = Add(o, columns)"


@pytest.mark.parametrize(
    "mixing",
    [
        "m = Softmax<axis = 0>(t)",
        "s = ReduceSum(t, zero) m = Add(t, s)",
        "axis = Squeeze(zero) m = CumSum(t, axis)",
        "m = Slice(t, minus_one, far_left, zero, minus_one)",
        "u = Transpose(t) gram = MatMul(u, t) m = MatMul(t, gram)",
        "u = Transpose(t) s = Shape(t) m = Reshape(u, s)",
        "n = Shape<end = 1>(t) f = Cast<to = 1>(n) c = CumSum(t, one) m = Mul(c, f)",
        f"{ITEM_NUMBERS} f = Cast<to = 1>(i) m = Mul(t, f)",
        f"{ITEM_NUMBERS} j = Add(i, minus_one) m = GatherND(t, j)",
        f"{FLAT_INDICES} k = Add(j, minus_one) m = Gather(flat, k)",
    ],
)
def test_items_that_depend_on_each_other_are_never_sliced(mixing):
    with pytest.raises(ingot.InvalidArgument, match="no batch of independent items"):
        between_products(mixing, max_workspace="64KiB")


@pytest.mark.parametrize(
    "middle",
    [
        "m = LogSoftmax<axis = 1>(t)",
        "m = CumSum(t, one)",
        "u = Transpose(t) v = Tanh(u) m = Transpose(v)",
        f"{ITEM_NUMBERS} m = GatherND(t, i)",
        f"{FLAT_INDICES} m = Gather(flat, j)",
    ],
)
def test_independent_items_give_the_same_answers_in_slices(middle):
    inputs = {"x": normal(10_001, 4)}
    whole = between_products(middle, opt="none").run(inputs)["y"]
    assert_close(between_products(middle, max_workspace="64KiB").run(inputs)["y"], whole)
