"""Backend operations on PyTorch. The package's docstring says what each does."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch

from hornwork.ops.types import Index, Tensor


class _WrittenOut(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Callable, backward: Callable, *tensors: Tensor) -> tuple:
        outputs = forward(tensors)
        ctx.written_out, ctx.inputs = backward, len(tensors)
        ctx.save_for_backward(*tensors, *outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple:
        saved = ctx.saved_tensors
        return None, None, *ctx.written_out(saved[: ctx.inputs], saved[ctx.inputs :], cotangents)


# torch.compile would unroll the loop over tiles and keep them all alive.
@torch.compiler.disable
def custom_vjp(forward: Callable, backward: Callable, tensors: Sequence[Tensor]) -> tuple:
    return _WrittenOut.apply(forward, backward, *tensors)


def loop(count: Index, body: Callable, state: Any) -> Any:
    for index in range(int(count)):
        state = body(index, state)
    return state


def read(x: Tensor, start: Sequence[Index], shape: Sequence[Index]) -> Tensor:
    return x[tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))]


def add_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    read(total, start, update.shape).add_(update)
    return total


def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.bfloat16 if b.dtype == torch.bfloat16 else torch.float32
    return torch.einsum(subscripts, a.to(dtype), b.to(dtype)).float()


def barrier(x: Tensor) -> Tensor:
    return x


def cross_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    losses = torch.nn.functional.cross_entropy(rows, ids.flatten().long(), reduction="none")
    return losses.reshape(ids.shape)


def float_bits(x: Tensor) -> Tensor:
    return x.view(torch.int32)


def histogram(ids: Tensor, bins: int) -> Tensor:
    return torch.bincount(ids.flatten(), minlength=bins).int()


def input_gradient(function: Callable, x: Tensor) -> Tensor:
    is_training = torch.is_grad_enabled()
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        total = function(x).sum()
        if not total.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(total, x, create_graph=is_training, materialize_grads=True)[0]


def replica() -> tuple[Index, int]:
    if keras.distribution.distribution() is None or not torch.distributed.is_initialized():
        return 0, 1
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def replica_sum(x: Tensor) -> Tensor:
    if replica()[1] > 1:
        x = x.detach().clone()
        torch.distributed.all_reduce(x)
    return x


def add_loss(layer: Any, loss: Tensor) -> None:
    layer.add_loss(loss)


def whole_gradients(grads: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    return list(grads), 1  # DistributedDataParallel has averaged them already.


def model_shards() -> int:
    return 1
