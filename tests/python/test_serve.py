"""`ingot serve`, through the real tritonclient and through plain HTTP."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from small_models import HEAD, TOTAL, assert_close, build, mlp, mlp_answer, normal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import ingot

HOST = "127.0.0.1"
INFER = "/v2/models/m/infer"
X = normal(3, 24)
LOOKUP = build("g (int64[n] x) => (float[n] y) { y = Gather(table, x) }", table=normal(10))


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(process.stdout.readline().split(f"http://{HOST}:")[1])

    def client(self):
        return triton.InferenceServerClient(f"{HOST}:{self.port}")

    def ask(self, path, body=None, headers=None, method=None):
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request(
                method or ("GET" if body is None else "POST"), path, body, headers or {}
            )
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, label=""):
        lines = self.ask("/metrics")[1].splitlines()
        (line,) = [x for x in lines if x.startswith(f"ingot_{name}{{") and label in x]
        return float(line.split()[-1])

    def await_metric(self, name, value):
        deadline = time.monotonic() + 30
        while self.metric(name) != value:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@contextmanager
def serving(folder, model, options="", name="m", suffix=".onnx"):
    path = folder / f"{name}{suffix}"
    path.write_bytes(model)
    command = ["ingot", "serve", path, "--port", "0", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("serve"), mlp(), "--max-request 1MiB --keep hidden") as it:
        yield it


def tensor(name, array, binary=True):
    given = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, binary_data=binary)


def body_of(x=X, **changes):
    given = {"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
    return json.dumps({"inputs": [given | {"data": x.tolist()} | changes]})


def result_of(answer):
    status, text = answer
    assert status == 200, text
    output = json.loads(text)["outputs"][0]
    return np.float32(output["data"]).reshape(output["shape"])


def test_example():
    example = Path(__file__).parents[2] / "examples" / "serving" / "client.py"
    assert subprocess.check_output([sys.executable, example], text=True) == "the digit is 1\n"


def test_health_and_metadata(server):
    with server.client() as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("m", "1")
        assert not any(client.is_model_ready(*other) for other in (["mm"], ["m", "12"]))
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("m")
        assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 24]}]
        assert [output["name"] for output in metadata["outputs"]] == ["y", "hidden"]
        with pytest.raises(InferenceServerException, match=r'404.*has the model "m"'):
            client.infer("other", [tensor("x", X)])
    assert server.ask(INFER)[0] == 405


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False, None])
@pytest.mark.parametrize("x", [X, X[:0]])
def test_infers(server, binary_in, binary_out, x):
    outputs = None if binary_out is None else [triton.InferRequestedOutput("y", binary_out)]
    with server.client() as client:
        result = client.infer("m", [tensor("x", x, binary_in)], "1", outputs, request_id='a"\n')
    assert_close(result.as_numpy("y"), mlp_answer(x))
    assert result.get_response()["id"] == 'a"\n'
    assert ("data" in result.get_output("y")) == (binary_out is False)
    assert (result.get_output("hidden") is not None) == (outputs is None)


@pytest.mark.parametrize("binary", [True, False])
def test_every_dtype_crosses_exactly(tmp_path, binary):
    arrays = {"bool": np.array([True, False])}
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        arrays[name] = np.array([np.iinfo(name).min, np.iinfo(name).max], name)
    for name, dtype in {"float16": np.float16, "float": np.float32, "double": np.float64}.items():
        arrays[name] = np.array([np.finfo(dtype).min, np.finfo(dtype).tiny, 1 / 3], dtype)
    inputs, outputs = (", ".join(f"{t}[?] {side}_{t}" for t in arrays) for side in "xy")
    nodes = "\n".join(f"y_{t} = Identity(x_{t})" for t in arrays)
    with serving(tmp_path, build(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")) as server:
        client = server.client()
        given = [tensor(f"x_{t}", array, binary) for t, array in arrays.items()]
        wanted = [triton.InferRequestedOutput(f"y_{t}", binary) for t in arrays]
        result = client.infer("m", given, outputs=wanted)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"y_{name}"), array, strict=True)


def test_results_that_are_not_finite(tmp_path):
    with serving(tmp_path, build("g (float[3] x) => (y) { y = Log(x) }")) as server:
        wanted = [triton.InferRequestedOutput("y", binary_data=False)]
        result = server.client().infer(
            "m", [tensor("x", np.float32([-1, 0, np.inf]))], outputs=wanted
        )
    np.testing.assert_array_equal(result.as_numpy("y"), [np.nan, -np.inf, np.inf])


BINARY = body_of(data=None, parameters={"binary_data_size": X.nbytes})
LENGTH = "Inference-Header-Content-Length"


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        ("", {}, "not valid JSON"),
        (b'{"id": "\xff"}', {}, "not valid JSON"),
        ("[]", {}, "must be an object"),
        ("{}", {}, "inputs is missing"),
        ('{"inputs": []}', {}, '"x" is missing'),
        ("[" * 100_000 + "]" * 100_000, {}, "limit of 32 levels"),
        (json.dumps({"inputs": [{}] * 5000}), {}, "limit of 4096"),
        (body_of(name="z"), {}, 'no input "z"'),
        (body_of(X[:, :5]), {}, "24"),
        (body_of(X.astype(np.float64)), {}, "expected float32"),
        (body_of(datatype="BYTES"), {}, 'datatype "BYTES"'),
        (body_of(datatype="INT8", shape=[1], data=[200]), {}, "200 is out of"),
        (body_of(datatype="INT8", shape=[1], data=[0.5]), {}, "must be an integer"),
        (body_of(shape=[-3, 24]), {}, "cannot be -3"),
        (body_of(shape=[1] * 17), {}, "limit of 16"),
        (body_of(shape=[2**40, 24]), {}, "fewer"),
        (body_of(shape=[2**62, 2**62]), {}, "too large"),
        (body_of(shape=[0, 2**40], data=[]), {}, "too large"),
        (body_of(shape=[2, 24]), {}, "more than the 2"),
        (body_of(data=X.T.tolist()), {}, "fewer than the 24"),
        (body_of()[:-1] + ', "outputs": [{"name": "z"}]}', {}, 'no output "z"'),
        (body_of()[:-1] + ', "outputs": [{"name": "y"}, {"name": "y"}]}', {}, "twice"),
        (body_of(parameters={"shared_memory_region": "a"}), {}, "shared_memory_region"),
        (BINARY + "abc", {LENGTH: len(BINARY)}, "but 3 are left"),
        (BINARY + "a" * 290, {LENGTH: len(BINARY)}, "2 bytes of binary data belong to no input"),
        (BINARY, {LENGTH: "-1"}, LENGTH),
        (BINARY, {LENGTH: len(BINARY) + 1}, LENGTH),
        (body_of(), {"Content-Encoding": "gzip"}, "compressed"),
        (body_of(), {"Content-Type": "multipart/form-data; boundary=a"}, "a form"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_gets_400(server, body, headers, message):
    status, text = server.ask(INFER, body, headers)
    assert status == 400
    assert message in json.loads(text)["error"]
    assert_close(result_of(server.ask(INFER, body_of())), mlp_answer(X))


def test_an_oversized_request_gets_413(server):
    at_limit = body_of().ljust(1 << 20).encode()
    assert server.ask(INFER, at_limit)[0] == server.ask(INFER, iter([at_limit]))[0] == 200
    assert server.ask(INFER, at_limit + b" ")[0] == 413
    assert server.ask(INFER, iter([at_limit] * 3))[0] == 413  # in chunks
    assert server.ask(INFER, b"", {"Content-Length": 1 << 40})[0] == 413  # before the body comes
    with server.client() as client, pytest.raises(InferenceServerException, match="413"):
        client.infer("m", [tensor("x", np.zeros((200_000, 24), np.float32))])


def test_batches_requests_and_fails_only_the_bad_one(tmp_path):
    table = normal(10)
    with (
        serving(tmp_path, LOOKUP, "--batch 8 --batch-wait 60000") as server,
        ThreadPoolExecutor(8) as pool,
    ):

        def ask_all(indices):
            return list(pool.map(lambda i: server.ask(INFER, body_of(np.array([i]))), indices))

        assert [result_of(answer)[0] for answer in ask_all(range(8))] == table[:8].tolist()
        server.await_metric("batch_items_total", 8)
        assert server.metric("batches_total") == 1

        *good, bad = ask_all([*range(7), 99])
        assert [result_of(answer)[0] for answer in good] == table[:7].tolist()
        assert bad[0] == 400
        assert "index 99 is out of range" in bad[1]
        assert server.metric("requests_total", 'code="400"') == 1
        assert server.metric("request_duration_seconds_bucket", "+Inf") == 15


def test_many_clients_get_their_own_answers(tmp_path):
    with (
        serving(tmp_path, mlp(), "--batch 16 --replicas 2") as server,
        ThreadPoolExecutor(64) as pool,
    ):
        inputs = [normal(1 + seed % 3, 24, seed=seed) for seed in range(256)]
        answers = pool.map(lambda x: server.ask(INFER, body_of(x)), inputs)
        for x, answer in zip(inputs, answers, strict=True):
            assert_close(result_of(answer), mlp_answer(x))


def test_overload_gets_503_and_sigterm_drains(tmp_path):
    """One request waits for its batch to fill, and another is half sent."""
    with (
        serving(tmp_path, mlp(), "--queue 2 --batch 2 --batch-wait 60000") as server,
        ThreadPoolExecutor() as pool,
        socket.create_connection((HOST, server.port), timeout=30) as slow,
    ):
        waiting = pool.submit(server.ask, INFER, body_of())
        server.await_metric("requests_in_flight", 1)
        body = body_of(X[:, :5])  # which cannot join that batch
        slow.sendall(
            f"POST {INFER} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body[:9]}".encode()
        )
        server.await_metric("requests_in_flight", 2)
        assert server.ask(INFER, body_of())[0] == 503
        assert server.ask("/v2/health/live")[0] == 200

        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.3)
        slow.sendall(body[9:].encode())
        response = HTTPResponse(slow)
        response.begin()
        assert (response.status, b"24" in response.read()) == (400, True)
        assert_close(result_of(waiting.result()), mlp_answer(X))
        assert server.process.wait(20) == 0


def test_serves_on_when_its_file_is_replaced(tmp_path):
    path = tmp_path / "m.ingot"
    ingot.compile(mlp()).save(path)
    with serving(tmp_path, path.read_bytes(), suffix=".ingot") as server:
        for sign in (-1, 2, -3):
            ingot.compile(mlp(head=sign * HEAD)).save(path)
            assert_close(result_of(server.ask(INFER, body_of())), mlp_answer(X))


def test_names_stay_text(tmp_path):
    name = 'a "b"\\ é'
    with serving(tmp_path, mlp(), name=name) as server:
        client = server.client()
        assert client.get_model_metadata(name)["name"] == name
        assert client.infer(name, [tensor("x", X)]).get_response()["model_name"] == name
        assert server.metric("requests_total", r'{model="a \"b\"\\ é",code="200"}') == 1


def test_refuses_to_start(server, tmp_path):
    def error_of(model, options):
        (tmp_path / "m.onnx").write_bytes(model)
        command = ["ingot", "serve", tmp_path / "m.onnx", *options.split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
        assert done.returncode == 1
        return done.stderr

    assert "cannot listen" in error_of(mlp(), f"--port {server.port}")
    assert "without --state" in error_of(TOTAL, "--port 0 --state sum=new_sum")
    assert "without --unbound" in error_of(mlp(), "--port 0 --unbound head")
