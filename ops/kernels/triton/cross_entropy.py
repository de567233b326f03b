"""The sums of a softmax over many classes, whose logits stay on the chip.

The logits are x · w + bias, or with a `scale`, x · w · scale / ‖w‖. For each row, the forward pass
gives the log-sum-exp, the sum and the largest of the logits of all classes but the row's label, and
the label's own logit. A margin, label smoothing, ignored rows and the other devices' classes are
then arithmetic on four numbers a row.

Forward, a program owns a block of rows and a range of classes. It multiplies one tile of logits at
a time into registers, and folds it into a running maximum and sum (Milakov and Gimelshein, 2018),
as in Cut Cross-Entropy (Wijmans et al., 2025).

Backward, a tile's gradient G must be multiplied by the weights and by the rows. No program can own
both results, so doing that on the chip takes atomic adds, or computes each tile twice. Instead the
classes go in strips, and each strip takes three launches:

1. Recompute the logits, and write G in half precision to a buffer of about 32 MB.
2. Add G w to the rows' gradient.
3. Write Gᵀ x as the strip's own part of the weights' gradient.

With many rows, each weight is loaded many times. Both passes then go by strips, and first stage the
strip's weights in half precision, which halves those loads.

That is four products in all, against the dense form's three. Each output has one writer, so the
results repeat exactly.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import triton
import triton.language as tl
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import cosines, tiles
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.triton import New, backend, blocks
from hornwork.ops.types import Index, Tensor

STRIP_BYTES, FEWEST_IN_STRIP = 2**25, 2048
FEWEST_ROWS_TO_STAGE = 1024
PROGRAMS = 132  # A launch is split further until it has one for each multiprocessor of an H100.
BLOCKS = {"ROWS": 128, "CLASSES": 128, "DEPTH": 32}
_OPTIONS = {"num_warps": 8, "num_stages": 3}
_SMALLEST_SQUARED_NORM = tl.constexpr(cosines.SMALLEST_SQUARED_NORM)


class Softmax(NamedTuple):
    """Rows against classes.

    Attributes:
        x: (rows, width), in the precision of the products.
        labels: (rows,) int32. A label may be outside the classes.
        scale: if not 0, the norm to which each class's weights are rescaled. There is then no bias.
        used_classes: if given, only this many of the first classes count.
    """

    x: Tensor
    linear: Linear
    labels: Tensor
    needs_total: bool
    scale: float = 0.0
    used_classes: Tensor | None = None


class Sums(NamedTuple):
    """Each is (rows,). The first three leave out the label's class."""

    log_sum_exp: Tensor
    total: Tensor
    best: Tensor
    of_label: Tensor  # 0 where the label is not among the classes.


@triton.jit
def _tile(
    base: tl.tensor, down: tl.tensor, across: tl.tensor, down_stride: tl.tensor,
    across_stride: tl.tensor, height: tl.tensor, width: tl.tensor,
) -> tuple:  # fmt: skip
    """Return a tile's pointers and mask. Offsets have 64 bits, as a table may pass 2³¹ values."""
    rows = base + down.to(tl.int64)[:, None] * down_stride
    pointers = rows + across.to(tl.int64)[None, :] * across_stride
    return pointers, (down < height)[:, None] & (across < width)[None, :]


@triton.jit
def _products(
    x: tl.tensor, w: tl.tensor, r: tl.tensor, c: tl.tensor, factors: tl.tensor, shape: tl.tuple,
    DEPTH: tl.constexpr, SCALES_FIRST: tl.constexpr, MEASURES: tl.constexpr,
) -> tuple:  # fmt: skip
    """Return x · w for the rows `r` and classes `c`, and if it `MEASURES`, each class's ‖w‖²."""
    rows, classes, width, class_stride, depth_stride = shape
    products = tl.zeros((r.shape[0], c.shape[0]), tl.float32)
    squares = tl.zeros((c.shape[0], DEPTH), tl.float32)
    for start in range(0, width, DEPTH):
        d = start + tl.arange(0, DEPTH)
        pointers, is_inside = _tile(x, r, d, width, 1, rows, width)
        x_tile = tl.load(pointers, is_inside, 0.0)
        pointers, is_inside = _tile(w, c, d, class_stride, depth_stride, classes, width)
        w_tile = tl.load(pointers, is_inside, 0.0)
        if MEASURES:
            squares += w_tile * w_tile
        if SCALES_FIRST:
            w_tile *= factors[:, None]
        products = tl.dot(x_tile, tl.trans(w_tile.to(x_tile.dtype)), products)
    return products, tl.sum(squares, 1)


