"""Other libraries' Triton kernels for a softmax head, as losses of (floats, constants) on torch."""

from collections.abc import Callable

import torch

from benchmarks.workloads import Problem


def _operands(problem: Problem, w: dict) -> tuple[torch.Tensor, torch.Tensor]:
    """Both take half precision, and the weights as (classes, width)."""
    dtype = getattr(torch, problem.dtype)
    return w["x"].to(dtype), w["kernel"].T.to(dtype, memory_format=torch.contiguous_format)


def liger_kernel(problem: Problem) -> Callable:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    def loss(w: dict, constants: dict) -> torch.Tensor:
        (x, kernel), labels = _operands(problem, w), constants["labels"].long()
        return LigerFusedLinearCrossEntropyLoss()(kernel, x, labels, w["bias"].to(x.dtype))

    return loss


def cut_cross_entropy(problem: Problem) -> Callable:
    """It takes no bias, and by default drops the small terms of the gradient."""
    from cut_cross_entropy import linear_cross_entropy

    return lambda w, constants: linear_cross_entropy(
        *_operands(problem, w), constants["labels"].long()
    )
