"""Profiles, traces, reports, comparisons, kept tensors, passes and progress."""

import json
import os
import pty
import re
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
from small_models import BODY, HEAD, assert_close, build, mlp, mlp_answer, normal, parse
from test_cli import ingot as cli

import ingot

EXAMPLES = Path(__file__).parents[2] / "examples" / "debugging"
X = normal(3, 24)
MARKUP = "</title></svg><img src=x onerror=\"document.title='ran'\">&amp;{0}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(mlp())
    np.save("x.npy", X)


def save(text, **weights):
    Path("m.onnx").write_bytes(build(text, **weights))


def save_convolutions():
    text = """g (float[1, 32, 24, 24] x) => (y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w)
        active = Relu(first)
        second = Conv<pads = [1, 1, 1, 1]>(active, v)
        sum = Add(second, active)
        y = Softmax<axis = 1>(sum)
    }"""
    save(text, w=normal(32, 32, 3, 3) / 17, v=normal(32, 32, 3, 3, seed=1) / 17)


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compare(arguments=""):
    command = ["ingot", "compare", "m.onnx", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_example_of_a_slow_model():
    assert "of limit" in output_of(EXAMPLES / "slow.sh")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "probabilities" in Page(Path("report.html").read_text()).texts


def test_example_of_a_wrong_model():
    text = output_of(EXAMPLES / "wrong.sh")
    assert 'first NaN: "deviation"' in text
    assert "== after fuse" in text
    assert np.load("out/variance.npy").tolist() == [[0.25], [-3.75]]


def test_profile_names_the_nodes_of_each_step_even_from_a_file():
    save_convolutions()
    cli("compile m.onnx -o m.ingot")
    lines = cli("bench m.ingot --profile --seconds 0").splitlines()
    (first,) = [line for line in lines if '"active" (Relu)' in line]
    (second,) = [line for line in lines if '"sum" (Add)' in line]
    assert '"first" (Conv)' in first
    assert '"second" (Conv)' in second
    assert re.search(r"\d (GFLOP|GB)/s +\d+%", first)


def test_the_limit_is_that_of_the_kernels_arithmetic():
    weights = np.ones((256, 256), np.int8)
    save("g (uint8[2048, 256] x) => (y) { y = MatMulInteger(x, w) }", w=weights)
    assert re.search(r"GFLOP/s +\d+% +int8 ", cli("bench m.onnx --profile --seconds 0 --threads 1"))


def test_profile_adds_up_the_turns_of_a_loop():
    text = """g (float[4] x) => (y) {
        y = Loop<body = turn (int64 i, bool on, float[4] a) => (bool still, float[4] b) {
            still = Identity(on)
            b = Softmax(a)
        }>(turns, "", x)
    }"""
    save(text, turns=np.array(70))
    assert re.search(r"70 x 1 +Softmax", cli("bench m.onnx --profile --seconds 0"))
    cli("report m.onnx --seconds 0 -o m.html")
    assert "Softmax, 70 times" in Page(Path("m.html").read_text()).texts


def test_trace_has_a_track_for_each_thread():
    save_convolutions()
    cli("bench m.onnx --threads 2 --seconds 0 --trace t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert list(tracks.values()) == ["caller", "worker 1"]
    slices = [event for event in events if event["ph"] == "X"]
    assert {event["tid"] for event in slices} <= set(tracks)
    assert any(event["args"]["source"] == 'node "second" (Conv)' for event in slices)
    for track in tracks:
        times = sorted((e["ts"], e["dur"]) for e in slices if e["tid"] == track)
        assert all(a + length <= b + 1e-6 for (a, length), (b, _) in pairwise(times))


def test_report_draws_buffers_that_do_not_overlap():
    save_convolutions()
    cli("report m.onnx --opt none --seconds 0 -o m.html")
    drawing = re.search("<svg id=memory.*?</svg>", Path("m.html").read_text(), re.DOTALL)[0]
    boxes = [
        [float(place[key]) for key in ("x", "width", "y", "height")]
        for tag, place in Page(drawing).elements
        if tag == "rect"
    ]
    assert len(boxes) >= 4

    def overlap(a, b):
        return min(a[0] + a[1], b[0] + b[1]) - max(a[0], b[0]) > 0.02

    assert not any(overlap(a, b) and overlap(a[2:], b[2:]) for a, b in combinations(boxes, 2))


def write_report_with_markup_for_names():
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { a = Softmax(x)  y = Softmax(a) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
    model.graph.node[0].name = MARKUP
    Path("<img>.onnx").write_bytes(model.SerializeToString())
    cli("report <img>.onnx --seconds 0 -o m.html")


def assert_names_are_text(source):
    page = Page(source)
    assert MARKUP in page.texts
    assert not {tag for tag, _ in page.elements} & {"img", "script", "link"}
    assert all(place.get("href", "#")[0] == "#" for _, place in page.elements)


def test_names_stay_text():
    write_report_with_markup_for_names()
    assert_names_are_text(Path("m.html").read_text())
    cli("bench <img>.onnx --seconds 0 --trace t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert any("</title></svg>" in event["args"].get("source", "") for event in events)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_names_stay_text_in_a_browser(tmp_path):
    write_report_with_markup_for_names()
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile", *offline]
    assert_names_are_text(output_of("chromium", *flags, "--dump-dom", f"file://{tmp_path}/m.html"))


def test_no_file_replaces_the_model():
    assert "replace the model" in cli("report m.onnx --seconds 0 -o m.onnx", 1)
    assert Path("m.onnx").read_bytes() == mlp()


def test_compare_reports_each_outputs_error():
    save_convolutions()
    x = normal(1, 32, 24, 24)
    np.save("x.npy", x)
    status, text = compare("x=x.npy")
    actual, expected = (ingot.load("m.onnx", opt=o).run({"x": x})["y"] for o in ("all", "none"))
    error = np.abs(actual - expected).max()
    assert status == 0
    assert text.splitlines()[1].split()[2:] == [
        f"{error:.1e}",
        f"{error / expected.max():.1e}",
        "ok",
    ]


def test_compare_finds_a_tensor_inside_a_fused_step():
    """Winograd's method spreads a NaN over its tile."""
    save_convolutions()
    x = normal(1, 32, 24, 24)
    x[0, 0, 9, 9] = np.nan
    np.save("x.npy", x)
    status, text = compare("x=x.npy")
    assert status == 1
    assert 'first NaN: "x"' in text
    assert 'first to diverge: "first"' in text


def test_compare_finds_what_only_fusion_causes():
    """Folding the scale into the weights overflows them."""
    text = """g (float[1, 8] x) => (y) {
        small = Mul(x, tiny)
        same = Softmax(x)
        tamed = Mul(same, small)
        product = MatMul(tamed, w)
        scaled = Mul(product, gain)
        y = Softmax(scaled)
    }"""
    large = np.full(8, 1e20, np.float32)
    save(text, tiny=np.float32(1e-30), w=normal(8, 8) * large, gain=large)
    status, text = compare()
    assert status == 1
    assert 'first to diverge: "scaled"' in text
    assert 'fused with node "product" (MatMul)' in text


def test_compare_takes_halves_states_and_models_that_wait_for_inputs():
    save("g (float16[2] x, float16[2] s) => (float16[2] t) { t = Add(x, s) }")
    assert compare("--state s=t")[0] == 0
    model = parse("g (float[1] x) => (y) { a = Log(x)  y = Neg(a) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert 'first NaN: "a"' in compare("x=x.npy")[1]


def test_kept_tensors_become_outputs():
    outputs = ingot.compile(mlp(), keep=["hid*", "product", "y"]).run({"x": X})
    assert list(outputs) == ["y", "product", "hidden"]
    assert_close(outputs["y"], mlp_answer(X, BODY, HEAD))
    assert_close(outputs["product"], X @ BODY)
    assert_close(outputs["hidden"], np.tanh(X @ BODY))
    with pytest.raises(ingot.InvalidArgument, match='matches "hiden"'):
        ingot.compile(mlp(), keep="hiden")


def test_a_kept_sequence_is_its_elements():
    text = "g (float[2] x) => (y) { s = SequenceConstruct(x, x) y = ConcatFromSequence<axis=0>(s) }"
    outputs = ingot.compile(build(text), keep="*").run({"x": np.float32([1, 2])})
    assert outputs["s"].tolist() == [1, 2, 1, 2]


def test_the_graph_after_each_pass():
    _, *parts = re.split(r"== after (\w+): .*", cli("info m.onnx --passes"))
    graphs = dict(zip(parts[::2], parts[1::2], strict=True))
    assert parts[0] == "import"
    assert "= Map(" in graphs["simplify"]
    assert "= Map(" not in graphs["fuse"]
    assert parts[-1].strip() == cli("info m.onnx --graph").strip()


def test_progress_shows_on_a_terminal_only():
    command = ["ingot", "bench", "m.onnx", "--seconds", "0.6"]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    reader, terminal = pty.openpty()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=terminal)
    os.close(terminal)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    assert "measuring [#" in shown
    assert re.search(r"\r +\r$", shown)
