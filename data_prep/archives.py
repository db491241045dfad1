"""Reads a directory, zip file, tar file or single file through one interface, without extracting it to disk."""

import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from radt5_jax.errors import UserError
from radt5_jax.tables.archives import (
    MAX_CELL_LENGTH,
    decode_text,
    get_format_suffix,
    open_bytes,
    open_gzip,
    open_zip,
    read_bounded_lines,
    validate_member_name,
)
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.delimited import parse_delimited_lines
from radt5_jax.tables.reader import Table, parse_table

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
MAX_XML_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Member:
    """One file in an `Archive`."""

    path: str  # Includes the path of the archive, so it may not exist on disk.
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    @property
    def name(self) -> str:
        """The lowercase base name, without a `.gz` suffix."""
        return os.path.basename(self.path).lower().removesuffix(".gz")

    def read_bytes(self, max_bytes: int) -> bytes:
        """Returns the content. Raises UserError if it exceeds `max_bytes`."""
        with self.open() as stream:
            content = stream.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise UserError(f"{self.path}: file is larger than the limit of {max_bytes:,} bytes")
        return content

    def read_text(self) -> str:
        """Returns the content as text. Raises UserError if it exceeds `MAX_CELL_LENGTH` bytes or is not UTF-8."""
        with decode_text(self.path, io.BytesIO(self.read_bytes(MAX_CELL_LENGTH))) as text_stream:
            return text_stream.read()

    def read_lines(self) -> list[str]:
        """Returns every line, including empty ones. Raises UserError if one is too long or cannot be decoded."""
        with self.open() as stream, decode_text(self.path, stream) as text_stream:
            return list(read_bounded_lines(self.path, text_stream))

    def read_xml(self) -> Element:
        """Returns the root element. Raises UserError if the XML is malformed, too large or declares entities."""
        try:
            return ElementTree.fromstring(self.read_bytes(MAX_XML_BYTES))
        except DefusedXmlException:
            raise UserError(f"{self.path}: declares XML entities, which can expand without bound") from None
        except ParseError as error:
            raise UserError(f"{self.path}, line {error.position[0]}: XML is not well-formed") from None
        except (LookupError, ValueError):
            raise UserError(f"{self.path}: declares an unsupported encoding; save it as UTF-8") from None

    def read_table(
        self, required: Sequence[str], optional: Sequence[str] = (), *, columns: Mapping[str, str] | None = None
    ) -> Table:
        """Parses a table that has a header. `columns` maps a `required` or `optional` field to its column name.

        Raises UserError if the table is malformed or a `required` field is missing.
        """
        column_spec = ColumnSpec(self.path, required, optional, columns or {})
        with self.open() as stream:
            return parse_table(stream, get_format_suffix(self.name), column_spec)

    def read_headerless_table(self, column_indices: Mapping[str, int], delimiter: str = "\t") -> Table:
        """Parses delimited text, reading each field from its index in `column_indices`.

        Quotation marks are literal if `delimiter` is a tab. Raises UserError if a line has too few fields.
        """
        with self.open() as stream, decode_text(self.path, stream) as text_stream:
            lines = read_bounded_lines(self.path, text_stream)
            numbered_rows = list(parse_delimited_lines(self.path, lines, delimiter, use_quoting=delimiter != "\t"))
        column_count = max(column_indices.values()) + 1
        rows = []
        line_numbers = []
        for line_number, cells in numbered_rows:
            if len(cells) < column_count:
                raise UserError(f"{self.path}, line {line_number}: expected {column_count} fields, got {len(cells)}")
            rows.append({field: cells[index] for field, index in column_indices.items()})
            line_numbers.append(line_number)
        return Table(self.path, tuple(column_indices), rows, line_numbers)


