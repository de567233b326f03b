"""Print what the compilers make of each piece, and exit with status 1 if a bound is missed."""

import sys
from collections.abc import Iterator

from benchmarks.h100 import card
from benchmarks.h100.processes import in_new_process

# The name, the workload, its shape, and the bounds on time and scratch as shares of dense.
_PIECES = [
    ("Margin head, 512 × 1M × 512", "margin", (512, 10**6, 512), 1.2, 0.5),
    ("Softmax head, 8,192 × 128k × 4,096", "softmax", (8192, 128_256, 4096), 1.4, 0.5),
    ("Softmax head, 8,192 × 128k × 1,024", "softmax", (8192, 128_256, 1024), 1.4, 0.5),
    ("Non-local, 2 × 96 × 96", "embedded_gaussian", (96,), 1.2, 0.5),
    ("Relative attention, 4,096", "relative", (4096,), 1.2, 0.5),
    ("Relational attention, 4 × 512", "relational", (512,), 1.2, None),
    ("Relational attention, 4 × 2,048", "relational", (2048,), 1.2, 0.5),
    ("Non-local, 2 × 96 × 192", "embedded_gaussian", (192,), None, 0.5),
    ("OHEM, a million pixels", "ohem", (512,), None, None),
]
_BY_TRITON = [  # The bound on scratch is in bytes.
    ("Margin head, 512 × 1M × 512", "margin", (512, 10**6, 512), 0.5, 64e6),
    ("Softmax head, 8,192 × 128k × 1,024", "softmax", (8192, 128_256, 1024), 1.0, 64e6),
    ("Softmax head, 8,192 × 128k × 4,096", "softmax", (8192, 128_256, 4096), None, None),
    ("Relative attention, 4,096", "relative", (4096,), 0.35, 100e6),
    ("Relative attention, 8,192", "relative", (8192,), 0.35, 200e6),
]
_TRITON_CASES: dict[str, tuple[str, dict]] = {
    "Margin head": ("MarginSoftmaxHead", {"label_smoothing": 0.1}),
    "Softmax head, staged": ("LinearSoftmaxHead", {"length": 1024}),
    "Softmax head, 50,257 classes": (
        "LinearSoftmaxHead",
        {"classes": 50_257, "label_smoothing": 0.1},
    ),
    "Transformer-XL": ("RelativeAttention", {}),
    "ALiBi in a window": ("RelativeAttention", {"positions": "alibi", "window": 100}),
    "Depth 128, a mask and dropout": (
        "RelativeAttention",
        {"head_dim": 128, "is_masked": True, "dropout": 0.1, "length": 401},
    ),
}
_SHARED_BYTES = {80: 166_912, 90: card.SHARED_BYTES_PER_BLOCK}
_SAMPLED = {"sample_rate": 0.1}
_STEPS = [
    ("1M classes", 10**6, {}),
    ("1M + 1 classes, 3 sub-centres, 10% sampled", 10**6 + 1, {"sub_centers": 3, **_SAMPLED}),
    ("100M classes, 10% sampled, sparse updates", 10**8, {"sparse_updates": True, **_SAMPLED}),
]
_STEPS += [(f"{name}, by Triton", x, {**y, "by_triton": True}) for name, x, y in _STEPS[::2]]
_MOST_BYTES_SENT = 50e6
_USABLE_SHARE_OF_MEMORY = 0.9  # CUDA and NCCL need the rest.


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def _pieces(by_triton: bool) -> Iterator[str]:
    """Print a table, and yield the bounds that were missed. So do the next functions."""
    columns = "Scratch MB", "Launches", "GB moved", "Estimated ms", "Time ÷ dense", "Bound"
    path = "Triton" if by_triton else "tiles"
    _header(f"One H100, forward and backward in bfloat16: {path} / dense.", "Piece", *columns)
    for name, workload, shape, most_time, most_scratch in _BY_TRITON if by_triton else _PIECES:
        ours, dense = in_new_process("xla", "piece", workload, shape, by_triton).values()
        units = {"scratch_bytes": (1e6, 0), "launches": (1, 0), "bytes_moved": (1e9, 1)}
        pairs = (
            " / ".join(f"{side[key] / unit:,.{digits}f}" for side in (ours, dense))
            for key, (unit, digits) in {**units, "seconds": (1e-3, 2)}.items()
        )
        _row(name, *pairs, f"{ours['seconds'] / dense['seconds']:.2f}", most_time or "none")
        if by_triton and most_scratch:
            most_scratch /= dense["scratch_bytes"]
        for key, bound in [("seconds", most_time), ("scratch_bytes", most_scratch)]:
            if bound and ours[key] > bound * dense[key]:
                yield f"{name}: {key} is {ours[key] / dense[key]:.2f} of dense, above {bound}."


