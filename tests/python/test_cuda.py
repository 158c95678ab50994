"""The CUDA back end against the CPU's, on the stand-in for a GPU unless gpu.py finds a real one."""

import ctypes
import gc
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import cuda_models
import gpu
import numpy as np
import pytest
from oracles import assert_same, compiled, normal, parse
from random_graphs import RandomGraph
from small_models import BODY, HEAD, TOTAL, assert_close, mlp, mlp_answer

import ingot
from ingot import ort

pytestmark = pytest.mark.skipif(not gpu.IS_THERE, reason="built without the CUDA toolkit")
counts_calls = pytest.mark.skipif(gpu.IS_REAL, reason="only the stand-in counts and refuses calls")

X = normal(3, 24)
CUDA = "CUDAExecutionProvider"


@pytest.fixture(autouse=True)
def plugged_in():
    with gpu.plugged_in():
        yield


@pytest.fixture(scope="module")
def model():
    return ingot.compile(mlp(), device="cuda")


def compile_with_nvrtc(source, header, *options):
    nvrtc, program, size = ctypes.CDLL("libnvrtc.so.13"), ctypes.c_void_p(), ctypes.c_size_t()

    def texts(*items):
        return (ctypes.c_char_p * len(items))(*items)

    headers = texts(header), texts(b"intrinsics.cuh")
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"test.cu", 1, *headers) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), texts(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()


@pytest.fixture
def real_nvrtc(tmp_path, monkeypatch):
    """Every program that the stand-in ran must also compile for real GPUs."""
    monkeypatch.setenv("STANDIN_PROGRAMS", str(tmp_path))
    yield
    for program in tmp_path.iterdir():
        for target in (b"=sm_80", b"=sm_90"):
            compile_with_nvrtc(*program.read_bytes().replace(b"=sm_90", target).split(b"\0"))


def agree_with_the_cpu(model, feeds, precision="f32"):
    cpu, cuda = compiled(model), compiled(model, device="cuda", precision=precision)
    for inputs in feeds:
        launched, replayed = cuda.run(inputs), cuda.run(inputs)
        for name, value in cpu.run(inputs).items():
            # Ten roundings to float16 of the largest value.
            tolerances = (0, 10 * 2**-11 * np.abs(value).max()) if precision == "fast" else ()
            assert_same(launched[name], value, *tolerances, where=name)
            assert replayed[name].tobytes() == launched[name].tobytes(), name
    return cuda


NETWORKS = [cuda_models.cnn, cuda_models.transformer, cuda_models.shared_heads]


@pytest.mark.parametrize("precision", ["f32", "fast"])
@pytest.mark.parametrize("make", NETWORKS)
def test_networks_run_on_the_gpu_alone(make, precision, real_nvrtc):
    assert agree_with_the_cpu(*make(), precision).memory().on_cpu == []


@pytest.mark.parametrize(
    "make", [cuda_models.functions, cuda_models.movement, cuda_models.reductions]
)
def test_generated_kernels(make, real_nvrtc):
    assert agree_with_the_cpu(*make()).memory().on_cpu == []


@counts_calls
@pytest.mark.parametrize("refused", [1, 2], ids=["epilogues", "everything"])
@pytest.mark.parametrize("make", NETWORKS)
def test_kernels_stand_in_for_what_the_libraries_refuse(make, refused, real_nvrtc):
    with gpu.setting("refuse", refused):
        agree_with_the_cpu(*make(), "fast")


@pytest.mark.parametrize("precision", ["f32", "fast"])
def test_what_has_no_kernel_runs_on_the_cpu(precision):
    listed = agree_with_the_cpu(*cuda_models.mixed(), precision).memory().on_cpu
    operators = {source.rpartition("(")[2].rstrip(")") for source in listed}
    assert operators == {"CumSum", "TopK", "NonZero", "If"}


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    model, feeds = RandomGraph(seed).model()
    cuda = compiled(model, device="cuda")
    for inputs, expected in feeds + feeds:
        for name, value in cuda.run(inputs).items():
            atol = 1e-4 * max(1, np.abs(expected[name]).max())
            assert_same(value, expected[name], atol=atol, where=name)


@counts_calls
@pytest.mark.parametrize(
    ("precision", "unused"),
    [
        ("f32", ["cublas float16", "cudnn on tensor cores"]),
        ("fast", ["cublas float32", "cudnn exact"]),
    ],
)
def test_precision_decides_the_libraries_arithmetic(precision, unused):
    names = ["cublas float16", "cudnn on tensor cores", "cublas float32", "cudnn exact"]
    before = {name: gpu.count(name) for name in names}
    network, feeds = cuda_models.cnn()
    compiled(network, device="cuda", precision=precision).run(feeds[0])
    assert [name for name in names if gpu.count(name) == before[name]] == unused


@counts_calls
@pytest.mark.parametrize("make", NETWORKS[1:])
def test_fast_attention_is_one_call_of_cudnn(make):
    network, feeds = make()
    before = gpu.count("cudnn on tensor cores")
    compiled(network, device="cuda", precision="fast").run(feeds[1])
    assert gpu.count("cudnn on tensor cores") == before + 1


@counts_calls
def test_a_run_is_one_upload_and_one_graph_with_branches_side_by_side():
    network, feeds = cuda_models.transformer()
    cuda = compiled(network, device="cuda")
    reordered = gpu.count("reordered")
    for inputs in feeds + feeds:
        cuda.run(inputs)
    assert gpu.count("reordered") > reordered
    cuda.run(feeds[0]), cuda.run(feeds[0])
    names = ["uploads", "graph launches", "downloads", "enqueued", "allocations", "programs"]
    before = [gpu.count(name) for name in names]
    cuda.run(feeds[0])
    assert [gpu.count(name) - n for name, n in zip(names, before, strict=True)] == [
        1,
        1,
        1,
        3,
        0,
        0,
    ]


@counts_calls
def test_graphs_are_bounded_and_all_is_freed():
    gc.collect()
    graphs, allocations = gpu.count("graphs"), gpu.count("allocations")
    cuda = ingot.compile(mlp(), device="cuda")
    for batch in np.repeat(np.arange(40, 0, -1), 2):
        assert_close(cuda.run({"x": normal(batch, 24)})["y"], mlp_answer(normal(batch, 24)))
    assert gpu.count("graphs") - graphs == 16
    del cuda
    gc.collect()
    assert (gpu.count("graphs"), gpu.count("allocations")) == (graphs, allocations)


def test_moving_memory_leaves_no_stale_address(model):
    nbytes = model.memory({"x": X.shape}).workspace.nbytes
    context = model.context()
    memory = {"x": gpu.upload(X), "y": gpu.empty((3, 20)), "workspace": None}
    for turn, moved in enumerate(["x", "y", "workspace", "workspace", "x"]):
        x = normal(3, 24, seed=turn)
        old = memory[moved]
        memory[moved] = gpu.empty(old.shape, old.dtype) if old else gpu.empty([nbytes], np.uint8)
        context.set_workspace(memory["workspace"])
        del old
        gpu.copy(memory["x"].address, x.ctypes.data, x.nbytes)
        for _ in range(3):
            context.run({"x": memory["x"]}, {"y": memory["y"]})
        assert_close(gpu.download(memory["y"]), mlp_answer(x))


def test_work_goes_on_the_callers_stream(model):
    stream = gpu.stream()
    context = model.context(stream=stream)
    assert_close(context.run({"x": gpu.upload(X, on=stream)})["y"], mlp_answer(X))


class Foreign:
    """A tensor of another library's: numpy describes the GPU's memory, and never reads it."""

    def __init__(self, tensor, step=1):
        self.tensor, self.streams = tensor, []
        self.array = ort._memory_at(tensor.address, tensor.dtype, tensor.shape)[::step]

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


def test_dlpack(model):
    x, y, stream = Foreign(gpu.upload(X)), Foreign(gpu.empty((3, 20))), gpu.stream()
    model.run({"x": x})
    model.context(stream=stream).run({"x": x}, {"y": y})
    assert_close(gpu.download(y.tensor), mlp_answer(X))
    assert (x.streams, y.streams) == ([1, stream], [stream])
    with pytest.raises(ingot.InvalidArgument, match="contiguous"):
        model.run({"x": Foreign(x.tensor, step=2)})


@pytest.mark.parametrize("precision", ["f32", "fast"])
def test_weights_that_live_on_the_device(precision):
    cuda = ingot.compile(mlp(), device="cuda", precision=precision, unbound=["body"])
    body = gpu.upload(BODY)
    cuda.bind({"body": body})
    for scale in (1, 1, -1):
        changed = BODY * scale
        gpu.copy(body.address, changed.ctypes.data, changed.nbytes)
        assert_same(cuda.run({"x": X})["y"], mlp_answer(X, changed, HEAD), atol=5e-3)
    with pytest.raises(ingot.InvalidArgument, match="expected it on cuda, or else pack it"):
        cuda.bind({"body": BODY})
    cuda.bind({"body": BODY}, pack=True)
    assert_same(cuda.run({"x": X})["y"], mlp_answer(X), atol=5e-3)


def test_memory_on_the_wrong_side_is_refused(model):
    on_gpu = gpu.upload(X)
    called_host = ort._memory_at(on_gpu.address, X.dtype, X.shape)
    called_device = ingot.DeviceTensor(X.ctypes.data, X.dtype, X.shape)
    cpu = ingot.compile(mlp())
    for call, message in [
        (lambda: model.run({"x": called_host}), "given as cpu memory, but .* is cuda"),
        (lambda: model.run({"x": called_device}), "given as cuda memory, but .* is cpu"),
        (lambda: model.run({"x": X + 1}, {"y": called_device}), "given as cuda memory"),
        (lambda: model.context(np.empty(1 << 24, np.uint8)), "expected cuda memory"),
        (lambda: model.context(called_device), "given as cuda memory"),
        (lambda: model.run({"x": ingot.DeviceTensor(-1, "f4", [3, 24])}), "expected an address"),
        (lambda: model.run({"x": ingot.DeviceTensor(8, "f4", None)}), "expected"),
        (lambda: cpu.run({"x": on_gpu}), "compiled for the cpu"),
        (lambda: cpu.context(on_gpu), "expected cpu memory"),
        (lambda: cpu.context(stream=1), "compiled for the cpu"),
    ]:
        with pytest.raises(ingot.InvalidArgument, match=message):
            call()


def test_an_index_out_of_range_fails_only_that_run():
    text = 'g (float[3] x, int64[2] i) => (float[2] y) { ["pick"] t = Gather(x, i) y = Neg(t) }'
    cuda, x = compiled(parse(text), device="cuda"), normal(3)
    for _ in range(2):
        with pytest.raises(ingot.RunError, match=r"pick.*index -4 is out of range .* size 3"):
            cuda.run({"x": x, "i": [0, -4]})
        assert_same(cuda.run({"x": x, "i": [2, -3]})["y"], -x[[2, 0]])


@counts_calls
def test_running_out_of_device_memory(model):
    context = model.context()
    with (
        gpu.setting("most bytes", 1 << 20),
        pytest.raises(ingot.RunError, match="out of GPU memory"),
    ):
        context.run({"x": X})
    assert_close(context.run({"x": X})["y"], mlp_answer(X))


def test_large_inputs_and_a_budget():
    x = normal(12_000, 24)
    cuda = ingot.compile(mlp(), device="cuda", max_workspace="6MiB")
    assert_close(cuda.run({"x": x})["y"], mlp_answer(x))


def test_state():
    context = ingot.compile(TOTAL, device="cuda", states={"sum": "new_sum"}).context()
    for turn in range(4):
        assert_close(context.run({"x": normal(2, 2)})["before"], turn * normal(2, 2))


def test_threads_share_a_model(model):
    inputs = [normal(1 + turn % 3, 24, seed=turn) for turn in range(24)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: model.run({"x": x})["y"], inputs))
    assert_same(results, [mlp_answer(x) for x in inputs])


