"""One optimisation step, and all the state that the next one depends on."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from edge.memory import keep_freed_memory
from export.networks.mobilenet import MobileNet
from export.networks.yolo import Yolo
from export.training import cpu
from export.training.augment import Batch
from export.training.loss import DetectionLoss
from export.training.processes import Team
from export.training.recipes import Recipe

WARM_UP, FINAL_RATE = 0.05, 0.02  # shares of the schedule, and of the highest rate
IMAGENET_RATE = 0.3  # a slower backbone keeps more of what ImageNet taught it
WEIGHT_DECAY = 0.05
MAX_GRADIENT = 10.0


def rate_share(progress: float) -> float:
    """A linear warm-up, then half a cosine."""
    falling = FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2
    return falling * min(0.02 + progress / WARM_UP, 1)


def average_decay(step: int) -> float:
    """The moving average spans about the last tenth of the steps so far, and at most 2,000."""
    return min(step / (step + 10), 0.9995)


class Learner:
    def __init__(self, network: Yolo, recipe: Recipe, team: Team) -> None:
        self._team, self._half = team, team.half
        self._network = network.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        if team.device.type == "cpu":
            keep_freed_memory()
            cpu.pack_gradients(network)
        self._shared = team.shared(network)
        self._loss = DetectionLoss(network.head, recipe.imgsz, recipe.box_loss, team.device)
        self._parameters = list(network.parameters())
        self._optimizer = torch.optim.AdamW(_parameter_groups(network, recipe), fused=True)
        self._scaler = torch.GradScaler(team.device.type, enabled=self._half == torch.float16)
        self._gradients: Callable[[Batch], Tensor] = self._compute_gradients
        if team.device.type == "cuda" and team.size == 1 and not self._scaler.is_enabled():
            self._gradients = _Replayed(self._compute_gradients)
        self._live, self._averaged = (
            [value for value in each.state_dict().values() if value.is_floating_point()]
            for each in (network, self.average)
        )

    def step(self, batch: Batch, number: int, progress: float) -> Tensor:
        """Returns the parts of the loss, still on the device."""
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share(progress)
        parts = self._gradients(batch)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        torch._foreach_lerp_(self._averaged, self._live, 1 - average_decay(number))
        return parts.clone()

    def _compute_gradients(self, batch: Batch) -> Tensor:
        self._optimizer.zero_grad()
        device, half = self._team.device.type, self._half
        with torch.autocast(device, half, enabled=half is not None, cache_enabled=False):
            heads = self._shared(batch.images)
        parts = self._loss(heads, batch)
        self._scaler.scale(parts.sum()).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT)
        return parts.detach()

    def state(self) -> dict[str, Tensor]:
        tensors = self._networks().state_dict()
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": value for name, value in moments.items()}
        return {name: value.cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        networks = self._networks()
        networks.load_state_dict({name: tensors[name] for name in networks.state_dict()})
        order = [p for group in self._optimizer.param_groups for p in group["params"]]
        for index, parameter in enumerate(order):
            state = self._optimizer.state[parameter]
            state["step"] = tensors[f"optimizer.{index}.step"].to(parameter.device)
            for name in ("exp_avg", "exp_avg_sq"):
                # The fused optimizer takes each moment to be laid out as its parameter is.
                state[name] = torch.empty_like(parameter).copy_(
                    tensors[f"optimizer.{index}.{name}"]
                )

    def _networks(self) -> nn.Module:
        return nn.ModuleDict({"live": self._network, "average": self.average})


class _Replayed:
    """Records a function's GPU work once: launching kernel by kernel is slower than the work."""

    def __init__(self, function: Callable[[Batch], Tensor]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if self._graph is None:
            self._input, self._graph, stream = batch, torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._function(batch)  # libraries must set themselves up before the recording
            with torch.cuda.graph(self._graph, stream=stream):
                self._output = self._function(batch)
        for recorded, new in zip(self._input, batch, strict=True):
            if recorded is not None and new is not None:
                recorded.copy_(new)
        self._graph.replay()
        return self._output


def _parameter_groups(network: Yolo, recipe: Recipe) -> list[dict]:
    groups = []
    for pretrained in (False, True):
        layers = [layer for layer in network.model if isinstance(layer, MobileNet) == pretrained]
        peak = recipe.learning_rate * (IMAGENET_RATE if pretrained and recipe.imagenet else 1)
        for decay in (WEIGHT_DECAY, 0.0):  # kernels decay; biases, norms and fusion weights do not
            chosen = [
                p for layer in layers for p in layer.parameters() if (p.ndim > 1) == (decay > 0)
            ]
            groups.append({"params": chosen, "peak": peak, "weight_decay": decay})
    return groups
