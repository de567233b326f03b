"""Backend operations on PyTorch. The package's docstring says what each does."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import torch

from hornwork.ops import exponentials
from hornwork.ops.backends import stateful
from hornwork.ops.contractions import by_matmul
from hornwork.ops.types import Index, Tensor

untraced = torch.compiler.disable
run_step = stateful.run_step
normal_rows = stateful.normal_rows
is_differentiating_backward = torch.is_grad_enabled
REPLICAS_SPLIT_EVENLY = True


def on_gpu() -> bool:
    return keras.ops.zeros(0).is_cuda


def gpu_name() -> str:
    return torch.cuda.get_device_name()


def in_xla() -> bool:
    return False


def in_policy_precision(function: Callable) -> Callable:
    @functools.wraps(function)
    def without_autocast(*arguments: Any, **options: Any) -> Any:
        if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
            return function(*arguments, **options)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*arguments, **options)

    return without_autocast


@contextlib.contextmanager
def eager_scope() -> Iterator[None]:
    # The hooks keep an enclosing `remat` from counting what is saved in here.
    own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)
    with torch.inference_mode(False), torch.no_grad(), own_hooks:
        yield


def may_differentiate(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def host_values(x: Tensor) -> np.ndarray | None:
    return x.detach().float().numpy() if torch.is_tensor(x) and x.is_cpu else None


def is_probability(x: Tensor) -> bool:
    return type(getattr(x, "grad_fn", None)).__name__.startswith(("Softmax", "Sigmoid"))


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
@untraced
def custom_vjp(forward: Callable, backward: Callable, tensors: Sequence[Tensor]) -> tuple:
    return _WrittenOut.apply(*map(in_policy_precision, (forward, backward)), *tensors)


def loop(count: Index, body: Callable, state: Any) -> Any:
    for index in range(int(count)):
        state = body(index, state)
    return state


def read(x: Tensor, start: Sequence[Index], shape: Sequence[Index]) -> Tensor:
    return x[tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))]


def add_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    read(total, start, update.shape).add_(update)
    return total


def write_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    read(total, start, update.shape).copy_(update)
    return total


def add_rows(total: Tensor, rows: Tensor, update: Tensor) -> Tensor:
    return total.index_add_(0, rows.flatten(), update.flatten(0, rows.ndim - 1))


def segment_sum(values: Tensor, ids: Any, count: int) -> Tensor:
    zeros = values.new_zeros((count, *values.shape[1:]))
    return add_rows(zeros, keras.ops.convert_to_tensor(ids), values)


def exp(x: Tensor) -> Tensor:
    # A second derivative needs the result, which the caller may overwrite.
    return x.exp().clone() if torch.is_grad_enabled() else x.exp_()


add_exponentials = functools.partial(exponentials.add_in_two_passes, exp=exp)


def masked(x: Tensor, mask: Tensor, fill: float) -> Tensor:
    return x.masked_fill_(~mask, fill)


def hide(x: Tensor, rows: Tensor) -> Tensor:
    inside = rows.clamp(0, len(x) - 1)
    change = torch.where(inside == rows, -math.inf, 0.0)
    return x.scatter_add_(0, inside.long()[None], change[None])


def _widening_bmm(a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b, out_dtype=torch.float32)


@functools.cache
def _has_widening_bmm(dtype: torch.dtype, device: torch.device) -> bool:
    """Test for a bmm with float32 output, which depends on the device and on torch's version."""
    one = torch.ones((1, 1, 1), dtype=dtype, device=device)
    try:
        _widening_bmm(one, one)
    except (RuntimeError, TypeError):
        return False
    return True


@torch.compiler.assume_constant_result
def _can_widen(dtype: torch.dtype, device: torch.device) -> bool:
    return _has_widening_bmm(dtype, device)