def test_ort_takes_cuda_only_by_name():
    assert (ort.get_available_providers(), ort.get_device()) == (["CPUExecutionProvider"], "CPU")
    session = ort.InferenceSession(mlp())
    assert CUDA not in session.get_providers()
    session.set_providers([(CUDA, {"device_id": 0}), "CPUExecutionProvider"])
    assert session.get_providers()[0] == CUDA
    binding, x, y = session.io_binding(), gpu.upload(X), gpu.empty((3, 20))
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.address)
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.address)
    session.run_with_iobinding(binding)
    assert_close(gpu.download(y), mlp_answer(X))
    with pytest.raises(ingot.Unsupported, match="only device_id 0"):
        ort.InferenceSession(mlp(), providers=[CUDA], provider_options=[{"device_id": 1}])


class CTensor(ctypes.Structure):
    _fields_ = (
        *[("name", ctypes.c_char_p), ("dtype", ctypes.c_int32), ("rank", ctypes.c_int32)],
        *[("dims", ctypes.POINTER(ctypes.c_int64)), ("data", ctypes.c_void_p)],
        *[("nbytes", ctypes.c_size_t), ("device", ctypes.c_int32)],
    )


def test_c_interface(tmp_path):
    path = gpu.BUILD / "lib/libingot-runtime.so"
    if not path.exists():
        pytest.skip("the C libraries are not built")
    c, size, pointer = ctypes.CDLL(str(path)), ctypes.c_size_t, ctypes.c_void_p
    compiled_model = ingot.compile(mlp(), device="cuda", unbound=["body"], dims={"batch": 3})
    compiled_model.save(tmp_path / "m.ingot")
    stream, model, context = gpu.stream(), pointer(), pointer()
    body, y = gpu.upload(BODY), gpu.empty((3, 20))
    workspace = gpu.empty([compiled_model.memory().workspace.nbytes], np.uint8)

    def one(name, tensor):
        dims = (ctypes.c_int64 * 2)(*tensor.shape)
        return ctypes.byref(CTensor(name, 0, 2, dims, tensor.address, tensor.nbytes, 1)), size(1)

    assert c.ingot_model_load(bytes(tmp_path / "m.ingot"), 1, ctypes.byref(model)) == 0
    assert c.ingot_model_bind(model, *one(b"body", body), 0) == 0
    assert c.ingot_context_create(model, ctypes.byref(context)) == 0
    room = pointer(workspace.address), size(workspace.nbytes)
    assert c.ingot_context_set_workspace(context, *room) == 0
    assert c.ingot_context_set_stream(context, pointer(stream)) == 0
    x = gpu.upload(X, on=stream)
    assert c.ingot_context_run(context, *one(b"x", x), *one(b"y", y)) == 0
    c.ingot_context_free(context)
    c.ingot_model_free(model)
    assert_close(gpu.download(y), mlp_answer(X))


