import os
import subprocess
import sys

import onnx
import pytest
from small_models import HEAD, assert_close, mlp, mlp_answer, normal

import ingot

X = normal(2, 24)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("INGOT_CACHE_SIZE")
    return tmp_path / "cache"


def entries(cache):
    return {file.stat().st_ino for file in cache.glob("*.ingot")}


def check(source, head=HEAD, **options):
    assert_close(ingot.load(source, **options).run({"x": X})["y"], mlp_answer(X, head=head))


def test_is_keyed_by_content_and_options(tmp_path, cache):
    check(mlp())
    first = entries(cache)
    (tmp_path / "m.onnx").write_bytes(mlp())
    check(tmp_path / "m.onnx", threads=1)
    assert entries(cache) == first
    assert len(first) == 1

    (tmp_path / "m.onnx").write_bytes(mlp(head=-HEAD))
    check(tmp_path / "m.onnx", -HEAD)
    check(mlp(), opt="none")
    check(mlp(), dims={"batch": 2})
    assert len(entries(cache)) == 4


def test_sees_a_change_in_external_data(tmp_path, cache):
    for head in (HEAD, -HEAD):
        (tmp_path / "data").unlink(missing_ok=True)
        model = onnx.load_from_string(mlp(head=head))
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="data")
        check(tmp_path / "m.onnx", head)


@pytest.mark.parametrize("position", [100, -100])
def test_replaces_a_damaged_entry(cache, position):
    check(mlp())
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    damaged = bytearray(whole)
    damaged[position] ^= 1
    entry.write_bytes(damaged)
    check(mlp())
    assert entry.read_bytes() == whole


def test_drops_the_least_lately_used_and_nothing_else(cache, monkeypatch):
    check(mlp())
    (kept,) = cache.iterdir()
    monkeypatch.setenv("INGOT_CACHE_SIZE", str(2 * kept.stat().st_size))
    check(mlp(head=2 * HEAD), 2 * HEAD)
    (dropped,) = set(cache.iterdir()) - {kept}
    (cache / "mine.ingot").write_bytes(bytes(100_000))
    for age, file in enumerate([dropped, kept, cache / "mine.ingot"]):
        os.utime(file, (0, 100 - age))
    check(mlp())
    check(mlp(head=3 * HEAD), 3 * HEAD)
    assert (kept.exists(), dropped.exists(), len(entries(cache))) == (True, False, 3)


def test_can_be_turned_off(cache, monkeypatch):
    check(mlp(), cache=False)
    monkeypatch.setenv("INGOT_CACHE_SIZE", "0")
    check(mlp())
    assert not cache.exists()


def test_a_folder_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file is in the way")
    check(mlp())


def test_processes_may_fill_it_at_once(tmp_path, cache):
    (tmp_path / "m.onnx").write_bytes(mlp())
    command = ["ingot", "bench", tmp_path / "m.onnx", "--seconds", "0"]
    processes = [subprocess.Popen(command, stdout=sys.stderr) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert len(list(cache.iterdir())) == 1
