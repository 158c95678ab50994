"""torch.compile and ingot.compile on modules, against PyTorch's eager mode."""

import copy
import gc
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest

import ingot

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A weak reference to each model that gets compiled."""
    from ingot import _torch_program

    models = []

    def noting(*args, **options):
        model = ingot.compile(*args, **options)
        models.append(weakref.ref(model))
        return model

    monkeypatch.setattr(_torch_program, "compile", noting)
    return models


def through_dynamo(module, *_examples, **options):
    return torch.compile(module, backend="ingot", **options)


def whole(module, *examples):
    return ingot.compile(module, examples)


either_way = pytest.mark.parametrize("compile", [through_dynamo, whole])


def assert_agree(compiled, module, *args, **kwargs):
    expected = module(*args, **kwargs)
    torch.testing.assert_close(compiled(*args, **kwargs), expected, rtol=1e-4, atol=1e-4)


def network():
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Linear(6, 2)).eval()


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/extend/torch_module.py"))
    assert capsys.readouterr().out == "[True, True]\n" * 2


@either_way
def test_no_change_to_a_parameter_is_missed(compile, compilations):
    module, x = network(), torch.randn(3, 6)
    first, norm, _, last = module
    shared_before = last.bias.detach().numpy()
    alias = first.bias.data
    lent = [np.from_dlpack(tensor) for tensor in (norm.bias.detach(), norm.running_var)]
    compiled = compile(module, x)
    other = whole(module, x)
    assert_agree(compiled, module, x)
    for change in [
        lambda: first.weight.mul_(2),
        lambda: first.weight.data[2, 3].add_(1),
        lambda: alias.add_(1),
        lambda: shared_before.fill(3),
        lambda: first.weight.detach().numpy().fill(0.5),
        lambda: lent.pop().fill(2),
        lambda: lent.pop().fill(2),
        lambda: np.from_dlpack(norm.weight.detach()).fill(4),
        lambda: norm.running_mean.add_(1),
        lambda: setattr(first.weight, "data", torch.randn(6, 6)),
        lambda: setattr(first.weight, "data", first.weight.data.t()),
        lambda: setattr(last, "weight", nn.Parameter(torch.randn(2, 6))),
        lambda: module.load_state_dict(network().state_dict()),
        lambda: module.__setitem__(2, nn.Tanh()),
    ]:
        change()
        assert_agree(other, module, x)  # which must not use up the news
        assert_agree(compiled, module, x)
        count = len(compilations)
        assert_agree(compiled, module, x)
        assert len(compilations) == count


def test_weights_are_read_again_only_after_a_write(tmp_path, monkeypatch):
    from ingot._torch_tensors import stamp

    torch.save(torch.zeros(5000), tmp_path / "w.pt")
    own, mapped = torch.zeros(5000), torch.load(tmp_path / "w.pt", mmap=True)
    for weight in own, mapped:
        before = stamp([weight])
        with monkeypatch.context() as patch:
            patch.delattr(ingot._native, "digest")
            assert (weight + 1).sum() == 5000
            assert stamp([weight]) == before
        weight.data[4321] = 1
        assert stamp([weight]) != before


def test_instances_of_one_class_each_have_a_model_while_they_live(compilations):
    modules, x = [network(), network()], torch.randn(3, 6)
    for module in modules * 2:
        assert_agree(through_dynamo(module), module, x)
    del module, modules[1]
    gc.collect()
    assert [model() is not None for model in compilations] == [True, False]


def test_sizes_that_vary_and_graph_breaks(compilations):
    def function(x, shift, scale):
        y = torch.softmax(x.reshape(x.shape[0] * 2, -1), -1) * scale + shift
        torch._dynamo.graph_break()
        return y[: x.shape[0]] / x.shape[0], y.shape[0] + shift

    compiled = through_dynamo(function)
    for rows in 2, 3, 4:
        assert_agree(compiled, function, torch.randn(rows, 6), rows - 3, rows / 2)
    count = len(compilations)
    assert_agree(compiled, function, torch.randn(9, 6), 7, 2.0)
    assert len(compilations) == count


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2))
        self.gain = torch.ones(2)

    def forward(self, x):
        self.total += x
        x.neg_()
        return self.total * self.gain


@either_way
def test_changes_in_place_reach_the_caller(compile):
    module = Counter()
    buffer = module.total
    compiled = compile(module, torch.zeros(2))
    for total in 1, 2:
        x = torch.ones(2)
        module.gain += 1
        assert compiled(x).tolist() == [total * (total + 1)] * 2
        assert (buffer.tolist(), x.tolist()) == ([total] * 2, [-1, -1])


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 10)
        self.head.weight = self.embed.weight

    def forward(self, ids, *, padding, squash=False):
        logits = self.head(self.layer(self.embed(ids), src_key_padding_mask=padding))
        return {"logits": logits.tanh() if squash else logits, "ids": ids, "nothing": None}


def test_a_module_becomes_a_model_with_names_and_free_sizes(tmp_path):
    def inputs(batch, length):
        padding = torch.arange(length).expand(batch, -1) >= 3
        return {"ids": torch.randint(10, (batch, length)), "padding": padding}

    module = Tagger().eval()
    free = {"ids": ["batch", "length"], "padding": ["batch", "length"]}
    compiled = ingot.compile(module, {**inputs(1, 4), "squash": True}, shapes=free, threads=1)
    given = inputs(3, 7)
    assert_agree(compiled, module, given["ids"], padding=given["padding"], squash=True)
    with pytest.raises(ingot.InvalidArgument, match="like the examples"):
        compiled(**given, squash=False)

    module.embed.weight.data *= 2
    compiled.save(tmp_path / "m.ingot")
    model = ingot.load(tmp_path / "m.ingot")
    assert [x.name for x in model.inputs] == ["ids", "padding"]
    expected = module(**given, squash=True)["logits"]
    np.testing.assert_allclose(model.run(given)["logits"], expected, atol=1e-4)


@either_way
def test_half_precision_in_inference_mode(compile):
    with torch.inference_mode():
        module, x = nn.Linear(6, 2).bfloat16(), torch.randn(6, 3).bfloat16().t()
        compiled = compile(module, x)
        for _ in range(2):
            exact = copy.deepcopy(module).float()(x.float())
            torch.testing.assert_close(compiled(x), exact.bfloat16())
            module.bias.add_(1)


@either_way
def test_asking_for_gradients_is_an_error(compile):
    module, x = nn.Linear(6, 2), torch.randn(3, 6)
    with torch.enable_grad():
        compiled = compile(module, x)
        assert_agree(compiled, module, x)
        with pytest.raises(ingot.Unsupported, match="gradients"):
            compiled(x).sum().backward()


class Fickle(nn.Module):
    def forward(self, x):
        return (x + 1 if x.shape[0] > 3 else x - 1) * (2 if x.shape[0] % 2 else 3)


def test_a_branch_on_a_free_size_is_followed(compilations):
    compiled = ingot.compile(Fickle(), torch.zeros(6), shapes={"x": ["n"]})
    for n in 6, 8, 5, 2, 7:
        assert_agree(compiled, Fickle(), torch.zeros(n))
    assert len(compilations) == 3


class RowByRow(nn.Module):
    def forward(self, x):
        return sum(x[row] for row in range(len(x)))


def test_what_cannot_be_compiled_says_why():
    x = torch.randn(6, 6)
    with pytest.raises(ingot.Unsupported, match="linalg_qr"):
        through_dynamo(lambda x: torch.linalg.qr(x))(x)
    with pytest.raises(ingot.InvalidArgument, match="option precision"):
        through_dynamo(lambda x: x + 1, options={"precision": "f8"})(x)
    with pytest.raises(ingot.Unsupported, match='axis 0 of "x"'):
        ingot.compile(RowByRow(), x, shapes={"x": ["rows", 6]})
    with pytest.raises(ingot.InvalidArgument, match="example inputs"):
        ingot.compile(nn.Linear(6, 2))
