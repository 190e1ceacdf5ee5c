"""What makes a CPU train faster, and changes nothing that is learnt."""

import ctypes
import platform

import torch
from torch import Tensor, nn

from export.networks.blocks import Conv

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Otherwise each step's large tensors go back to the kernel, and return page by page."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def pack_gradients(network: nn.Module) -> None:
    """A join hands back slices of its gradient, and activations are not vectorised over those."""

    def on_output(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        output.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))

    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.register_forward_hook(on_output)
