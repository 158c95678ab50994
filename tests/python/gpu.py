"""The GPU that tests use: the stand-in of tests/cuda, or with INGOT_TEST_GPU=1 a real one."""

import ctypes
import os
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import ingot

IS_REAL = os.environ.get("INGOT_TEST_GPU") == "1"
BUILD = Path(ingot._native.__file__).parents[2]
STANDIN = BUILD / "tests/cuda/libingot_standin.so"
IS_THERE = IS_REAL or STANDIN.exists()

if IS_REAL:
    cuda = ctypes.CDLL("libcudart.so.13")
elif IS_THERE:
    os.environ["INGOT_CUDA_LIBRARY"] = str(STANDIN.with_name("libingot-cuda.so"))
    cuda = ctypes.CDLL(str(STANDIN))
    cuda.standin_counter.restype = ctypes.POINTER(ctypes.c_int64)
    cuda.standin_counter(b"no device")[0] = 1  # until a test plugs it in


def count(name):
    return cuda.standin_counter(name.encode())[0]


@contextmanager
def setting(name, value):
    number = cuda.standin_counter(name.encode())
    before, number[0] = number[0], value
    try:
        yield
    finally:
        number[0] = before


@contextmanager
def plugged_in():
    if IS_REAL:
        yield
    else:
        with setting("no device", 0):
            yield


def stream():
    handle = ctypes.c_void_p()
    assert cuda.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    return handle.value


def empty(shape, dtype=np.float32):
    address = ctypes.c_void_p()
    nbytes = ingot.DeviceTensor(0, dtype, shape).nbytes
    assert cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(nbytes)) == 0
    weakref.finalize(owner := set(), cuda.cudaFree, address).atexit = False
    return ingot.DeviceTensor(address.value, dtype, shape, owner)


def copy(to, source, nbytes, on=None):
    """Left under way if it is on a stream."""
    pointer = ctypes.c_void_p
    either_way = 4
    size = ctypes.c_size_t(nbytes)
    assert cuda.cudaMemcpyAsync(pointer(to), pointer(source), size, either_way, pointer(on)) == 0
    if on is None:
        assert cuda.cudaStreamSynchronize(None) == 0


def upload(array, on=None):
    tensor = empty(array.shape, array.dtype)
    copy(tensor.address, array.ctypes.data, array.nbytes, on)
    return tensor


def download(tensor):
    array = np.empty(tensor.shape, tensor.dtype)
    copy(array.ctypes.data, tensor.address, array.nbytes)
    return array
