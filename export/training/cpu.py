"""What makes a CPU train faster, and changes nothing that is learnt."""

import torch
from torch import Tensor, nn

from export.networks.blocks import Conv


def pack_gradients(network: nn.Module) -> None:
    """A join hands back slices of its gradient, and activations are not vectorised over those."""

    def on_output(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        output.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))

    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.register_forward_hook(on_output)