@triton.jit
def _to_logits(products: tl.tensor, by_class: tl.tensor, BY_CLASS: tl.constexpr) -> tl.tensor:
    if BY_CLASS == "bias":
        products += by_class[None, :]
    if BY_CLASS == "factors after":
        products *= by_class[None, :]
    return products


@triton.jit
def staged_weights(
    w: tl.tensor, index: tl.tensor, staged: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, width: tl.tensor, class_stride: tl.tensor,
    depth_stride: tl.tensor, strip: tl.tensor, ROWS: tl.constexpr, CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Copy one tile of a strip's weights to `staged` (strip, width)."""
    in_strip = tl.program_id(0) * CLASSES + tl.arange(0, CLASSES)
    c, d = tl.load(index) * strip + in_strip, tl.program_id(1) * DEPTH + tl.arange(0, DEPTH)
    pointers, is_inside = _tile(w, c, d, class_stride, depth_stride, classes, width)
    values = tl.load(pointers, is_inside, 0.0).to(staged.dtype.element_ty)
    pointers, is_inside = _tile(staged, in_strip, d, width, 1, strip, width)
    tl.store(pointers, values, is_inside)


@triton.jit
def softmax_sums(
    x: tl.tensor, w: tl.tensor, by_class: tl.tensor, labels: tl.tensor, used: tl.tensor,
    index: tl.tensor, sums_before: tl.tensor, factors_before: tl.tensor, sums: tl.tensor,
    factors: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, width: tl.tensor, class_stride: tl.tensor,
    depth_stride: tl.tensor, strip: tl.tensor, share: tl.tensor, SCALE: tl.constexpr,
    BY_CLASS: tl.constexpr, NEEDS_TOTAL: tl.constexpr, IS_STAGED: tl.constexpr,
    ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Fold a `share` of a strip's classes into a block of rows of `sums` (shares, 4, rows)."""
    r, first = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * share
    label, end, offset = tl.load(labels + r, r < rows, -1), tl.load(used), tl.load(index) * strip
    own = sums + tl.program_id(1) * 4 * rows + r
    peak, powers = tl.load(own, r < rows, 0.0), tl.load(own + rows, r < rows, 0.0)
    total, of_label = tl.load(own + 2 * rows, r < rows, 0.0), tl.load(own + 3 * rows, r < rows, 0.0)
    shape = rows, classes, width, class_stride, depth_stride
    last = first + tl.minimum(share, tl.minimum(strip, classes - offset) - first)
    # Values hoisted out of the loop would stay in registers, and push others out.
    for start in tl.range(first, last, CLASSES, disable_licm=True):
        in_strip = tl.multiple_of(start, CLASSES) + tl.arange(0, CLASSES)
        c = offset + in_strip
        values = tl.zeros((CLASSES,), tl.float32)
        if BY_CLASS == "bias" or BY_CLASS == "factors first":
            values = tl.load(by_class + c, c < classes, 0.0).to(tl.float32)
        products, squares = _products(
            x, w, r, in_strip if IS_STAGED else c, values, shape, DEPTH,
            BY_CLASS == "factors first", BY_CLASS == "factors after",
        )  # fmt: skip
        if BY_CLASS == "factors after":
            is_zero = squares < _SMALLEST_SQUARED_NORM
            values = tl.where(is_zero, 0.0, SCALE / tl.sqrt(tl.where(is_zero, 1.0, squares)))
            tl.store(factors + c, values, c < tl.where(tl.program_id(0) == 0, classes, 0))
        logits = _to_logits(products, values, BY_CLASS)
        is_label, is_used = c[None, :] == label[:, None], (c < end)[None, :]
        of_label += tl.sum(tl.where(is_label & is_used, logits, 0.0), 1)
        if NEEDS_TOTAL:
            total += tl.sum(tl.where(is_used & ~is_label, logits, 0.0), 1)
        logits = tl.where(is_used & ~is_label, logits, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(logits, 1))
        powers = powers * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak[:, None]), 1)
        peak = new_peak
    tl.store(own, peak, r < rows)
    tl.store(own + rows, powers, r < rows)
    tl.store(own + 2 * rows, total, r < rows)
    tl.store(own + 3 * rows, of_label, r < rows)