class _WideningMatmul(torch.autograd.Function):
    """Multiplies in `half` and accumulates in float32, with the gradient that torch lacks."""

    @staticmethod
    def forward(ctx: Any, half: torch.dtype, a: Tensor, b: Tensor) -> Tensor:
        ctx.half = half
        ctx.save_for_backward(a, b)
        stacks = (x.to(half).reshape(math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (a, b))
        # A view could not be overwritten by the caller.
        return _widening_bmm(*stacks).reshape(*a.shape[:-1], b.shape[-1]).detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple:
        a, b = ctx.saved_tensors
        d_a = _WideningMatmul.apply(ctx.half, cotangent, b.mT)
        d_b = _WideningMatmul.apply(ctx.half, a.mT, cotangent)
        return None, d_a.to(a.dtype), d_b.to(b.dtype)


@in_policy_precision
def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    is_half = b.dtype in (torch.float16, torch.bfloat16)
    if is_half and _can_widen(b.dtype, b.device):
        return by_matmul(subscripts, a, b, functools.partial(_WideningMatmul.apply, b.dtype))
    dtype = torch.bfloat16 if b.dtype == torch.bfloat16 else torch.float32
    return torch.einsum(subscripts, a.to(dtype), b.to(dtype)).float()


def barrier(x: Tensor) -> Tensor:
    return x


class _CrossEntropy(torch.autograd.Function):
    """A cross-entropy that reuses one logits-sized array, where autograd would make two more."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, ids: Tensor) -> Tensor:
        ctx.save_for_backward(logits, ids)
        ctx.log_probabilities = logits.log_softmax(-1)
        return ctx.log_probabilities.gather(-1, ids).neg_()

    @staticmethod
    def backward(ctx: Any, d_losses: Tensor) -> tuple:
        logits, ids = ctx.saved_tensors
        reusable, ctx.log_probabilities = ctx.log_probabilities, None
        if reusable is None or torch.is_grad_enabled():  # A second pass, or a second derivative.
            d_logits = logits.softmax(-1) * d_losses
        else:
            d_logits = reusable.exp_().mul_(d_losses)
        return d_logits.scatter_add_(-1, ids, -d_losses), None


def cross_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    ids = ids.long()[..., None]
    if torch.compiler.is_compiling():
        is_label = ids == torch.arange(logits.shape[-1], device=ids.device)
        return -torch.where(is_label, logits.log_softmax(-1), 0).sum(-1)
    return _CrossEntropy.apply(logits, ids).squeeze(-1)


def float_bits(x: Tensor) -> Tensor:
    return x.view(torch.int32)


def histogram(ids: Tensor, bins: int) -> Tensor:
    # On a GPU, torch.bincount would wait for the largest id.
    ids = ids.flatten()
    return ids.new_zeros(bins).index_add_(0, ids, ids.new_ones(()).expand_as(ids))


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


def replica_count(model: keras.Model) -> int:
    return replica()[1]


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return _SumOverProcesses.apply(upstream)


def replica_sum(x: Tensor) -> Tensor:
    return x if replica()[1] == 1 else _SumOverProcesses.apply(x)


def replica_concatenate(x: Tensor) -> Tensor:
    if replica()[1] == 1:
        return x
    parts = [torch.empty_like(x) for _ in range(replica()[1])]
    torch.distributed.all_gather(parts, x.contiguous())
    return torch.cat(parts)


def read_rows(variable: keras.Variable, rows: Tensor) -> Tensor:
    return variable.value.index_select(0, rows)


@untraced  # A traced write would go to a copy of the variable first.
def write_rows(variable: keras.Variable, rows: Tensor, values: Tensor) -> None:
    variable.value.index_copy_(0, rows.long(), values.detach())


def add_loss(layer: Any, loss: Tensor) -> None:
    layer.add_loss(loss)


def whole_gradients(grads: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    return list(grads), 1  # DistributedDataParallel has averaged them already.


def sum_onto_first_replica(grads: Sequence[Tensor]) -> list[Tensor]:
    return list(grads)  # Each process has the whole gradient, and its optimizer adds up nothing.


def apply_once(apply: Callable, grads: Sequence[Tensor], variables: Callable) -> None:
    apply(grads)