@dataclass(frozen=True)
class Archive:
    """The files under `path`. Glob patterns are matched against `Member.name`, at any depth."""

    path: Path
    members: list[Member]

    def find_members(self, pattern: str) -> list[Member]:
        """Returns all members that match `pattern`."""
        return [member for member in self.members if fnmatchcase(member.name, pattern)]

    def find_member(self, pattern: str) -> Member | None:
        """Returns the member that matches `pattern`, or None. Raises UserError if several match."""
        matches = self.find_members(pattern)
        if len(matches) > 1:
            raise UserError(f"{matches[0].path} and {matches[1].path} both match {pattern}; keep only one")
        return matches[0] if matches else None

    def get_member(self, pattern: str) -> Member:
        """Returns the member that matches `pattern`. Raises UserError unless exactly one matches."""
        member = self.find_member(pattern)
        if member is None:
            raise UserError(f"{self.path}: no file matches {pattern}; pass the publisher's directory or archive")
        return member

    def find_split_members(self, **patterns: str) -> dict[str, Member]:
        """Returns the member of each split in `patterns` that has one. Raises UserError if no split has one."""
        members = {split: member for split, pattern in patterns.items() if (member := self.find_member(pattern))}
        if not members:
            raise UserError(f"{self.path}: no file matches any of {', '.join(patterns.values())}")
        return members


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Yields the directory, archive or single file at `path` as an `Archive`, without its hidden files.

    Raises UserError if `path` does not exist, or the archive is corrupt or unsafe.
    """
    if path.is_dir():
        with _open_directory(path) as archive:
            yield archive
    elif get_format_suffix(path) in ARCHIVE_SUFFIXES:
        iterate_members = _iterate_zip_members if get_format_suffix(path) == ".zip" else _iterate_tar_members
        with open_bytes(path) as stream:
            try:
                members = [member for member in iterate_members(path, stream) if not _is_hidden_file(member.path)]
                yield Archive(path, members)
            except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError):
                raise UserError(f"{path}: archive is corrupt or truncated; download it again") from None
    elif path.exists():
        yield Archive(path, [_create_file_member(str(path))])
    else:
        raise UserError(f"{path}: no such file or directory")


@contextmanager
def _open_directory(path: Path) -> Iterator[Archive]:
    file_paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(path.absolute()) for name in names)
    members = [_create_file_member(file_path) for file_path in file_paths if not _is_hidden_file(file_path)]
    archive_paths = [
        child
        for child in path.iterdir()
        if get_format_suffix(child) in ARCHIVE_SUFFIXES and not _is_hidden_file(child.name)
    ]
    with ExitStack() as stack:
        # A download directory contains the archive, and may also contain files extracted from it.
        if len(archive_paths) == 1:
            extracted_names = {member.name for member in members}
            archive = stack.enter_context(open_archive(archive_paths[0]))
            members += [member for member in archive.members if member.name not in extracted_names]
        yield Archive(path, members)


def _is_hidden_file(path: str) -> bool:
    """Matches dotfiles, such as the `._name` metadata files that macOS adds to archives."""
    return os.path.basename(path).startswith(".")


def _create_file_member(path: str) -> Member:
    return _create_member(path, partial(open, path, "rb"))


def _create_member(path: str, open_raw: Callable[[], Any]) -> Member:
    if path.lower().endswith(".gz"):
        return Member(path, partial(_open_gzip_member, path, open_raw))
    return Member(path, open_raw)


@contextmanager
def _open_gzip_member(path: str, open_raw: Callable[[], Any]) -> Iterator[IO[bytes]]:
    with open_raw() as raw_stream:
        yield open_gzip(path, raw_stream)


def _iterate_zip_members(path: Path, stream: IO[bytes]) -> Iterator[Member]:
    zip_file = open_zip(path, stream)
    for info in zip_file.infolist():
        if not info.is_dir():
            yield _create_member(f"{path}/{info.filename}", partial(zip_file.open, info))


def _iterate_tar_members(path: Path, stream: IO[bytes]) -> Iterator[Member]:
    tar_file = tarfile.open(fileobj=stream, mode="r:")  # noqa: SIM115  The caller closes the stream.
    for info in tar_file:
        validate_member_name(path, info.name)
        if info.isfile():
            yield _create_member(f"{path}/{info.name}", partial(tar_file.extractfile, info))