def _triton_kernels() -> Iterator[str]:
    columns = "Card", "Kernels", "Most registers", "Spilled bytes", "Most shared KB", "Tensor cores"
    _header("The Triton kernels' machine code, in float16 and bfloat16.", "Layer", *columns)
    for name, (piece, options) in _TRITON_CASES.items():
        found = in_new_process("triton_kernels", "for_each_card", piece, **options)
        for capability, kernels in found.items():
            registers, spilled, shared = (
                max(x[key] for x in kernels)
                for key in ("registers", "spilled_bytes", "shared_bytes")
            )
            is_fast = all(
                x["uses_tensor_cores"] for x in kernels if x["kernel"] != "staged_weights"
            )
            _row(
                name, f"sm_{capability}", len(kernels), registers, spilled, shared // 1000, is_fast
            )
            if spilled or shared > _SHARED_BYTES[capability] or not is_fast:
                yield f"{name}, sm_{capability}: a kernel spills, is too large, or has no MMA."


def _steps() -> Iterator[str]:
    columns = "Memory GB", "Launches", "GB moved", "MB sent", "Estimated ms"
    _header("A margin model's whole step, on each of eight H100s.", "Model", *columns)
    for name, classes, options in _STEPS:
        cost = in_new_process("xla", "margin_step", classes, **options)
        sizes = cost["bytes_moved"] / 1e9, cost["bytes_sent"] / 1e6, cost["seconds"] * 1e3
        _row(name, f"{cost['all_bytes'] / 1e9:.1f}", cost["launches"], *(f"{x:.1f}" for x in sizes))
        if cost["bytes_sent"] >= _MOST_BYTES_SENT or cost["collectives_in_loops"]:
            yield f"{name}: the step sends too much, or sends inside a loop."
        if cost["all_bytes"] > _USABLE_SHARE_OF_MEMORY * card.MEMORY_BYTES:
            yield f"{name}: the step does not fit."


def _vendor_kernels() -> Iterator[str]:
    _header("The vendors' attention, compiled only.", "Layer", "Kernels", "Shared KB")
    cases = {
        "NonLocal, 96 × 96, cuDNN": ("xla", "cudnn", 96, 1),
        "NonLocal, 97 × 97, cuDNN on eight cards": ("xla", "cudnn", 97, 8),
        "RelativeAttention, FlexAttention": ("inductor", "flex", "relative", 401),
        "RelationalAttention, FlexAttention": ("inductor", "flex", "relational", 401),
    }
    for name, arguments in cases.items():
        found = in_new_process(*arguments)
        shared = found.get("shared_bytes", 0)
        _row(name, found["kernels"], f"{shared / 1e3:.0f}" if shared else "")
        if found["kernels"] < 2 or shared > card.SHARED_BYTES_PER_BLOCK:
            yield f"{name}: a pass has no fused kernel, or one needs too much shared memory."


def main() -> None:
    print("Nothing here runs on a GPU. The times are roofline estimates, not measurements.")
    misses = [*_pieces(True), *_triton_kernels(), *_pieces(False), *_steps(), *_vendor_kernels()]
    print(f"\n{len(misses)} bound(s) missed.", *misses, sep="\n")
    sys.exit(bool(misses))


main()
