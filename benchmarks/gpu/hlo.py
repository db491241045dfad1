"""Lists the kernel launches of an optimized HLO module, with the bytes that each moves and its matmul FLOPs."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(, .*)?$")
_FREE_OPCODES = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "after-all", "opt-barrier"}
_PARTIAL_READ_OPCODES = {"slice", "dynamic-slice", "gather"}
_COLLECTIVE = re.compile(r"all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute")


class ArrayType(NamedTuple):
    """The dtype and the shape of an HLO array."""

    dtype: str
    shape: list[int]

    @property
    def byte_count(self) -> int:
        if self.dtype == "s8" and len(self.shape) == 1:  # A cuBLAS workspace.
            return 0
        bit_count = int(re.sub(r"\D", "", self.dtype) or 8)
        return math.prod(self.shape) * bit_count // 8


@dataclass(frozen=True)
class Instruction:
    """One line of HLO."""

    name: str
    opcode: str
    outputs: list[ArrayType]
    operand_names: list[str]
    attributes: str

    @property
    def byte_count(self) -> int:
        return sum(output.byte_count for output in self.outputs)


@dataclass(frozen=True)
class Launch:
    """One kernel launch."""

    name: str
    input_shapes: list[list[int]]
    outputs: list[ArrayType]
    byte_count: int
    flop_count: int = 0
    network_byte_count: int = 0  # What a collective sends from each device.


Computation = dict[str, Instruction]


def list_launches(hlo_text: str) -> list[Launch]:
    """Returns the launches of one execution of `hlo_text`. A loop without a known trip count is counted once."""
    (entry_name,) = re.findall(r"^ENTRY %(\S+)", hlo_text, re.MULTILINE)
    return list(_iterate_launches(_parse_computations(hlo_text), entry_name))


def _parse_computations(hlo_text: str) -> dict[str, Computation]:
    computations: dict[str, Computation] = {}
    computation: Computation = {}
    for line in hlo_text.splitlines():
        if header := re.match(r"(?:ENTRY )?%(\S+) \(.*\{$", line):
            computation = computations[header[1]] = {}
        elif match := _INSTRUCTION.match(line):
            name, output_type, opcode, arguments, attributes = match.groups("")
            outputs = [
                ArrayType(dtype, [int(size) for size in re.findall(r"\d+", sizes)])
                for dtype, sizes in _ARRAY.findall(output_type)
            ]
            computation[name] = Instruction(name, opcode, outputs, re.findall(r"%([^\s,]+)", arguments), attributes)
    return computations


def _iterate_launches(computations: dict[str, Computation], name: str) -> Iterator[Launch]:
    computation = computations[name]
    for instruction in computation.values():
        callees = re.findall(r"(?:body|calls|to_apply)=%([^\s,]+)", instruction.attributes)
        if instruction.opcode in _FREE_OPCODES or instruction.opcode.endswith("-done"):
            continue
        if instruction.opcode.startswith("fusion"):
            yield _describe_fusion(instruction, computations[callees[0]])
        elif instruction.opcode in ("while", "call", "async-start"):
            trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes)
            yield from list(_iterate_launches(computations, callees[0])) * (int(trip_count[1]) if trip_count else 1)
        else:
            yield _describe_instruction(instruction, computation)


def _describe_instruction(instruction: Instruction, computation: Computation) -> Launch:
    operands = [computation[name] for name in instruction.operand_names]
    input_shapes = [output.shape for operand in operands for output in operand.outputs]
    input_bytes = sum(computation[name].byte_count for name in set(instruction.operand_names))
    if collective := _COLLECTIVE.match(instruction.opcode):
        # An asynchronous all-gather lists its operands among its outputs.
        output_bytes = instruction.byte_count - (input_bytes if instruction.opcode == "all-gather-start" else 0)
        network_bytes = max(input_bytes, output_bytes) * (2 if collective[0] == "all-reduce" else 1)
        return Launch(collective[0], input_shapes, instruction.outputs, 0, network_byte_count=network_bytes)
    name = instruction.opcode
    if target := re.search(r'custom_call_target="([^"]+)"', instruction.attributes):
        kernel = re.search(r'op_name="[^"]*(compute_(?:attention|norm)_(?:forward|backward))', instruction.attributes)
        name = (kernel or target)[1]
    flop_count = _count_flops(instruction, computation)
    return Launch(name, input_shapes, instruction.outputs, input_bytes + instruction.byte_count, flop_count)


def _describe_fusion(instruction: Instruction, fused: Computation) -> Launch:
    root = list(fused.values())[-1]
    parameters = [inner for inner in fused.values() if inner.opcode == "parameter"]
    input_bytes = sum(parameter.byte_count - _count_untouched_bytes(parameter, fused) for parameter in parameters)
    flop_count = sum(_count_flops(inner, fused) for inner in fused.values())
    name = re.sub(r"[._]\d+", "", instruction.name)
    return Launch(name, [], root.outputs, input_bytes + root.byte_count, flop_count)


def _count_flops(instruction: Instruction, computation: Computation) -> int:
    contracted = re.search(r'lhs_contracting_dim(?:s=\{|ensions":\[)([^\]}]*)', instruction.attributes)
    if not contracted:
        return 0
    left_shape = computation[instruction.operand_names[0]].outputs[0].shape
    contracted_size = math.prod(left_shape[int(axis)] for axis in re.findall(r"\d+", contracted[1]))
    return 2 * math.prod(instruction.outputs[0].shape) * contracted_size


def _count_untouched_bytes(parameter: Instruction, fused: Computation) -> int:
    """Returns the bytes that a fusion skips, if it only slices `parameter` or updates it in place."""
    users = _list_users(fused, parameter.name)
    if users and all(user.opcode in _PARTIAL_READ_OPCODES for user in users):
        return max(0, parameter.byte_count - sum(user.byte_count for user in users))
    if len(users) == 1 and users[0].opcode == "dynamic-update-slice" and users[0].byte_count == parameter.byte_count:
        return 2 * parameter.byte_count - fused[users[0].operand_names[1]].byte_count
    return 0


def _list_users(computation: Computation, name: str) -> list[Instruction]:
    """Returns the instructions that read `name`, directly or through bitcasts."""
    users = []
    for instruction in computation.values():
        if name in instruction.operand_names:
            users += _list_users(computation, instruction.name) if instruction.opcode == "bitcast" else [instruction]
    return users
