"""Opens, decompresses and decodes files, with size limits that keep malformed input from exhausting memory.

In this module, a `path` parameter of type `object` only names the file in error messages.
"""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO, Any

from etils import epath

from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike

MAX_CELL_LENGTH = 100_000  # In characters. The longest input that can be trained on has about 10,000.
MAX_LINE_LENGTH = 4_000_000  # In characters.
MAX_EXPANSION_RATIO = 100  # Reports compress about 10:1, and a decompression bomb about 1000:1.
EXPANSION_ALLOWANCE_BYTES = 32 * 2**20  # Any file may decompress to this size, whatever its ratio.

_READ_CHUNK_SIZE = 2**20
_TEXT_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # Those that Excel and Notepad write.
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb\xbf")  # As in µ, é, ’ and the byte-order mark.
_ZIP_ENCRYPTED_FLAG = 0x1
_SUPPORTED_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile does not bound the others' output.


def get_format_suffix(path: PathLike) -> str:
    """Returns the lower-case extension of `path`, ignoring `.gz`: `.csv` for `Reports.CSV.gz`."""
    return PurePosixPath(os.fspath(path).lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a binary stream of the local or remote file at `path`, decompressed if it ends in `.gz` or `.tgz`.

    Raises UserError if `path` is not a file, or if `open_gzip` rejects it.
    """
    file = epath.Path(path)
    if not file.exists():
        raise UserError(f"{path}: no such file")
    if file.is_dir():
        raise UserError(f"{path}: is a directory; expected a file")
    is_compressed = file.suffix.lower() in (".gz", ".tgz")
    stream: Any
    with file.open("rb") as stream:
        yield open_gzip(path, stream) if is_compressed else stream


def open_gzip(path: object, compressed_stream: IO[bytes]) -> IO[bytes]:
    """Returns a stream that decompresses the seekable `compressed_stream`.

    Raises UserError if the data is not valid gzip or exceeds the expansion limit.
    """
    stream: Any = gzip.GzipFile(fileobj=compressed_stream, mode="rb")
    try:
        # Decompress once and discard the output, so that a decompression bomb is rejected before it is parsed.
        while stream.read(_READ_CHUNK_SIZE):
            validate_expansion(path, compressed_stream.tell(), stream.tell())
    except (OSError, EOFError, zlib.error):
        raise UserError(f"{path}: is corrupt, truncated or not gzipped") from None
    stream.seek(0)
    return stream


def open_zip(path: object, stream: IO[bytes]) -> zipfile.ZipFile:
    """Returns the zip archive in `stream`, after validating its index and before decompressing any member.

    Raises UserError if the archive is corrupt or encrypted, has an unsafe member name, or exceeds the expansion limit.
    """
    compressed_size = stream.seek(0, io.SEEK_END)
    try:
        archive = zipfile.ZipFile(stream)
    except zipfile.BadZipFile:
        raise UserError(
            f"{path}: is corrupt, truncated, password-protected, or not in the format of its extension"
        ) from None
    for member in archive.infolist():
        validate_member_name(path, member.filename)
        if member.flag_bits & _ZIP_ENCRYPTED_FLAG or member.compress_type not in _SUPPORTED_ZIP_METHODS:
            raise UserError(f"{path}: is encrypted or uses a compression method other than deflate; extract it first")
    validate_expansion(path, compressed_size, sum(member.file_size for member in archive.infolist()))
    return archive


@contextmanager
def decode_text(path: object, stream: IO[bytes]) -> Iterator[IO[str]]:
    """Yields the seekable `stream` as text without a byte-order mark, from UTF-8, UTF-16 or Windows-1252.

    Raises UserError if `stream` mixes encodings, or if the block reads bytes that are invalid in its encoding.
    """
    import chardet

    stream.seek(0)
    blocks: Iterator[bytes] = iter(lambda: stream.read(_READ_CHUNK_SIZE), b"")
    informative_blocks = dropwhile(bytes.isascii, blocks)  # ASCII does not distinguish the encodings.
    sample_blocks = islice(informative_blocks, 2)
    sample = b"".join(sample_blocks)
    encoding = chardet.detect(sample, max_bytes=2 * _READ_CHUNK_SIZE, include_encodings=_TEXT_ENCODINGS)["encoding"]
    if encoding == "Windows-1252" and _UTF8_SEQUENCE.search(sample):
        raise UserError(f"{path}: mixes UTF-8 and Windows-1252 text; export all of it again as UTF-8")
    stream.seek(0)
    text_stream = io.TextIOWrapper(stream, encoding=encoding or "utf-8")
    try:
        yield text_stream
    except UnicodeError:
        raise UserError(
            f"{path}: is not UTF-8, UTF-16 or Windows-1252 throughout; save it as UTF-8 (in Excel, 'CSV UTF-8')"
        ) from None
    finally:
        if not stream.closed:
            text_stream.detach()  # Otherwise the wrapper closes `stream` when it is collected.


def read_bounded_lines(path: object, text_stream: IO[str]) -> Iterator[str]:
    """Yields the lines of `text_stream`. Raises UserError if one reaches MAX_LINE_LENGTH or contains a null byte."""
    lines = iter(lambda: text_stream.readline(MAX_LINE_LENGTH), "")
    for line_number, line in enumerate(lines, 1):
        if len(line) == MAX_LINE_LENGTH:
            raise UserError(f"{path}, line {line_number}: is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        if "\0" in line:
            raise UserError(f"{path}, line {line_number}: contains a null byte, so it is not UTF-8 text")
        yield line


def validate_expansion(path: object, compressed_size: int, decompressed_size: int) -> None:
    """Raises UserError if `decompressed_size` exceeds the limit for a file of `compressed_size` bytes."""
    if decompressed_size > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * compressed_size:
        raise UserError(f"{path}: decompresses to over {MAX_EXPANSION_RATIO} times its size, like an archive bomb")


def validate_member_name(path: object, member_name: str) -> None:
    """Raises UserError if `member_name` is an absolute path or has a `..` component."""
    member_path = PureWindowsPath(member_name)  # Parses both path separators, and drive letters.
    if member_path.anchor or ".." in member_path.parts:
        raise UserError(f"{path}: contains a member whose path is outside the archive")


def create_cell_length_error(location: str, max_cell_length: int) -> UserError:
    """Returns the error for a cell at `location` that exceeds `max_cell_length`."""
    return UserError(f"{location}: a cell is longer than the limit of {max_cell_length:,} characters")