def test_command_line_with_no_gpu_and_with_no_library(tmp_path):
    """On NVIDIA's own libraries."""

    def ingot_command(*words, library=""):
        settings = os.environ | {"INGOT_CUDA_LIBRARY": library, "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            ["ingot", *words], cwd=tmp_path, env=settings, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    (tmp_path / "m.onnx").write_bytes(cuda_models.mixed()[0].SerializeToString())
    ingot_command("compile", "m.onnx", "-o", "m.ingot", "--device", "cuda", "--dim", "n=2")
    assert "(TopK)" in ingot_command("info", "m.ingot").partition("on the cpu")[2]
    assert "CUDA has no GPU to use" in ingot_command("bench", "m.ingot")
    assert "did not load" in ingot_command("info", "m.ingot", library=str(tmp_path / "none.so"))


def test_a_custom_operator_runs_on_the_host_between_steps_on_the_gpu():
    g = ingot.Graph(device="cuda", plugins=[ingot.operator("my.Sort")(np.sort)])
    x = g.input("x", np.float32, [g.dim("batch"), 24])
    g.output("y", g.op("my.Sort", (x @ BODY).transpose()).transpose() @ HEAD)
    assert_close(g.compile().run({"x": X})["y"], np.sort(X @ BODY, axis=0) @ HEAD)
