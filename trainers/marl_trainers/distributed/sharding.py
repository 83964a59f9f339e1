"""Master weights, their gradients and the optimiser's state, sharded over processes in FSDP2's layout.

FSDP's own hooks gather and scatter in every pass, but processes here make unequal numbers of passes, and a rollout
makes one a token. So each process keeps a whole copy to compute with, and the collectives run once a step.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

from marl_trainers.distributed import ranks


class Shards:
    """Takes float32 `parameters` as its masters, and leaves copies in `dtype`, which the forward pass computes in."""

    def __init__(self, parameters: Sequence[torch.nn.Parameter], dtype: torch.dtype) -> None:
        self._mesh = init_device_mesh(parameters[0].device.type, (ranks.count(),))
        self._masters: dict[torch.nn.Parameter, Any] = {}
        for whole in parameters:
            piece = distribute_tensor(whole.detach(), self._mesh, [Shard(0)], src_data_rank=None)
            self._masters[whole] = torch.nn.Parameter(piece.clone())
            whole.data = whole.data.to(dtype)
            whole.grad_dtype = torch.float32  # many passes add to it
        self.masters = list(self._masters.values())

    def take_over(self, optimizer: torch.optim.Optimizer) -> None:
        """Make a new optimiser step the masters, and refresh the copies after each step."""
        for group in optimizer.param_groups:
            group["params"] = [self._masters[whole] for whole in group["params"]]
        optimizer.register_step_post_hook(lambda *_: self._gather())

    def sum_gradients(self) -> None:
        """Move the copies' gradients to the masters, by a reduce-scatter each."""
        for whole in ranks.with_gradients(list(self._masters)):
            assert whole.grad is not None
            summand = DTensor.from_local(whole.grad, self._mesh, [Partial()])
            self._masters[whole].grad, whole.grad = summand.redistribute(placements=[Shard(0)]), None

    def save(self, folder: Path, **parts: Any) -> None:
        """Each process writes its own masters, and the state of `parts`."""
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save({"masters": [master.detach().to_local() for master in self.masters], **states}, _file(folder))

    @torch.no_grad()
    def load(self, folder: Path, **parts: Any) -> None:
        """Read what `save` wrote."""
        states = torch.load(_file(folder), map_location=self.masters[0].device, weights_only=True)
        for master, piece in zip(self.masters, states["masters"], strict=True):
            master.to_local().copy_(piece)
        for name, part in parts.items():
            part.load_state_dict(states[name])
        self._gather()

    @torch.no_grad()
    def _gather(self) -> None:
        for whole, master in self._masters.items():
            whole.copy_(master.to(whole.dtype).full_tensor())


def _file(folder: Path) -> Path:
    return folder / f"shard-{ranks.rank()}.pt"
