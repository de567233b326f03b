"""Each Triton kernel as torch launches it, compiled to the machine code of an A100 and an H100.

Triton has no public way to specialize a launch without a card, so this file holds for the version
that `make` pins.
"""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any
from unittest import mock

import keras
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import create_function_from_signature

from hornwork import layers
from hornwork.ops import settings
from hornwork.ops.kernels import triton as kernels
from hornwork.ops.kernels.triton import New, trial

_WIDTH, _CLASSES, _LENGTH = 512, 65_536, 512


def _run(piece: str, **options: Any) -> None:
    """Run a layer forward and backward. Its sizes matter only by whether 16 divides them."""
    length = options.pop("length", _LENGTH)
    x = torch.zeros(1, length, _WIDTH, requires_grad=True)
    if piece == "RelativeAttention":
        depth, is_masked = options.pop("head_dim", 64), options.pop("is_masked", False)
        mask = torch.ones(1, length, length, dtype=torch.bool) if is_masked else None
        y = layers.RelativeAttention(2, depth, **options)(x, attention_mask=mask, training=True)
    else:
        head = getattr(layers, piece)(options.pop("classes", _CLASSES), **options)
        y = head(x[0], torch.zeros(length, dtype=torch.int32))
    y.float().sum().backward()


def _compile(kernel: Any, arrays: Sequence, scalars: dict, capability: int) -> dict[str, Any]:
    target = GPUTarget("cuda", capability, 32)
    compiler = triton.compiler.make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, compiler)
    bound = bind(*arrays, **scalars)
    options, signature, constants, attributes = kernel._pack_args(compiler, scalars, *bound)
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    compiled = triton.compile(source, target, options.__dict__)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    return {
        "kernel": " ".join(filter(None, [kernel.__name__, scalars.get("ALONG")])),
        "registers": registers,
        "spilled_bytes": stack,
        "shared_bytes": compiled.metadata.shared,
        "uses_tensor_cores": bool(re.search(r"wgmma\.mma_async|mma\.sync", compiled.asm["ptx"])),
    }


def _resources(piece: str, dtype: str, capability: int, **options: Any) -> list[dict[str, Any]]:
    """Return what each kernel of a layer's forward and backward pass needs of a multiprocessor."""
    found = {}

    def launch(kernel: Any, grid: Any, inputs: Sequence, outputs: Sequence, **scalars: Any) -> list:
        updated = [x for x in outputs if not isinstance(x, New)]
        results = [keras.ops.zeros(*x) if isinstance(x, New) else x for x in outputs]
        if (key := (kernel, scalars.get("ALONG"))) not in found:
            arrays = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
            found[key] = _compile(kernel, [*arrays, *updated, *results], scalars, capability)
        return results

    keras.config.set_dtype_policy(f"mixed_{dtype}")
    settings.set_tile_budget(1)
    with (
        mock.patch.object(kernels.backend, "launch", launch),
        mock.patch.object(kernels.backend, "capability", lambda: capability),
        mock.patch.object(trial, "faster_of", lambda kernel, *_: kernel),
    ):
        _run(piece, **options)
    return list(found.values())


def for_each_card(piece: str, **options: Any) -> dict[int, list[dict[str, Any]]]:
    return {
        capability: [
            x for y in ("float16", "bfloat16") for x in _resources(piece, y, capability, **options)
        ]
        for capability in (80, 90)
    }
