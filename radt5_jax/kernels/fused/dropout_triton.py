"""The dropout hash of `kernels/dropout.py`, as Triton device code."""

import triton
import triton.language as tl


@triton.jit
def compute_keep_mask(row_key: tl.tensor, position: tl.tensor, THRESHOLD: tl.constexpr) -> tl.tensor:
    """Returns whether dropout keeps the element at the flat `position` within the row that has `row_key`."""
    bits = (position.to(tl.uint32) * 0x9E3779B9) ^ row_key
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    return (bits ^ (bits >> 15)) * 0x846CA68B >= THRESHOLD
