"""The fastest forms that we found for a PyTorch user to write. They need no Keras."""

import math
from collections.abc import Callable

import torch
from torch.nn import functional

from benchmarks.workloads import Problem


def _autocast(problem: Problem, loss: Callable) -> Callable:
    dtype = getattr(torch, problem.dtype)

    def in_precision(w: dict, constants: dict) -> torch.Tensor:
        with torch.autocast(w["x"].device.type, dtype, enabled=dtype != torch.float32):
            return loss(w, constants)

    return in_precision


def margin(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> torch.Tensor:
        labels = constants["labels"].long()
        x, centers = functional.normalize(w["x"]), functional.normalize(w["centers"])
        own = (x * centers[labels]).sum(1, keepdim=True)
        turned = own * math.cos(0.5) - (1 - own * own).sqrt() * math.sin(0.5)
        own = torch.where(own < -math.cos(0.5), own - 0.5 * math.sin(0.5), turned)
        is_own = labels[:, None] == torch.arange(len(centers), device=x.device)
        return functional.cross_entropy(64 * torch.where(is_own, own, x @ centers.T), labels)

    return torch.compile(_autocast(problem, loss))


def ohem(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> torch.Tensor:
        labels, logits = constants["labels"].flatten().long(), w["x"].flatten(0, -2)
        logits = logits.to(getattr(torch, problem.dtype))
        losses = functional.cross_entropy(logits, labels, ignore_index=255, reduction="none")
        hardness = torch.where(labels != 255, losses.detach(), -1)
        bar = hardness.kthvalue(len(labels) - problem.options["min_kept"] + 1).values
        is_kept = (hardness > -math.log(0.7)) | (hardness >= bar)
        return (losses * is_kept).sum() / is_kept.sum()

    return torch.compile(_autocast(problem, loss))


def relative(problem: Problem) -> Callable:
    """Causal attention with no position term, and so a floor and not the same function."""

    def loss(w: dict, constants: dict) -> torch.Tensor:
        q, k, v = (
            torch.einsum("btw,whd->bhtd", w["x"], w[f"{name}_kernel"])
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return torch.einsum("bhtd,hdw->btw", mixed, w["output_kernel"]).float().square().mean()

    return _autocast(problem, loss)


def non_local(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> torch.Tensor:
        x = w["x"].flatten(1, 2)[:, None]
        q, k, v = (
            functional.linear(x, w[f"{name}_kernel"].T, w[f"{name}_bias"])
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(q, k, v)
        change = functional.linear(mixed, w["output_kernel"].T, w["output_bias"])
        return (x + change).square().mean()

    return _autocast(problem, loss)
