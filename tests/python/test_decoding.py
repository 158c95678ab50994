"""Caches that grow in place, and a small random decoder, against ONNX Runtime."""

import numpy as np
import pytest
from oracles import assert_same, compiled, ints, normal, parse, unoptimised_onnxruntime

import ingot

CACHE = {"past_*": "present_*"}
VOCABULARY, WIDTH, HEADS, GROUPS, SIZE = 100, 96, 6, 2, 16


def decoder():
    """One layer with rotary embeddings, grouped heads and a tied head, as PyTorch exports it."""

    def heads(x):
        return f"""
        {x}_flat = MatMul(embedded, w_{x})
        {x}_split = Reshape({x}_flat, in_heads)
        {x} = Transpose<perm = [0, 2, 1, 3]>({x}_split)"""

    def rotated(x):
        return f"""
        {x}_1 = Slice({x}, zero, half, last)
        {x}_2 = Slice({x}, half, size, last)
        {x}_minus = Neg({x}_2)
        {x}_turned = Concat<axis = -1>({x}_minus, {x}_1)
        {x}_cos = Mul({x}, cos)
        {x}_sin = Mul({x}_turned, sin)
        {x}_rotated = Add({x}_cos, {x}_sin)"""

    def cached(x, new):
        return f"""
        present_{x} = Concat<axis = 2>(past_{x}, {new})
        {x}_5 = Unsqueeze(present_{x}, two)
        {x}_wide = Expand({x}_5, repeats)
        {x}_all = Reshape({x}_wide, all_heads)"""

    cache = f"float[batch, {GROUPS}, past, {SIZE}]"
    text = f"""decoder (int64[batch, tokens] ids, int64[tokens] positions,
        float[tokens, total] mask, {cache} past_k, {cache} past_v)
        => (float[] logits, float[] present_k, float[] present_v) {{
        embedded = Gather(table, ids)
        angle = Gather(angles, positions)
        cos = Cos(angle)
        sin = Sin(angle)
        {heads("q")} {heads("k")} {heads("v")} {rotated("q")} {rotated("k")}
        {cached("k", "k_rotated")} {cached("v", "v")}
        k_across = Transpose<perm = [0, 1, 3, 2]>(k_all)
        scores = MatMul(q_rotated, k_across)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        mixed = MatMul(weights, v_all)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(by_token, in_rows)
        hidden = MatMul(joined, w_o)
        sum = Add(hidden, embedded)
        head = Transpose(table)
        logits = MatMul(sum, head)
    }}"""
    widths = {"q": WIDTH, "k": GROUPS * SIZE, "v": GROUPS * SIZE, "o": WIDTH}
    return parse(
        text,
        **{f"w_{x}": normal(WIDTH, n, seed=ord(x)) / 16 for x, n in widths.items()},
        table=normal(VOCABULARY, WIDTH),
        angles=normal(200, SIZE),
        zero=ints(0),
        two=ints(2),
        last=ints(-1),
        half=ints(SIZE // 2),
        size=ints(SIZE),
        in_heads=ints(0, 0, -1, SIZE),
        in_rows=ints(0, 0, WIDTH),
        repeats=ints(1, 1, HEADS // GROUPS, 1, 1),
        all_heads=ints(0, HEADS, -1, SIZE),
    )


def step(past, tokens, batch=2):
    positions = np.arange(past, past + tokens)
    return {
        "ids": np.random.default_rng(past).integers(VOCABULARY, size=(batch, tokens)),
        "positions": positions,
        "mask": np.float32(np.where(np.arange(past + tokens) <= positions[:, None], 0, -np.inf)),
    }


def empty_cache(batch=2):
    return {name: normal(batch, GROUPS, 0, SIZE) for name in ("past_k", "past_v")}


def advance(model, inputs, cache):
    """Runs ONNX Runtime, and updates the cache."""
    result, cache["past_k"], cache["past_v"] = unoptimised_onnxruntime(model, inputs | cache)
    return result


def assert_holds(context, cache):
    assert_same([context.get_state(name) for name in cache], list(cache.values()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"opt": "none"},
        {"threads": 3},
        {"dims": {"batch": 2, "past": (0, 99), "tokens": (1, 60)}},
    ],
)
def test_decodes_as_onnxruntime_does(options):
    model, cache = decoder(), empty_cache()
    context = compiled(model, states=CACHE, **options).context()
    for tokens in [5, 1, 1, 1, 1, 2, 3, 50, 1, 1]:
        inputs = step(cache["past_k"].shape[2], tokens)
        assert_same(context.run(inputs)["logits"], advance(model, inputs, cache), atol=2e-4)
    assert_holds(context, cache)


def test_a_token_copies_no_cache():
    ranges = {"batch": 1, "past": (0, 4999), "tokens": 1, "total": (1, 5000)}
    memory = compiled(decoder(), states=CACHE, dims=ranges, threads=1).memory()
    keys = GROUPS * 5000 * SIZE * 4
    assert memory.state.nbytes == 2 * keys
    assert memory.workspace.nbytes < keys / 2


def test_a_cache_can_be_read_set_and_reset_between_tokens():
    model, cache = decoder(), empty_cache()
    context = compiled(model, states=CACHE).context()

    def run(tokens, batch=2):
        inputs = step(cache["past_k"].shape[2], tokens, batch)
        assert_same(context.run(inputs)["logits"], advance(model, inputs, cache), atol=2e-4)
        assert_holds(context, cache)

    for tokens in (5, 1, 4):
        run(tokens)
    cache = {name: value[:1, :, :3] for name, value in cache.items()}
    for name, value in cache.items():
        context.set_state(name, value)
    run(2, batch=1)
    context.reset_state()
    cache = empty_cache(3)
    run(3, batch=3)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_failed_run_leaves_a_growing_state_as_it_was(axis):
    def shape(size):
        return [size if a == axis else 3 for a in range(3)]

    model = parse(
        f"""grow (float{shape("new")} x, float{shape("past")} seen, int64[1] index)
        => (float[] picked, float[] all) {{
        all = Concat<axis = {axis}>(seen, x)
        picked = Gather<axis = {axis}>(all, index)
    }}""".replace("'", "")
    )
    context = compiled(model, states={"seen": "all"}).context()
    seen = normal(*shape(0))
    for count in (3, 1, 0, 2, 40, 1):
        x = normal(*shape(count), seed=seen.size)
        with pytest.raises(ingot.Error, match="out of range"):
            context.run({"x": normal(*shape(count * 9)), "index": ints(1000)})
        if count != 2:
            assert_same(context.get_state("seen"), seen)
        seen = np.concatenate([seen, x], axis)
        assert_same(context.run({"x": x, "index": ints(1)})["picked"], seen.take([1], axis))


def grouped_attention(window):
    cache = f"float[batch, {GROUPS}, past, {SIZE}]"
    return parse(
        f"""grouped (float[batch, tokens, {WIDTH}] q, float[batch, tokens, {GROUPS * SIZE}] k,
        float[batch, tokens, {GROUPS * SIZE}] v, int32[batch] last, int64[batch, total] mask,
        int64[1] index, {cache} past_k, {cache} past_v)
        => (float[] y, float[] present_k, float[] present_v) {{
        sizes = Shape(mask)
        length = Gather(sizes, one)
        total = Cast<to = 6>(length)
        all, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = {HEADS},
            kv_num_heads = {GROUPS}, do_rotary = 1, local_window_size = {window}>
            (q, k, v, past_k, past_v, last, total, cos, sin)
        y = Gather<axis = 1>(all, index)
    }}""",
        one=np.int64(1),
        cos=np.cos(normal(32, SIZE // 2)),
        sin=np.sin(normal(32, SIZE // 2)),
    )


@pytest.mark.parametrize("window", [-1, 3])
@pytest.mark.parametrize("padding", [0, 2])
def test_group_query_attention_grows_its_cache_in_place(window, padding):
    model, cache = grouped_attention(window), empty_cache()
    context = compiled(model, states=CACHE).context()
    for tokens in (6, 1, 1, 1, 1):
        total = cache["past_k"].shape[2] + tokens
        inputs = {
            "q": normal(2, tokens, WIDTH, seed=total),
            "k": normal(2, tokens, GROUPS * SIZE, seed=total),
            "v": normal(2, tokens, GROUPS * SIZE, seed=total + 100),
            "last": np.int32([total - 1, total - 1 - padding]),
            "mask": np.ones((2, total), np.int64),
            "index": ints(tokens // 2),
        }
        with pytest.raises(ingot.Error, match="out of range"):
            context.run(inputs | {"index": ints(9), "last": np.int32([total - 1, 0])})
        if tokens == 1:
            assert_holds(context, cache)
        assert_same(context.run(inputs)["y"], advance(model, inputs, cache))
    ranges = {"batch": 1, "past": (0, 4999), "tokens": 1, "total": (1, 5000)}
    memory = compiled(model, states=CACHE, dims=ranges, threads=1).memory()
    assert memory.state.nbytes == 2 * GROUPS * 5000 * SIZE * 4 > 4 * memory.workspace.nbytes


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("weights", "bits", "error"), [("int8", 8, 0.012), ("int4", 4, 0.12)])
def test_quantises_a_decoder_and_shares_its_tied_table(weights, bits, error, tmp_path):
    model, cache = decoder(), empty_cache()
    compiled(model, states=CACHE, weights=weights).save(tmp_path / "m.ingot")
    engine = ingot.load(tmp_path / "m.ingot")
    count = WIDTH * (VOCABULARY + 2 * WIDTH + 2 * GROUPS * SIZE)
    angles = 200 * SIZE * 4
    assert engine.memory().weights.nbytes - angles < 1.05 * count * (bits + 0.5) / 8
    context = engine.context()
    for tokens in (20, 1, 1):
        inputs = step(cache["past_k"].shape[2], tokens)
        assert relative_error(context.run(inputs)["logits"], advance(model, inputs, cache)) < error


def product(matrix, **options):
    depth = len(matrix)
    model = parse(f"p (float[n, {depth}] x) => (float[] y) {{ y = MatMul(x, w) }}", w=matrix)
    return compiled(model, **options)


@pytest.mark.parametrize("size", [1e-12, 1e-5, 1, 1e12])
@pytest.mark.parametrize(("weights", "error"), [("int8", 0.0056), ("int4", 0.085)])
def test_quantises_weights_of_any_size_no_worse_than_rounding_does(size, weights, error):
    """The bounds are the errors of rounding normal numbers in blocks of 32."""
    matrix = normal(70, 50) * np.float32(size)
    matrix[:, 3] = 0
    restored = product(matrix, weights=weights).run({"x": np.eye(70, dtype=np.float32)})["y"]
    assert relative_error(restored / size, matrix / size) < error
    assert not restored[:, 3].any()


def test_leaves_weights_that_are_not_finite_as_they_are():
    matrix = normal(64, 32)
    matrix[5, 5] = np.inf
    x = normal(2, 64)
    assert_same(product(matrix, weights="int4").run({"x": x})["y"], x @ matrix)


@pytest.mark.parametrize(("width", "least", "most"), [(320, 1e-3, 0.0056), (128, 0, 0)])
def test_rounds_an_embedding_to_eight_bits_and_leaves_a_narrow_table_exact(width, least, most):
    table, ids = normal(1024, width), ints(0, 17, -1)
    model = parse("g (int64[n] ids) => (float[] y) { y = Gather(table, ids) }", table=table)
    rows = compiled(model, weights="int4").run({"ids": ids})["y"]
    assert least <= relative_error(rows, table[ids]) <= most


def n_bits(bits, level, scales):
    codes = np.random.default_rng(0).integers(256, size=(40, 4, 4 * bits), dtype=np.uint8)
    text = f"""n_bits (float[n, 128] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits<K = 128, N = 40, bits = {bits}, block_size = 32,
            accuracy_level = {level}>(x, codes, scales)
    }}"""
    return parse(text, codes=codes, scales=scales)


@pytest.mark.parametrize("bits", [4, 8])
def test_matmul_n_bits_stays_packed_and_keeps_to_its_accuracy_level(bits):
    scales, inputs = normal(40, 4), {"x": normal(3, 128)}
    [exact] = unoptimised_onnxruntime(n_bits(bits, 0, scales), inputs)
    assert relative_error(compiled(n_bits(bits, 0, scales)).run(inputs)["y"], exact) < 1e-6
    engine = compiled(n_bits(bits, 4, scales))
    assert engine.memory().weights.nbytes == 48 * 128 * (bits + 1) / 8  # in whole panels
    assert relative_error(engine.run(inputs)["y"], exact) < 0.006  # the error of 8-bit blocks


def test_matmul_n_bits_refuses_too_few_scales():
    with pytest.raises(ingot.InvalidModel, match="expected 160 elements in the scales"):
        compiled(n_bits(4, 0, normal(40, 3)))


def test_load_takes_a_format_for_weights():
    source = decoder().SerializeToString()
    assert "BlockMatMul" in ingot.load(source, weights="int8").graph()
    with pytest.raises(ingot.InvalidArgument, match="expected f32, int8 or int4"):
        ingot.load(source, weights="int3")
