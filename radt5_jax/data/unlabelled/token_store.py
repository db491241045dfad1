"""Token ids on disk, so that the memory of a corpus grows with its record count and not with its token count."""

import os
import tempfile
import weakref

import numpy as np

from radt5_jax.errors import UserError

_TOKEN_DTYPE = np.dtype(np.int32)


class TokenStore:
    """An append-only array in a temporary file. The file has no name, so it cannot outlive the process."""

    def __init__(self) -> None:
        self._stream = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._stream.close)

    def append(self, token_ids: np.ndarray) -> None:
        """Writes `token_ids` after the earlier ones. Raises UserError if the temporary directory is full."""
        remaining_bytes = memoryview(token_ids.astype(_TOKEN_DTYPE).tobytes())
        try:
            while remaining_bytes:
                remaining_bytes = remaining_bytes[self._stream.write(remaining_bytes) :]
        except OSError as error:
            raise UserError(
                f"cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                f"Set TMPDIR to a directory with {_TOKEN_DTYPE.itemsize} free bytes for each token of denoise."
            ) from None

    def read(self, start: int, token_count: int) -> np.ndarray:
        """Returns `token_count` ids from the index `start`. It is thread-safe."""
        item_size = _TOKEN_DTYPE.itemsize
        return np.frombuffer(os.pread(self._stream.fileno(), token_count * item_size, start * item_size), _TOKEN_DTYPE)
