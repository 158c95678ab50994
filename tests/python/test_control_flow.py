"""Branches, loops, functions and sequences, at more than one size from one compiled model."""

import numpy as np
import pytest
from oracles import assert_same, check, compiled, ints, normal, parse, reference

import ingot

AXES = {"first": ints(0), "second": ints(1), "one": ints(1), "zero": np.int64(0)}

SQUEEZE_IF_ONE = """
    size = Shape <start = 1> (x)
    is_one = Equal(size, one)
    s = If <then_branch = a () => (t) { t = Squeeze(x, second) },
            else_branch = b () => (e) { e = Identity(x) }> (is_one)
"""


def sizes(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


def test_branches_of_different_sizes():
    model = parse(
        """g (float[N, 2] x, bool flag) => (y) {
            z = If <then_branch = a () => (t) { t = Concat <axis = 0> (x, x) },
                    else_branch = b () => (e) { e = Transpose(x) }> (flag)
            y = Softmax(z)
        }"""
    )
    check(model, *({"x": normal(n, 2), "flag": np.array(n > 2)} for n in (1, 3, 2, 5)))


def test_readers_join_branches_of_different_ranks():
    text = f"g (float[N, M] x) => (y) {{ {SQUEEZE_IF_ONE}  p = Softmax(s)  y = Flatten(p) }}"
    check(parse(text, **AXES), *sizes((3, 1), (3, 4), (1, 1)), oracle=reference)


def test_an_ill_typed_branch_fails_only_when_taken():
    text = f"g (float[N, M] x) => (y) {{ {SQUEEZE_IF_ONE}  y = Transpose <perm = [1, 0]> (s) }}"
    engine = compiled(parse(text, **AXES))
    assert_same(engine.run({"x": normal(3, 2)})["y"], normal(3, 2).T)
    with pytest.raises(ingot.Error, match=r"branch that cannot run.*\(Transpose\)"):
        engine.run({"x": normal(3, 1)})


def test_the_rank_of_an_output_follows_a_flag():
    model = parse(
        """g (float[2] x, bool flag) => (y) {
            y = If <then_branch = a () => (t) { t = Unsqueeze(x, first) },
                    else_branch = b () => (e) { e = Neg(x) }> (flag)
        }""",
        **AXES,
    )
    feeds = [{"x": normal(2), "flag": np.array(flag)} for flag in (True, False, True)]
    check(model, *feeds, oracle=reference)


def test_squeeze_without_axes():
    model = parse("g (float[N, M, 1] x) => (y) { s = Squeeze(x)  r = Shape(s)  y = Size(r) }")
    check(model, *sizes((1, 1, 1), (1, 3, 1), (3, 1, 1), (2, 2, 1)), oracle=reference)


@pytest.mark.parametrize("output", ["y", "float y", "float[A] y", "float[A, B] y"])
@pytest.mark.parametrize("body", ["s = Squeeze(x)", SQUEEZE_IF_ONE], ids=["squeeze", "if"])
def test_the_rank_of_an_output_follows_the_sizes(output, body):
    model = parse(f"g (float[N, M] x) => ({output}) {{ {body}  y = Neg(s) }}", **AXES)
    check(model, *sizes((1, 3), (3, 1), (2, 2), (1, 1), (0, 1), (4, 1), (1, 2)), oracle=reference)


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_a_carried_value_grows(trips):
    model = parse(
        """g (float[N] x, int64 trips) => (y, sums) {
            y, sums = Loop <body = body (int64 i, bool go, float[M] v)
                                        => (bool on, next, float[1] sum) {
                on = Identity(go)
                sum = ReduceSum(v)
                next = Concat <axis = 0> (v, sum)
            }> (trips, , x)
        }"""
    )
    check(model, *({"x": normal(n), "trips": np.array(trips)} for n in (1, 3)))


def test_a_loop_stops_on_its_condition_and_swaps_values():
    model = parse(
        """g (float a, float b, bool start) => (c, d, steps) {
            c, d, steps = Loop <body = body (int64 i, bool go, float u, float v)
                                            => (bool on, float p, float w, int64 j) {
                p = Identity(v)  w = Add(u, v)  on = Less(w, limit)  j = Identity(i)
            }> ("", start, a, b)
        }""",
        limit=np.float32(50),
    )
    one = np.ones((), np.float32)
    check(model, *({"a": one, "b": one, "start": np.array(start)} for start in (True, False)))


def test_scan_with_axes_and_directions():
    model = parse(
        """g (float[2] start, float[2, N] x) => (last, all) {
            last, all = Scan <num_scan_inputs = 1,
                              scan_input_axes = [1], scan_input_directions = [1],
                              scan_output_axes = [-1], scan_output_directions = [1],
                              body = body (float[2] sum, float[2] item)
                                       => (float[2] next, float[2] out) {
                next = Add(sum, item)  out = Mul(next, start)
            }> (start, x)
        }"""
    )
    check(model, *({"start": normal(2), "x": normal(2, n)} for n in (1, 5)))


def test_functions_pass_attributes_and_leave_out_inputs():
    model = parse(
        """g (float[N] x) => (y, z) {
            y = local.Outer <slope = 0.5> (x, low)
            z = local.Outer(x)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer <slope: float = 0.25> (a, least) => (b) {
            c = local.Inner <alpha: float = @slope> (a)
            b = Clip(c, least)
        }
        <domain: "local", opset_import: ["": 21]>
        Inner <alpha> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }""",
        low=np.float32(-1),
    )
    outputs = compiled(model).run({"x": np.array([-4, -1, 2], np.float32)})
    assert_same(list(outputs.values()), list(np.array([[-1, -0.5, 2], [-1, -0.25, 2]], np.float32)))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_split_into_any_number_of_any_sizes(axis):
    model = parse(
        f"""g (float[N, M, K] x, int64[P] parts) => (seq(float) pieces) {{
            pieces = SplitToSequence <axis = {axis}> (x, parts)
        }}"""
    )
    x = normal(6, 6, 6)
    cases = [(6,), (1, 0, 3, 2), (0, 5, 1, 0)]
    check(model, *({"x": x, "parts": ints(*parts)} for parts in cases), oracle=reference)
    for wrong in [(2, 3), (8, -2)]:
        with pytest.raises(ingot.Error, match="sum of the pieces' sizes"):
            compiled(model).run({"x": x, "parts": ints(*wrong)})


@pytest.mark.parametrize("columns", ["M", "5"])
def test_pytorchs_unbind_drops_its_axis(columns):
    model = parse(
        f"""g (float[N, {columns}] x) => (seq(float) pieces) {{
            pieces = SplitToSequence <axis = 1, keepdims = 0> (x, unit)
        }}""",
        unit=np.int64(1),
    )
    check(model, *sizes((3, 5)), oracle=lambda _, feed: [list(feed["x"].T)])


def test_a_map_reads_values_from_around_it():
    model = parse(
        """g (float[N, 2] x) => (y) {
            total = ReduceSum(x)  pieces = SplitToSequence(x)
            shares = SequenceMap <body = b (float[1, 2] p) => (float[1, 2] q) {
                q = Div(p, total)
            }> (pieces)
            y = ConcatFromSequence <axis = 0> (shares)
        }"""
    )
    check(model, *sizes((3, 2), (5, 2)))


def test_the_split_of_pytorchs_tensor_split():
    model = parse(
        """g (float[N, 2] x) => (y) {
            n = Shape <end = 1> (x)  size = Div(n, three)  long = Mod(n, three)
            more = Add(size, one)  short = Sub(three, long)
            a = Tile(more, long)  b = Tile(size, short)  parts = Concat <axis = 0> (a, b)
            pieces = SplitToSequence(x, parts)  y = SequenceAt(pieces, second)
        }""",
        three=ints(3),
        one=ints(1),
        second=np.int64(1),
    )
    check(model, *sizes((7, 2), (9, 2), (11, 2)))


@pytest.mark.parametrize("rows", ["N", "4"])
def test_the_loop_of_pytorchs_repeat_interleave(rows):
    model = parse(
        f"""g (float[{rows}, 3] x, int64[{rows}] repeats) => (y) {{
            n = Shape(repeats)  ones = ConstantOfShape <value = int64[1] {{1}}> (n)
            times = SplitToSequence(repeats, ones)  pieces = SplitToSequence(x, ones)
            count = Squeeze(n)  empty = SequenceEmpty()
            all = Loop <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {{
                d = Identity(c)  r = SequenceAt(times, i)  piece = SequenceAt(pieces, i)
                shape = Concat <axis = 0> (r, one)  copies = Expand(piece, shape)
                t = SequenceInsert(s, copies)
            }}> (count, "", empty)
            y = ConcatFromSequence <axis = 0> (all)
        }}""",
        **AXES,
    )
    x, repeats = normal(4, 3), ints(2, 0, 1, 5)
    y = compiled(model).run({"x": x, "repeats": repeats})["y"]
    assert_same(y, np.repeat(x, repeats, 0))


def test_a_loop_slices_by_a_table_of_offsets():
    model = parse(
        """g (float[N, 3] x, int64[B] offsets) => (y) {
            ends = Slice(offsets, one, far)  count = Size(ends)
            y = Loop <body = b (int64 i, bool c) => (bool d, float[1, 3] z) {
                d = Identity(c)  at = Reshape(i, one)  next = Add(at, one)
                start = Slice(offsets, at, next)  end = Slice(ends, at, next)
                bag = Slice(x, start, end)  z = ReduceSum(bag, first)
            }> (count, "")
        }""",
        far=ints(2**62),
        **AXES,
    )
    check(model, {"x": normal(9, 3), "offsets": ints(0, 2, 3, 9)})


@pytest.mark.parametrize("split", ["<axis = 1> (x, chunk)", "<axis = 1, keepdims = 0> (x)", "(x)"])
def test_a_sequence_of_any_length(split):
    model = parse(
        f"""g (float[N, M] x, int64 at) => (seq(float) rest, length, item) {{
            pieces = SplitToSequence {split}
            length = SequenceLength(pieces)
            item = SequenceAt(pieces, at)
            doubled = Add(item, item)
            longer = SequenceInsert(pieces, doubled, at)
            rest = SequenceErase(longer, zero)
        }}""",
        chunk=np.int64(2),
        **AXES,
    )
    cases = [((2, 5), -1), ((3, 4), 1), ((1, 1), 0)]
    check(model, *({"x": normal(*shape), "at": np.array(at)} for shape, at in cases))


@pytest.mark.parametrize("joining", ["axis = 0", "axis = 1", "axis = -1, new_axis = 1"])
def test_a_loop_collects_a_sequence(joining):
    model = parse(
        f"""g (float[N, 2] x, int64 trips) => (y) {{
            none = SequenceEmpty()
            all = Loop <body = body (int64 i, bool go, seq(float) some)
                                    => (bool on, seq(float) more) {{
                on = Identity(go)
                factor = Cast <to = 1> (i)
                item = Mul(x, factor)
                more = SequenceInsert(some, item)
            }}> (trips, , none)
            y = ConcatFromSequence <{joining}> (all)
        }}"""
    )
    check(model, *({"x": normal(n, 2), "trips": np.array(n)} for n in (1, 3)))


@pytest.mark.parametrize("item", ["Neg(x)", "Slice(x, first, stop)"])
@pytest.mark.parametrize("count", ["Identity(i)", "SequenceLength(some)"])
def test_a_loop_appends_to_a_given_sequence(item, count):
    model = parse(
        f"""g (seq(float[M]) given, float[N] x, int64 trips) => (seq(float) all, counts) {{
            all, counts = Loop <body = body (int64 i, bool go, seq(float) some)
                                            => (bool on, seq(float) more, int64 n) {{
                on = Identity(go)
                n = {count}
                stop = Unsqueeze(i, first)
                item = {item}
                more = SequenceInsert(some, item)
            }}> (trips, , given)
        }}""",
        **AXES,
    )
    check(model, *({"given": [normal(2)], "x": normal(4), "trips": np.array(n)} for n in (0, 3)))


def appending(item, tail="", outputs="seq(float) all", trips="trips"):
    return parse(
        f"""g (float[2, 5] x, int64 trips) => ({outputs}) {{
            none = SequenceEmpty()
            all = Loop <body = body (int64 i, bool go, seq(float) some)
                                    => (bool on, seq(float) more) {{
                on = Identity(go)
                rest = Mod(i, six)  stop = Unsqueeze(rest, zero)
                item = {item}
                more = SequenceInsert(some, item)
            }}> ({trips}, , none)
            {tail}
        }}""",
        six=np.array(6),
        zero=ints(0),
        one=ints(1),
    )


RAGGED = "Slice(x, zero, stop, one)"


@pytest.mark.parametrize("item", ["Neg(x)", RAGGED])
def test_appending_copies_each_tensor_once(item):
    model = appending(item)
    check(model, *({"x": normal(2, 5), "trips": np.array(n)} for n in (0, 1, 9)))
    assert "Concat" not in compiled(model).graph()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("item", ["Neg(x)", RAGGED])
def test_joining_what_a_loop_appended(item, axis):
    model = appending(item, f"y = ConcatFromSequence <axis = {axis}> (all)", "y")
    feeds = [{"x": normal(2, 5), "trips": np.array(n)} for n in (1, 2, 9)]
    if item == RAGGED and axis == 0:
        with pytest.raises(ingot.Error):
            compiled(model).run(feeds[2])
    else:
        check(model, *feeds)


def test_appended_tensors_keep_a_shape_that_is_known():
    model = appending("Neg(x)", "y = ConcatFromSequence <axis = 1, new_axis = 1> (all)", "y", "six")
    assert tuple(compiled(model).outputs[0].shape) == (2, 6, 5)


def test_a_branch_writes_straight_into_the_output():
    model = parse(
        """g (float[N] x, bool c) => (y, z) {
            y, s = If <then_branch = a () => (t, u) { t = Neg(x)  u = Identity(x) },
                       else_branch = b () => (e, f) { e = Abs(x)  f = Exp(x) }> (c)
            z = Concat <axis = 0> (s, y)
        }"""
    )
    check(model, *({"x": normal(n), "c": np.array(c)} for n in (3, 0, 70) for c in (True, False)))
    context = compiled(model).context()
    context.run({"x": normal(100_000), "c": np.array(True)})
    assert context.growable_nbytes < 100_000


def test_a_position_outside_a_sequence():
    text = "g (seq(float[N]) items, int64 at) => (y) { y = SequenceAt(items, at) }"
    with pytest.raises(ingot.Error, match=r"outside|leaves"):
        compiled(parse(text)).run({"items": [normal(2)], "at": np.array(1)})


def test_an_optional_input():
    model = parse(
        """g (optional(float[N]) x) => (y) {
            has = OptionalHasElement(x)
            y = If <then_branch = a () => (t) { t = OptionalGetElement(x) },
                    else_branch = b () => (e) { e = Identity(fallback) }> (has)
        }""",
        fallback=normal(2),
    )
    engine = compiled(model)
    assert_same(engine.run({"x": normal(3)})["y"], normal(3))
    assert_same(engine.run({"x": None})["y"], normal(2))


def test_a_loop_reads_what_it_does_not_change_where_it_is():
    model = parse(
        """g (int64 n, float[N, 20] x) => (y, same) {
            unused, y, same = Loop <body = b (int64 i, bool c, w, h, first) => (d, v, next, kept) {
                d = Identity(c)  u = Identity(w)  v = Identity(u)  kept = Identity(first)
                product = MatMul(h, u)  next = Add(product, first)
            }> (n, "", weights, x, x)
        }""",
        weights=normal(20, 20) / 5,
    )
    feeds = [{"n": np.array(n), "x": normal(3, 20)} for n in (0, 1, 4)]

    def repeated(_, feed):
        h = feed["x"]
        for _ in range(feed["n"]):
            h = h @ (normal(20, 20) / 5) + feed["x"]
        return [h, feed["x"]]

    check(model, *feeds, oracle=repeated)
    assert "float32[20,20]" not in compiled(model).graph(), "the weights should be packed"


@pytest.mark.parametrize("rows", ["N", "9"])
def test_a_loop_finds_the_tensors_of_a_sequence_in_a_table(rows):
    model = parse(
        f"""g (float[{rows}, 3] x) => (y) {{
            pieces = SplitToSequence(x, two)  n = SequenceLength(pieces)
            y = Loop <body = b (int64 i, bool c) => (bool d, float z) {{
                d = Identity(c)  piece = SequenceAt(pieces, i)  z = ReduceSum <keepdims = 0> (piece)
            }}> (n, "")
        }}""",
        two=np.int64(2),
    )
    check(model, *sizes((9, 3)))
    body = compiled(model).graph().partition("Loop(")[2]
    assert "Slice" in body and "Concat" not in body and "Cumulate" not in body