@triton.jit
def logit_gradients(
    x: tl.tensor, w: tl.tensor, by_class: tl.tensor, labels: tl.tensor, used: tl.tensor,
    by_row: tl.tensor, index: tl.tensor, g: tl.tensor, column_sums: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, width: tl.tensor, class_stride: tl.tensor,
    depth_stride: tl.tensor, strip: tl.tensor, BY_CLASS: tl.constexpr, IS_STAGED: tl.constexpr,
    ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write one tile of `g` (rows, strip), and what its rows add to a bias's or a norm's gradient.

    `by_row` holds the log-sum-exps, and then the cotangents of those, the totals and the labels.
    """
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    in_strip = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)
    c = tl.load(index) * strip + in_strip
    values = tl.zeros((CLASSES,), tl.float32)
    if BY_CLASS != "nothing":
        values = tl.load(by_class + c, c < classes, 0.0).to(tl.float32)
    shape = rows, classes, width, class_stride, depth_stride
    products, _ = _products(
        x,
        w,
        r,
        in_strip if IS_STAGED else c,
        values,
        shape,
        DEPTH,
        BY_CLASS == "factors first",
        False,
    )
    logits = _to_logits(products, values, BY_CLASS)

    log_sum_exp = tl.load(by_row + r, r < rows, float("inf"))[:, None]
    gradient = tl.exp(logits - log_sum_exp) * tl.load(by_row + rows + r, r < rows, 0.0)[:, None]
    gradient += tl.load(by_row + 2 * rows + r, r < rows, 0.0)[:, None]
    is_label = c[None, :] == tl.load(labels + r, r < rows, -1)[:, None]
    gradient = tl.where(is_label, tl.load(by_row + 3 * rows + r, r < rows, 0.0)[:, None], gradient)
    gradient = tl.where((c < tl.load(used))[None, :], gradient, 0.0)
    pointers, is_inside = _tile(g, r, in_strip, strip, 1, rows, strip)
    tl.store(pointers, gradient.to(g.dtype.element_ty), is_inside)
    if BY_CLASS != "nothing":
        if BY_CLASS != "bias":
            gradient *= logits
        tl.store(column_sums + tl.program_id(0) * strip + in_strip, tl.sum(gradient, 0))


@triton.jit
def row_gradients(
    g: tl.tensor, w: tl.tensor, factors: tl.tensor, index: tl.tensor, before: tl.tensor,
    d_x: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, width: tl.tensor, class_stride: tl.tensor,
    depth_stride: tl.tensor, strip: tl.tensor, share: tl.tensor, SCALE: tl.constexpr,
    IS_STAGED: tl.constexpr, ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Add G w over a `share` of the strip's classes to a tile of `d_x` (shares, rows, width)."""
    d = tl.program_id(0) * CLASSES + tl.arange(0, CLASSES)
    r = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    first, offset = tl.program_id(2) * share, tl.load(index) * strip
    total = tl.zeros((ROWS, CLASSES), tl.float32)
    for start in range(
        first, tl.minimum(tl.minimum(first + share, strip), classes - offset), DEPTH
    ):
        in_strip = tl.multiple_of(start, DEPTH) + tl.arange(0, DEPTH)
        c = offset + in_strip
        pointers, is_inside = _tile(g, r, in_strip, strip, 1, rows, strip)
        g_tile = tl.load(pointers, is_inside, 0.0)
        in_w = in_strip if IS_STAGED else c
        pointers, is_inside = _tile(w, in_w, d, class_stride, depth_stride, classes, width)
        w_tile = tl.load(pointers, is_inside, 0.0)
        if SCALE != 0:
            w_tile *= tl.load(factors + c, c < classes, 0.0)[:, None]
        total = tl.dot(g_tile, w_tile.to(g_tile.dtype), total)
    own = tl.program_id(2).to(tl.int64) * rows * width
    pointers, is_inside = _tile(d_x + own, r, d, width, 1, rows, width)
    tl.store(pointers, tl.load(pointers, is_inside) + total, is_inside)


@triton.jit
def weight_gradients(
    g: tl.tensor, x: tl.tensor, w: tl.tensor, factors: tl.tensor, column_sums: tl.tensor,
    index: tl.tensor, w_before: tl.tensor, bias_before: tl.tensor, d_w: tl.tensor,
    d_bias: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, width: tl.tensor, class_stride: tl.tensor,
    depth_stride: tl.tensor, strip: tl.tensor, SCALE: tl.constexpr, BY_CLASS: tl.constexpr,
    ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write one tile of the strip's part of `d_w`, and of `d_bias` if there is a bias."""
    d = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    in_strip = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)
    c = tl.load(index) * strip + in_strip
    total = tl.zeros((CLASSES, ROWS), tl.float32)
    for start in range(0, rows, DEPTH):
        r = start + tl.arange(0, DEPTH)
        pointers, is_inside = _tile(g, r, in_strip, strip, 1, rows, strip)
        g_tile = tl.load(pointers, is_inside, 0.0)
        pointers, is_inside = _tile(x, r, d, width, 1, rows, width)
        total = tl.dot(tl.trans(g_tile), tl.load(pointers, is_inside, 0.0), total)
    column_sum = tl.zeros((CLASSES,), tl.float32)
    if BY_CLASS != "nothing":
        for block in range(tl.cdiv(rows, ROWS)):
            column_sum += tl.load(column_sums + block * strip + in_strip)
    if BY_CLASS == "bias":
        tl.store(d_bias + c, column_sum, c < tl.where(tl.program_id(0) == 0, classes, 0))
    if SCALE != 0:  # Normalizing takes away the gradient's part along the class's own weights.
        factor = tl.load(factors + c, c < classes, 0.0)[:, None]
        pointers, is_inside = _tile(w, c, d, class_stride, depth_stride, classes, width)
        outward = (
            tl.load(pointers, is_inside, 0.0) * factor * (column_sum / (SCALE * SCALE))[:, None]
        )
        total = (total - outward) * factor
    pointers, is_inside = _tile(d_w, c, d, class_stride, depth_stride, classes, width)
    tl.store(pointers, total.to(d_w.dtype.element_ty), is_inside)


def _shape(softmax: Softmax) -> dict[str, Any]:
    (rows, width), linear = softmax.x.shape, softmax.linear
    strides = (width, 1) if linear.is_embedding else (1, linear.classes)
    sizes = {"rows": rows, "classes": linear.classes, "width": width}
    return {**sizes, "class_stride": strides[0], "depth_stride": strides[1], **BLOCKS, **_OPTIONS}


def _by_class(softmax: Softmax) -> str:
    """Say what the kernels apply to each class's products.

    Scaling afterwards lets the forward pass measure the norms as it goes. But float16 cannot hold
    weights of every norm, so there the factors take a pass of their own, and are applied first.
    """
    if not softmax.scale:
        return "nothing" if softmax.linear.bias is None else "bias"
    is_narrow = keras.backend.standardize_dtype(softmax.x.dtype) == "float16"
    return "factors first" if is_narrow else "factors after"


def _inputs(softmax: Softmax, factors: Tensor) -> list[Tensor]:
    """Return the kernels' `by_class`, `labels` and `used`."""
    _, linear, labels, *_, used = softmax
    count = ops.full((1,), linear.classes, "int32")
    used = count if used is None else ops.minimum(ops.reshape(used, (1,)), count)
    return [factors if linear.bias is None else linear.bias, labels, used]


class _Strips:
    """The classes in strips. Unless staged, the forward pass takes them all as one."""

    def __init__(self, softmax: Softmax, is_forward: bool) -> None:
        rows, classes, step = len(softmax.x), softmax.linear.classes, BLOCKS["CLASSES"]
        self._softmax, self._is_staged = softmax, rows >= FEWEST_ROWS_TO_STAGE and not softmax.scale
        self.size = step * blocks(classes, step)
        if self._is_staged or not is_forward:
            self.size = min(
                self.size, max(STRIP_BYTES // (2 * rows), FEWEST_IN_STRIP) // step * step
            )
        self.shape = {**_shape(softmax), "strip": self.size}

    def loop(self, body: Callable, state: tuple) -> tuple:
        """Apply `body(state, index, w, shape)`, where `shape` says how to address `w`."""
        x, linear, *_ = self._softmax
        indices = ops.arange(blocks(linear.classes, self.size), dtype="int32")

        def step(number: Index, state: tuple) -> tuple:
            # Neither form of the index takes a launch.
            index = indices[number : number + 1] if isinstance(number, int) else number[None]
            w = linear.kernel
            shape = {**self.shape, "IS_STAGED": self._is_staged}
            if self._is_staged:
                grid = self.size // BLOCKS["CLASSES"], blocks(x.shape[1], BLOCKS["DEPTH"])
                staged = New((self.size, x.shape[1]), keras.backend.standardize_dtype(x.dtype))
                (w,) = backend.launch(staged_weights, grid, [w, index], [staged], **self.shape)
                shape |= {"class_stride": x.shape[1], "depth_stride": 1}
            return tuple(body(state, index, w, shape))

        return native.loop(len(indices), step, state)


def _split(length: int, tiles_in_launch: int) -> tuple[int, int]:
    """Return into how many shares to cut `length` classes to fill the card, and a share's size."""
    in_share = blocks(blocks(length, BLOCKS["CLASSES"]), max(PROGRAMS // tiles_in_launch, 1))
    return blocks(length, size := in_share * BLOCKS["CLASSES"]), size


def forward(softmax: Softmax) -> tuple[Sums, Tensor]:
    """Return the sums, and the factors that rescale the classes, which `backward` needs."""
    rows, classes, by_class = len(softmax.x), softmax.linear.classes, _by_class(softmax)
    factors = ops.zeros((1,), "float32")
    if by_class == "factors first":
        factors = cosines.inverse_norm(softmax.linear.kernel)[:, 0] * softmax.scale
    row_blocks, strips = blocks(rows, BLOCKS["ROWS"]), _Strips(softmax, is_forward=True)
    (shares, share), inputs = _split(strips.size, row_blocks), _inputs(softmax, factors)

    def add_strip(state: tuple, index: Tensor, w: Tensor, shape: dict) -> list[Tensor]:
        return backend.launch(
            softmax_sums,
            (row_blocks, shares),
            [softmax.x, w, *inputs, index],
            state,
            share=share,
            SCALE=softmax.scale,
            BY_CLASS=by_class,
            NEEDS_TOTAL=softmax.needs_total,
            **shape,
        )

    is_peak = ops.equal(ops.arange(4), 0)[:, None]
    start = ops.where(is_peak, tiles.LOWEST, ops.zeros((shares, 4, rows), "float32"))
    measured = backend.empty((classes if by_class == "factors after" else 1,), "float32")
    by_share, measured = strips.loop(add_strip, (start, measured))
    peaks, powers, totals, of_labels = ops.unstack(by_share, axis=1)
    best = ops.max(peaks, axis=0)
    power = ops.sum(powers * ops.exp(peaks - best), axis=0)  # At least 1, unless there is no class.
    log_sum_exp = best + ops.log(ops.maximum(power, 0.5))
    sums = Sums(log_sum_exp, ops.sum(totals, axis=0), best, ops.sum(of_labels, axis=0))
    return sums, measured if by_class == "factors after" else factors


def backward(
    softmax: Softmax,
    log_sum_exp: Tensor,
    cotangents: Sequence[Tensor],
    factors: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of x, the weights and any bias.

    `cotangents` are those of the log-sum-exp, the total and the label's logit.
    """
    (x, linear, *_), (rows, width), by_class = softmax, softmax.x.shape, _by_class(softmax)
    factors = log_sum_exp if factors is None else factors  # Without a scale, they are not read.
    step, dtype = BLOCKS["CLASSES"], keras.backend.standardize_dtype(x.dtype)
    strip = (strips := _Strips(softmax, is_forward=False)).size
    row_blocks = blocks(rows, BLOCKS["ROWS"])
    shares, share = _split(strip, row_blocks * blocks(width, step))
    inputs, by_row = _inputs(softmax, factors), ops.stack([log_sum_exp, *cotangents])

    def add_strip(gradients: tuple, index: Tensor, w: Tensor, shape: dict) -> tuple:
        g, column_sums = backend.launch(
            logit_gradients,
            (row_blocks, strip // step),
            [x, w, *inputs, by_row, index],
            [New((rows, strip), dtype), New((row_blocks, strip))],
            BY_CLASS=by_class,
            **shape,
        )
        of_rows = backend.launch(
            row_gradients,
            (blocks(width, step), row_blocks, shares),
            [g, w, factors, index],
            gradients[:1],
            share=share,
            SCALE=softmax.scale,
            **shape,
        )
        of_weights = backend.launch(
            weight_gradients,
            (blocks(width, BLOCKS["ROWS"]), strip // step),
            [g, x, linear.kernel, factors, column_sums, index],
            gradients[1:],
            SCALE=softmax.scale,
            BY_CLASS=by_class,
            **strips.shape,
        )
        return *of_rows, *of_weights

    start = (
        ops.zeros((shares, rows, width), "float32"),
        backend.empty(
            tuple(linear.kernel.shape), keras.backend.standardize_dtype(linear.kernel.dtype)
        ),
        backend.empty((linear.classes if by_class == "bias" else 1,), "float32"),
    )
    d_x, d_w, d_bias = strips.loop(add_strip, start)
    return ops.sum(d_x, axis=0), d_w, d_bias
