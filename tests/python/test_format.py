from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import BODY, HEAD, assert_close, build, mlp, mlp_answer, normal

import ingot

X = normal(2, 24)
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def saved(folder, source, name="m.ingot", **options):
    ingot.compile(source).save(folder / name, **options)
    return folder / name


def test_a_change_to_any_byte_is_refused(tmp_path):
    whole = saved(tmp_path, mlp()).read_bytes()
    for position in [*range(128), *range(128, len(whole), 7), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[position] ^= 0x10
        with pytest.raises(ingot.InvalidFile if position >= 8 else ingot.Error):
            ingot.load(damaged).run({"x": X})


@pytest.mark.parametrize("end", [0, 5, 8, 63, 64, 200, -64, -1])
def test_a_file_cut_short_is_refused(tmp_path, end):
    path = saved(tmp_path, mlp())
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(ingot.InvalidFile, match=r"m\.ingot"):
        ingot.load(path)


def test_a_newer_file_is_refused(tmp_path):
    data = bytearray(saved(tmp_path, mlp()).read_bytes())
    data[8] += 1
    with pytest.raises(ingot.InvalidFile, match="newer Ingot"):
        ingot.load(data)


def test_damaged_weights_hinder_no_query_and_reach_no_result_or_copy(tmp_path):
    data = bytearray(saved(tmp_path, mlp()).read_bytes())
    data[-1000] ^= 1
    model = ingot.load(data)
    assert model.memory().weights.nbytes >= BODY.nbytes + HEAD.nbytes
    for _ in range(2):
        with pytest.raises(ingot.InvalidFile, match="checksum"):
            model.run({"x": X})
    with pytest.raises(ingot.InvalidFile, match="checksum"):
        model.save(tmp_path / "copy.ingot")


def test_saving_is_repeatable(tmp_path):
    first = saved(tmp_path, mlp())
    ingot.load(first).save(tmp_path / "again.ingot")
    assert (tmp_path / "again.ingot").read_bytes() == first.read_bytes()
    assert saved(tmp_path, mlp(), "second.ingot").read_bytes() == first.read_bytes()


def test_a_loaded_model_survives_its_file_being_replaced(tmp_path):
    model = ingot.load(saved(tmp_path, mlp()))
    saved(tmp_path, mlp(head=-HEAD))
    assert_close(model.run({"x": X})["y"], mlp_answer(X))


def test_keeps_subgraphs_and_sizes_that_depend_on_data(tmp_path):
    text = """g (float[n] x, int64 count) => (float[n] doubled, int64[1, ?] where) {
        doubled = Loop(count, "", x) <body = b (int64 i, bool go, float[n] v) => (on, w) {
            on = Identity(go)
            w = Add(v, v)
        }>
        where = NonZero(x)
    }"""
    outputs = ingot.load(saved(tmp_path, build(text))).run({"x": [1, 0, 2], "count": 3})
    assert [y.tolist() for y in outputs.values()] == [[8, 0, 16], [[0, 2]]]


def test_every_primitive_survives_the_file(tmp_path):
    """ONNX's node tests reach all the primitives, and most of their fields."""
    compared = 0
    for path in sorted(NODE_TESTS.glob("*/model.onnx")):
        try:
            model = ingot.compile(path, threads=1)
            graph = model.graph()
        except ingot.Error:
            continue
        model.save(tmp_path / "m.ingot")
        assert ingot.load(tmp_path / "m.ingot", threads=1).graph() == graph, path
        compared += 1
    assert compared > 1000


def test_models_share_a_side_file(tmp_path):
    old = tmp_path / "old"
    (old / "models").mkdir(parents=True)
    heads = {"models/a.ingot": HEAD, "models/b.ingot": -HEAD, "c.ingot": HEAD}
    sizes = []
    for name, head in heads.items():
        assert saved(old, mlp(head=head), name, side_file=old / "w").stat().st_size < BODY.nbytes
        sizes.append((old / "w").stat().st_size)
    assert sizes[0] < sizes[1] == sizes[2] < 2 * sizes[0] - BODY.nbytes

    new = old.rename(tmp_path / "new")
    for name, head in heads.items():
        assert_close(ingot.load(new / name).run({"x": X})["y"], mlp_answer(X, head=head))


def test_a_wrong_side_file_is_refused(tmp_path):
    path = saved(tmp_path, mlp(), side_file=tmp_path / "w")
    np.zeros((tmp_path / "w").stat().st_size, np.uint8).tofile(tmp_path / "w")
    with pytest.raises(ingot.InvalidFile, match="checksum"):
        ingot.load(path).run({"x": X})
    with pytest.raises(ingot.InvalidFile, match="not a side file"):
        saved(tmp_path, mlp(), side_file=tmp_path / "w")
    assert not any((tmp_path / "w").read_bytes())
    (tmp_path / "w").unlink()
    with pytest.raises(ingot.IoError, match="cannot open"):
        ingot.load(path)
