"""Other libraries' sides, in eager PyTorch. They run in their own environment, without Keras."""

import importlib.metadata
import math
import runpy
from collections.abc import Callable

import torch
from torch.func import functional_call

from benchmarks.workloads import Problem


def margin(problem: Problem) -> Callable:
    from pytorch_metric_learning.losses import ArcFaceLoss

    module = ArcFaceLoss(*problem.floats["centers"].shape, margin=math.degrees(0.5), scale=64)
    return lambda w, constants: functional_call(
        module, {"W": w["centers"].T}, (w["x"], constants["labels"].long())
    )


def ohem(problem: Problem) -> Callable:
    # Importing mmseg.models needs mmcv's compiled operators, which this loss does not use.
    file = "mmseg/models/losses/ohem_cross_entropy_loss.py"
    path = importlib.metadata.distribution("mmsegmentation").locate_file(file)
    module = runpy.run_path(str(path))["OhemCrossEntropy"](255, 0.7, problem.options["min_kept"])
    return lambda w, constants: module(w["x"].permute(0, 3, 1, 2), constants["labels"].long())


def relative(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> torch.Tensor:
        x = w["x"]
        length, width = x.shape[1:]
        q, k, v = (
            torch.einsum("btw,whd->bhtd", x, w[f"{n}_kernel"]) for n in ("query", "key", "value")
        )
        places = torch.arange(length, device=x.device)
        rates = 10_000.0 ** (-torch.arange(0, width, 2, device=x.device) / width)
        angles = places.flip(0)[:, None] * rates
        table = torch.einsum(
            "nw,whd->hnd", torch.cat([angles.sin(), angles.cos()], 1), w["position_kernel"]
        )
        bias = torch.einsum("bhtd,hnd->bhtn", (q + w["position_bias"][:, None]) / 8, table)
        bias = torch.nn.functional.pad(bias, (1, 0)).reshape(1, 8, length + 1, length)[:, :, 1:]
        bias = bias.masked_fill(places[:, None] < places, -math.inf)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            q + w["content_bias"][:, None], k, v, bias
        )
        return torch.einsum("bhtd,hdw->btw", mixed, w["output_kernel"]).square().mean()

    return loss


def non_local(problem: Problem) -> Callable:
    from mmcv.cnn import NonLocal2d

    module = NonLocal2d(128, **problem.options)
    names = {"query": "theta", "key": "phi", "value": "g", "output": "conv_out"}

    def loss(w: dict, constants: dict) -> torch.Tensor:
        weights = {
            f"{b}.conv.weight": w[f"{a}_kernel"].T[..., None, None] for a, b in names.items()
        }
        weights |= {f"{b}.conv.bias": w[f"{a}_bias"] for a, b in names.items()}
        return functional_call(module, weights, w["x"].permute(0, 3, 1, 2)).square().mean()

    return loss
