"""The layers' FlexAttention calls, compiled by Inductor and Triton to an H100's machine code.

Dynamo traces them on the CPU. Its graphs are then relabelled as CUDA's and lowered. There is no
public way to do that without a card, so this file holds for the torch that `make` pins.
"""

import contextlib
import functools
import re
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import triton
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import codecache, debug, decomposition, graph, virtualized
from triton.backends.compiler import GPUTarget

from benchmarks.h100 import card
from hornwork import layers
from hornwork.ops.backends import native
from hornwork.ops.kernels.fused import trial

_PROPERTIES = types.SimpleNamespace(
    name=card.NAME,
    gcnArchName="",
    major=9,
    minor=0,
    total_memory=card.MEMORY_BYTES,
    L2_cache_size=card.L2_BYTES,
    shared_memory_per_block_optin=card.SHARED_BYTES_PER_BLOCK,
    multi_processor_count=card.MULTIPROCESSORS,
    regs_per_multiprocessor=card.REGISTERS_PER_MULTIPROCESSOR,
    max_threads_per_multi_processor=card.THREADS_PER_MULTIPROCESSOR,
    max_threads_per_block=card.THREADS_PER_BLOCK,
    warp_size=card.THREADS_PER_WARP,
)
_CUDA_INTERFACE = "torch._dynamo.device_interface.CudaInterface"
_ANSWERS = {
    "torch.cuda.current_device": 0,
    "torch.cuda.get_device_capability": (9, 0),
    "torch.cuda.get_device_properties": _PROPERTIES,
    f"{_CUDA_INTERFACE}.get_device_properties": _PROPERTIES,
    f"{_CUDA_INTERFACE}.Worker.get_device_properties": _PROPERTIES,
    "torch._inductor.scheduler.has_triton": True,
    "torch._inductor.runtime.triton_helpers.set_driver_to_gpu": None,
}


def flex(layer: str, length: int) -> dict[str, float]:
    """Compile a training step's calls. Give the kernels' number and their most shared memory."""
    x, policy = torch.randn(1, length, 32), "mixed_bfloat16"
    if layer == "relative":
        call = functools.partial(layers.RelativeAttention(2, 64, dtype=policy), x)
    else:
        ids = torch.randint(3, (1, length, length))
        call = functools.partial(layers.RelationalAttention(2, 64, 3, dtype=policy), x, ids)
    graphs = _trace(call)
    with _with_an_h100():
        shared = [size for module in graphs for size in _shared_memory_of_kernels(module)]
    return {"kernels": len(shared), "shared_bytes": max(shared, default=0)}


def _trace(call: Callable) -> list[torch.fx.GraphModule]:
    """The forward and backward graphs of whatever the call gives to `torch.compile`."""
    graphs = []

    def record(module: torch.fx.GraphModule, inputs: Any) -> Callable:
        graphs.append(module)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    table = decomposition.select_decomp_table()
    backend = aot_autograd(fw_compiler=record, bw_compiler=record, decompositions=table)
    with (
        mock.patch.object(torch, "compile", functools.partial(torch.compile, backend=backend)),
        mock.patch("torch.nn.attention.flex_attention._validate_device", lambda *_: None),
        mock.patch.object(native, "on_gpu", lambda: True),
        mock.patch.object(trial, "find_fault", return_value=None),
    ):
        call().float().sum().backward()
    return graphs


@contextlib.contextmanager
def _with_an_h100() -> Iterator[None]:
    target = GPUTarget("cuda", 90, card.THREADS_PER_WARP)
    triton.runtime.driver.set_active(
        types.SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0)
    )
    with contextlib.ExitStack() as patches, torch._inductor.config.patch(compile_threads=1):
        for name, answer in _ANSWERS.items():
            patches.enter_context(mock.patch(name, return_value=answer))
        yield


def _relabel(module: torch.fx.GraphModule) -> None:
    gpu = torch.device("cuda", 0)
    for part in module.modules():
        for node in part.graph.nodes:
            values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
            for tensor in filter(torch.is_tensor, values):
                tensor.fake_device = gpu
            node.kwargs = {name: gpu if name == "device" else x for name, x in node.kwargs.items()}
        part.recompile()


def _shared_memory_of_kernels(module: torch.fx.GraphModule) -> Iterator[int]:
    _relabel(module)
    inputs = [node.meta["val"] for node in module.graph.nodes if node.op == "placeholder"]
    fake_mode, state = next(filter(torch.is_tensor, inputs)).fake_mode, virtualized.V
    with (
        torch.no_grad(),
        state.set_fake_mode(fake_mode),
        state.set_debug_handler(debug.DebugContext()),
    ):
        lowering = graph.GraphLowering(module, inputs, shape_env=fake_mode.shape_env)
        with state.set_graph_handler(lowering), state.set_extern_kernel_nodes([]):
            lowering.run(*inputs)
            source = lowering.codegen()[0].value
    for name, text in re.findall(r"\.triton\('(\w+flex_attention\w*)', '''(.*?)'''", source, re.S):
        if name.startswith("triton_tem"):  # The others are small pointwise kernels.
            kernel = getattr(codecache.PyCodeCache.load(text), name)
            kernel._precompile_worker()
            binary = kernel.compile_results[0].kernel
            yield getattr(binary, "metadata", binary).shared
