"""Telling whether a tensor still holds the values that were compiled in.

A version counter misses writes through `.data`, and hashing every weight on every call costs
nearly as much as a model does. So the memory is marked copy-on-write, with no second owner and
hence no copy. PyTorch takes that mark off before any write, and only then is a hash needed.
"""

from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
import xxhash

from tensmith.compiler.frontends.torch.arrays import as_array

_OWN_REFERENCES = 2  # to a storage: its tensor's, and its Python object's

_digests: WeakKeyDictionary[torch.UntypedStorage, tuple[object, int]] = WeakKeyDictionary()
"""Of each storage when it was last marked: the view that was hashed, and the hash."""


def fingerprint(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    if torch._C._is_cow_tensor(tensor):
        hashed, digest = _digests.get(storage, (None, 0))
        if hashed == view:
            return digest
    digest = xxhash.xxh3_128_intdigest(np.ravel(as_array(tensor)).view(np.uint8).data)
    # Another view may be NumPy's, which writes unseen. So may the owner of foreign memory.
    is_shared = storage.is_shared() and not tensor.is_cuda  # It says so of all that is on a card.
    if storage.resizable() and not is_shared and _is_alone(storage):
        torch._lazy_clone(tensor.detach())
        _digests[storage] = view, digest
    return digest


def take_out_of_files(tensors: list[torch.Tensor]) -> None:
    """Gives the weights that map a checkpoint memory of their own, which can be marked."""
    files = _mapped_checkpoints()
    for tensor in tensors:
        if any(tensor.data_ptr() in file for file in files) and _is_alone(tensor.untyped_storage()):
            tensor.data = tensor.data.clone()


def _is_alone(storage: torch.UntypedStorage) -> bool:
    return int(torch._C._storage_Use_Count(storage._cdata)) <= _OWN_REFERENCES


def _mapped_checkpoints() -> list[range]:
    """The addresses of files that are mapped privately, where the system tells them."""
    found = []
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            addresses, access, _, _, inode, *_ = line.split()
            if access == "rw-p" and inode != "0":
                found.append(range(*(int(end, 16) for end in addresses.split("-"))))
    return found
