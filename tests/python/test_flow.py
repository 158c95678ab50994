"""Flows from Python. Most tests run both on threads and in worker processes."""

import gc
import itertools
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import numpy as np
import pytest
from small_models import ADD, TOTAL, assert_close, build, mlp, mlp_answer, normal

import ingot
from ingot.flow import Dropped, Flow, Graph, RequestFailed, Timeout

anywhere = pytest.mark.parametrize("processes", [False, True], ids=["threads", "processes"])


def one_stage(target, **options):
    graph = Graph()
    graph.output(graph.add(target, graph.input(), name="only", **options))
    return graph


def in_one_batch(model, items, **options):
    """The results, and how many calls they took."""
    with Flow(one_stage(model, batch=len(items), wait=3600, **options)) as flow:
        for item in items:
            flow.feed(item)
    return list(flow), flow.stats()["only"].batches


@anywhere
def test_splitting_joining_and_failing(processes):
    def words(text):
        for word in text.split():
            yield {"word": word, "share": np.float32([1 / (len(word) - 1)])}

    graph = Graph()
    text = graph.input("text")
    parts = graph.add(words, text, processes=processes)
    long = graph.add(
        lambda p: [p["word"]] * int(p["share"][0] < 0.5), parts, emits=True, replicas=2
    )
    graph.output(graph.add(lambda found, n: (found, n), long, graph.add(len, text)), "summary")
    graph.output(graph.add(len, graph.gather(parts)), "count")
    with Flow(graph) as flow:
        first, empty, failed, last = flow.map(
            ["some of these", "", "not a word", "ok"], errors=True
        )
        with pytest.raises(RequestFailed, match='request 4: stage "words": ZeroDivisionError'):
            flow.run("a")
    assert first == {"summary": (["some", "these"], 13), "count": 3}
    assert empty == {"summary": ([], 0), "count": 0}
    assert last == {"summary": ([], 2), "count": 1}
    assert (failed.request, failed.stage) == (2, "words")
    assert isinstance(failed.__cause__, ZeroDivisionError)
    assert flow.stats()["words"].failed == 2


@anywhere
def test_a_class_holds_each_streams_state(processes):
    class Total:
        def __init__(self, start):
            self.total = start

        def __call__(self, x):
            self.total += x
            return self.total

    with Flow(one_stage(partial(Total, 100), keyed=True, processes=processes)) as flow:
        assert [flow.run(x, key=key) for x, key in enumerate("abab")] == [100, 101, 102, 104]
        flow.end_stream("a")
        assert [flow.run(1, key=key) for key in "ab"] == [101, 105]


@anywhere
def test_a_model_keeps_state_for_each_stream(processes):
    model = ingot.compile(TOTAL, states={"sum": "new_sum"})
    with Flow(one_stage(model, batch=4, processes=processes)) as flow:
        before = [flow.run([[1, 1]], key=key)["before"][0, 0] for key in "aaba"]
        flow.end_stream("a")
        assert [*before, flow.run([[1, 1]], key="a")["before"][0, 0]] == [0, 1, 0, 2, 0]


@anywhere
def test_a_batch_gives_what_single_runs_give(processes):
    model = ingot.compile(mlp(), dims={"batch": (1, 5)})
    items = [normal(rows, 24, seed=seed) for seed, rows in enumerate([1, 2, 1, 5, 3, 1])]
    results, calls = in_one_batch(model, items, processes=processes)
    assert calls == 1
    for item, result in zip(items, results, strict=True):
        np.testing.assert_array_equal(result.get()["y"], model.run({"x": item})["y"], strict=True)


def test_only_the_culprit_of_a_batch_fails():
    text = "pick (int64[n] i) => (float[n] y) { y = Gather(table, i) }"
    model = ingot.compile(build(text, table=np.float32([5, 6, 7])))
    results, _ = in_one_batch(model, [[0], [9], [2], "text", np.float32([1]), {"i": [1]}])
    assert [r.error.stage if r.error else r.value["y"][0] for r in results] == [
        *(5, "only", 7, "only", "only", 6)
    ]


def test_items_that_would_affect_each_other_are_not_batched():
    text = "mix (float[n, 2] x) => (float[n, 2] y) { y = Softmax<axis = 0>(x) }"
    results, calls = in_one_batch(ingot.compile(build(text)), [normal(1, 2), normal(1, 2, seed=1)])
    assert calls == 2
    assert all((result.value["y"] == 1).all() for result in results)


