"""Runs the fused kernels on the CPU in Triton's interpreter, in place of `launch_kernel`."""

import threading

import jax
import numpy as np
import torch

from radt5_jax.kernels.fused import attention, norm

_INTERPRETER_LOCK = threading.Lock()  # The interpreter keeps its grid position in a global.


def interpret_kernel(kernel, inputs, output_shapes, *, grid, warp_count, target, constants):
    """Takes `launch_kernel`'s arguments. Outputs start as NaN, so that an element left unwritten fails a test."""
    arrays = [value for value in inputs if not isinstance(value, int)]
    sizes = [value for value in inputs if isinstance(value, int)]

    def run_kernel(*host_arrays):
        tensors = [torch.from_numpy(np.array(array, order="C")) for array in host_arrays]
        outputs = [np.full(shape.shape, np.nan, shape.dtype) for shape in output_shapes]
        with _INTERPRETER_LOCK:
            kernel[grid](*tensors, *sizes, *map(torch.from_numpy, outputs), **constants)
        return outputs

    return jax.pure_callback(run_kernel, list(output_shapes), *arrays)


def install_interpreter(monkeypatch):
    """Needs TRITON_INTERPRET=1 from before Triton is first imported."""
    for module in (attention, norm):
        monkeypatch.setattr(module, "launch_kernel", interpret_kernel)
