"""Shares PyTorch's tensors by DLPack, and tells whether they have changed.

A version counter misses writes through `.data`, and inference tensors have none. So a tensor is
known by a digest of its storage, which is taken again unless one of two things vouches for it:

- The storage is still copy-on-write. Any access that could write ends that, and as the storage has
  no second owner, it copies nothing.
- The storage is a private mapping of a file, as from safetensors, and none of its pages has been
  copied for a write.
"""

import mmap
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from ingot import _native
from ingot._arrays import Array, adopt, numpy_dtype
from ingot._errors import InvalidArgument

# The top byte of an entry of /proc/self/pagemap begins with: present, swapped, backed by a file.
_UNWRITTEN = bytes(byte for byte in range(256) if byte >> 5 in (0b000, 0b001, 0b101))


def to_numpy(name: str, tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:  # numpy's DLPack lacks it
        return adopt(name, tensor.detach().view(torch.int16)).view(numpy_dtype("bfloat16"))
    return adopt(name, tensor.detach())


def to_torch(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)


class _Seen(NamedTuple):
    digest: str
    mapped_at: int | None  # its address, if it was a mapping that nothing had written to


_seen: WeakKeyDictionary[UntypedStorage, _Seen] = WeakKeyDictionary()
_lock = threading.Lock()


def _is_private_mapping(storage: UntypedStorage) -> bool:
    first = storage.data_ptr()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        extent, permissions, _, _, inode = line.split()[:5]
        begin, end = (int(address, 16) for address in extent.split(b"-"))
        if begin <= first and first + storage.nbytes() <= end:
            return permissions.endswith(b"p") and inode != b"0"
    return False


def _is_unwritten(storage: UntypedStorage, pagemap: int | None) -> bool:
    first = storage.data_ptr() // mmap.PAGESIZE
    count = (storage.data_ptr() + storage.nbytes() - 1) // mmap.PAGESIZE + 1 - first
    tops = b"" if pagemap is None else os.pread(pagemap, 8 * count, 8 * first)[7::8]
    return len(tops) == count and not tops.translate(None, _UNWRITTEN)


def _is_lent(tensors: list[Tensor], storage: UntypedStorage) -> bool:
    """Whether anything else holds their memory, such as a DLPack view with its own pointer."""
    holders = len(set(map(id, tensors))) + 1  # `storage` is one
    count: int = torch._C._storage_Use_Count(storage._cdata)
    return count > holders or any(tensor._use_count() > 1 for tensor in tensors)


def _digest(tensors: list[Tensor], storage: UntypedStorage, pagemap: int | None) -> str:
    tensor = tensors[0]
    seen = _seen.get(storage)
    if seen and torch._C._is_cow_tensor(tensor):
        return seen.digest
    if not tensor.is_cpu:
        raise InvalidArgument(f"expected weights on the CPU, got one on {tensor.device}")
    if seen and seen.mapped_at == storage.data_ptr() and _is_unwritten(storage, pagemap):
        return seen.digest

    # numpy and other processes write behind PyTorch's back, and never to a resizable storage.
    is_own = storage.resizable() and not storage.is_shared()
    is_mapped = (
        not (seen or is_own) and _is_private_mapping(storage) and _is_unwritten(storage, pagemap)
    )
    may_trust = is_own and not _is_lent(tensors, storage)
    whole = torch.empty(0, dtype=torch.uint8).set_(storage)
    digest = _native.digest(to_numpy("weight", whole))
    _seen[storage] = _Seen(digest, storage.data_ptr() if is_mapped else None)
    if may_trust:
        with suppress(RuntimeError):  # from an allocator that does not allow it
            whole._lazy_clone()
    return digest


def stamp(tensors: Sequence[Tensor]) -> list[object]:
    """Equal stamps mean equal values, for tensors of the same dtypes and shapes."""
    sharing: dict[UntypedStorage, list[Tensor]] = {}
    for tensor in tensors:
        sharing.setdefault(tensor.untyped_storage(), []).append(tensor)
    pagemap = None
    with _lock, ExitStack() as files:
        with suppress(OSError):  # sandboxes hide it
            pagemap = files.enter_context(open("/proc/self/pagemap", "rb", buffering=0)).fileno()
        digests = {storage: _digest(own, storage, pagemap) for storage, own in sharing.items()}
    return [(digests[t.untyped_storage()], t.storage_offset(), t.stride()) for t in tensors]