def test_a_batch_keeps_each_items_shared_inputs_and_broadcasts():
    text = "scale (float[n, 2] x, float[2] gain) => (float[n, 2] y) { y = Mul(x, gain) }"
    items = [{"x": normal(1, 2, seed=i), "gain": np.float32([i % 2, 3])} for i in range(4)]
    for item, result in zip(items, in_one_batch(ingot.compile(build(text)), items)[0], strict=True):
        assert_close(result.get()["y"], item["x"] * item["gain"])

    items = [{"a": normal(a), "b": normal(b, seed=1)} for a, b in [(1, 2), (2, 1), (2, 2), (1, 1)]]
    for item, result in zip(items, in_one_batch(ingot.load(ADD), items)[0], strict=True):
        assert_close(result.get()["sum"], item["a"] + item["b"])


def test_models_read_models_joins_and_inner_flows():
    square = build("square (float[n] v) => (float[n] w) { w = Mul(v, v) }")
    inner = Graph()
    a, b = inner.input("a"), inner.input("b")
    inner.output(inner.add(ingot.load(ADD), inner.add(ingot.load(square), a), b))
    graph = Graph()
    x = graph.input("x", np.float32, [None])
    twice = graph.add(ingot.load(square), graph.add(ingot.load(square), x))
    graph.output(graph.add(ingot.load(square), graph.add(inner, twice, graph.input("y"))))
    with Flow(graph) as flow:
        assert flow.run({"x": [1, 2], "y": [2, -250]})["w"].tolist() == [9, 36]
        with pytest.raises(RequestFailed, match='stage "graph/model2"'):
            flow.run({"x": [1], "y": np.int8([1])})
        with pytest.raises(ingot.InvalidArgument, match='input "y" is missing'):
            flow.feed({"x": [1]})


def test_a_model_takes_and_gives_sequences():
    text = "grow (seq(float[1]) s) => (seq(float[1]) t) { t = SequenceInsert(s, one) }"
    with Flow(one_stage(ingot.load(build(text, one=np.float32([1]))))) as flow:
        assert flow.run([np.float32([4])]) == {"t": [4, 1]}


@pytest.mark.parametrize(
    ("dtype", "shape", "problem"),
    [("int64", None, r"int64\[\.\.\.\]"), ("float32", [None, 23], r"float32\[\?,23\]")],
)
def test_known_types_are_checked_before_the_flow_starts(dtype, shape, problem):
    graph = Graph()
    graph.output(graph.add(ingot.load(mlp()), graph.input("x", dtype, shape)))
    with pytest.raises(ingot.InvalidArgument, match=rf"must be float32\[\?,24\], not {problem}"):
        Flow(graph)


@pytest.mark.parametrize(
    "options",
    [{"replicas": 0}, {"queue": None}, {"batch": 0}, {"wait": np.nan}, {"keyed": True}],
    ids=str,
)
def test_bad_options_name_the_stage(options):
    with pytest.raises(ingot.InvalidArgument, match='stage "only"'):
        Flow(one_stage(abs, **options))


def test_a_batched_function_must_answer_each_item():
    with Flow(one_stage(lambda batch: [], batch=2)) as flow:
        assert "1 items gave 0 results" in str(flow.submit(1).result().error)


def test_time_outs_and_drops():
    entered, opened = Event(), Event()

    def held(x):
        entered.set()
        opened.wait()
        return x

    with Flow(one_stage(held, queue=1, drop_oldest=True), capacity=3) as flow:
        flow.feed(0)
        entered.wait()
        old, new = flow.submit(1), flow.submit(2)
        assert isinstance(old.result().error, Dropped)
        for wait in (flow.fetch, new.result, flow.drain):
            with pytest.raises(Timeout):
                wait(timeout=0.01)
        opened.set()
        assert new.result().get() == 2
        flow.feed(3)
        flow.drain()
        flow.feed(4)
        with pytest.raises(Timeout):
            flow.feed(5, timeout=0.01)
    assert [(result.id, result.value) for result in flow] == [(0, 0), (3, 3), (4, 4)]


def test_threads_map_endless_inputs_through_one_flow():
    def first(count):
        endless = (normal(1, 24, seed=seed) for seed in itertools.count())
        return [out["y"] for out in itertools.islice(flow.map(endless), count)]

    graph = one_stage(ingot.load(mlp()), replicas=2, batch=4, wait=0.001)
    with Flow(graph, capacity=8) as flow, ThreadPoolExecutor(3) as pool:
        for results in pool.map(first, [30, 40, 50]):
            for seed, y in enumerate(results):
                assert_close(y, mlp_answer(normal(1, 24, seed=seed)))
    assert flow.stats()["only"].items <= 120 + 3 * 8


def test_a_dropped_flow_lets_go_of_its_functions_and_items():
    def function(x):
        return x

    item = np.zeros(3)
    references = [weakref.ref(function), weakref.ref(item)]
    assert Flow(one_stage(function)).run(item) is item
    del function, item
    deadline = time.monotonic() + 10
    while any(reference() is not None for reference in references):
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.01)
