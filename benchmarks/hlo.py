"""What a program that XLA has compiled will do on each device, read from its text.

The time is an estimate by the roofline model of an H100. It leaves out the L2 cache and all
communication, so it serves only to compare two programs.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

BYTES_PER_SECOND = 3e12
HALF_FLOPS_PER_SECOND = 8e14  # Float32 products reach half of that.
LAUNCH_SECONDS = 3e-6

_COLLECTIVE = re.compile(r"all-|reduce-scatter|collective-")
_NO_WORK = re.compile(r"parameter|constant|.*tuple.*|bitcast|opt-barrier|\w+-id|after-all|.*-done")
_INSTRUCTION = re.compile(
    r" +(?:ROOT )?%(?P<name>\S+) = (?P<type>.*?) (?P<opcode>[a-z][\w-]*)"
    r"\((?P<operands>.*?)\)(?P<attributes>.*)"
)
# These read or write only a part of their first operand.
_READS_A_PART = ("slice", "dynamic-slice", "gather")
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}


class Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return self.size * (int(bits[0]) // 8 if bits else 1)


@dataclasses.dataclass(eq=False)
class Instruction:
    opcode: str
    results: list[Array]
    operands: list["Instruction"]
    attributes: str

    @property
    def bytes(self) -> int:
        return sum(x.bytes for x in self.results)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        if found is None:
            raise ValueError(f"Cannot find {pattern} in the attributes of a {self.opcode}.")
        return found[1]


class Program:
    """An optimized HLO module. Each total counts a loop's body once for each iteration."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, list[Instruction]] = {}
        for entry, name, body in re.findall(
            r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
        ):
            self._computations["entry" if entry else name] = _parse(body)

    def _run(self, name: str, loops: tuple[int, ...]) -> Iterator[tuple[Instruction, tuple]]:
        for x in self._computations[name]:
            if x.opcode == "while":
                # A loop whose length depends on the data counts once.
                known = re.search(r"known_trip_count\D+(\d+)", x.attributes)
                inside = (*loops, int(known[1]) if known else 1)
                yield from self._run(x.attribute(r"body=%([\w.-]+)"), inside)
            elif x.opcode in ("call", "async-start"):
                yield from self._run(x.attribute(r"(?:to_apply|calls)=%([\w.-]+)"), loops)
            elif not (_NO_WORK.fullmatch(x.opcode) or '"AllocateBuffer"' in x.attributes):
                yield x, loops

    @functools.cached_property
    def _collectives(self) -> list[tuple[Instruction, tuple]]:
        return [x for x in self._run("entry", ()) if _COLLECTIVE.match(x[0].opcode)]

    @functools.cached_property
    def _launches(self) -> list[tuple[Instruction, int]]:
        steps = self._run("entry", ())
        return [(x, math.prod(loops)) for x, loops in steps if not _COLLECTIVE.match(x.opcode)]

    @property
    def launches(self) -> int:
        return sum(times for _, times in self._launches)

    @property
    def bytes_moved(self) -> float:
        return sum(self._traffic(x) * times for x, times in self._launches)

    @property
    def flops(self) -> int:
        """Those of the matrix products."""
        return sum(_flops(dot) * times for x, times in self._launches for dot in self._products(x))

    @property
    def sorted_values(self) -> int:
        sorts = ((x, times) for x, times in self._launches if x.opcode == "sort")
        return sum(x.results[0].size * times for x, times in sorts)

    @property
    def bytes_sent(self) -> int:
        """The size of each collective's operands or results, whichever is larger."""

        def size(x: Instruction) -> int:
            given = sum(operand.bytes for operand in x.operands)
            # An all-gather that starts has its operands among its results.
            return max(given, x.bytes - given * (x.opcode == "all-gather-start"))

        return sum(size(x) * math.prod(loops) for x, loops in self._collectives)

    @property
    def collectives_in_loops(self) -> int:
        return sum(bool(loops) for _, loops in self._collectives)

    @property
    def estimated_seconds(self) -> float:
        def seconds(x: Instruction) -> float:
            products = self._products(x)
            work = sum(
                _flops(p) * (1 + (p.operands[0].results[0].dtype == "f32")) for p in products
            )
            work += _declared(x)[1]
            waiting = self._traffic(x) / BYTES_PER_SECOND
            return max(work / HALF_FLOPS_PER_SECOND, waiting, LAUNCH_SECONDS)

        return sum(seconds(x) * times for x, times in self._launches)

    def _fused(self, fusion: Instruction) -> list[Instruction]:
        return self._computations[fusion.attribute(r"calls=%([\w.-]+)")]

    def _products(self, launch: Instruction) -> list[Instruction]:
        inner = self._fused(launch) if launch.opcode == "fusion" else [launch]
        return [x for x in inner if x.opcode == "dot" or "__cublas" in x.attributes]

    def _traffic(self, launch: Instruction) -> float:
        if any(declared := _declared(launch)):
            return declared[0]
        if launch.opcode != "fusion":
            # cuBLAS has a workspace as its second result.
            written = launch.results[0].bytes if self._products(launch) else launch.bytes
            return written + sum(x.bytes for x in launch.operands)
        inner = self._fused(launch)
        parameters = (x for x in inner if x.opcode == "parameter")
        return sum(x.bytes * _share_read(x, inner) for x in parameters) + _written(inner[-1])


def _parse(body: str) -> list[Instruction]:
    by_name: dict[str, Instruction] = {}
    for line in _INSTRUCTION.finditer(re.sub(r"/\*.*?\*/", "", body)):
        arrays = re.findall(r"(\w+)\[([\d,]*)\]", line["type"])
        by_name[line["name"]] = Instruction(
            line["opcode"],
            [Array(dtype, tuple(map(int, re.findall(r"\d+", sides)))) for dtype, sides in arrays],
            [by_name[name] for name in re.findall(r"%([\w.-]+)", line["operands"])],
            line["attributes"],
        )
    return list(by_name.values())


def _declared(launch: Instruction) -> tuple[int, int]:
    """The bytes and operations of a Triton kernel, which a scope around its call must state."""
    if "triton_kernel_call" not in launch.attributes or launch.opcode != "custom-call":
        return 0, 0
    return int(launch.attribute(r"bytes_(\d+)")), int(launch.attribute(r"flops_(\d+)"))


def _flops(product: Instruction) -> int:
    summed = re.findall(r"\d+", product.attribute(r"lhs_contracting_dim[a-z]*\W+?([\d,\"]+)[}\]]"))
    left = product.operands[0].results[0].shape
    return 2 * product.results[0].size * math.prod(left[int(axis)] for axis in summed)


def _share_read(value: Instruction, fusion: list[Instruction]) -> float:
    """How much of a value in a fusion is needed, from 0 to 1."""

    def by(user: Instruction) -> float:
        if user.operands[0] is not value:
            return 1
        if user.opcode in _READS_A_PART:
            return user.results[0].size / value.results[0].size
        if user.opcode in ("bitcast", "convert") and user is not fusion[-1]:
            return _share_read(user, fusion)
        return 0 if user.opcode in _UPDATE_OPERAND else 1

    return min(sum(by(x) for x in fusion if value in x.operands), 1)


def _written(root: Instruction) -> int:
    if root.opcode in ("tuple", "bitcast"):
        return sum(map(_written, root.operands))
    is_in_place = root.opcode in _UPDATE_OPERAND
    return (root.operands[_UPDATE_OPERAND[root.opcode]] if is_in_place else root).bytes
