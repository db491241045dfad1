"""Finds the radt5-jax package that the workers install: the checkout's source tree, or the installed distribution."""

import base64
import csv
import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from . import LaunchError

LAUNCHER_DIRECTORY = Path(__file__).resolve().parent
SOURCE_SUFFIXES = (".py", ".yaml", ".jinja", ".typed")
CHECKOUT_FILES = ("setup.py", "pyproject.toml", "README.md")
CHECKOUT_PACKAGES = ("radt5_jax", "data_prep", "configs", "launch")
INSTALLED_PACKAGES = ("radt5_jax", "radt5_prep", "radt5_launch")
METADATA_FILES = ("METADATA", "WHEEL", "entry_points.txt")


@dataclass(frozen=True)
class SourceTree:
    """The files of a checkout that a build needs, keyed by their paths relative to its root."""

    files: dict[str, Path]

    def has_recipe(self, name: str) -> bool:
        """Returns whether `name` is a built-in recipe."""
        return f"configs/{name}.yaml" in self.files

    def add_to_archive(self, archive: zipfile.ZipFile, directory: str) -> str:
        """Writes the files to `directory` in `archive`, and returns the path in `archive` to install from."""
        for name, path in self.files.items():
            archive.write(path, f"{directory}/{name}")
        return directory


@dataclass(frozen=True)
class InstalledDistribution:
    """The files of an installed radt5-jax, keyed by their paths relative to `site-packages`.

    An installation has no `setup.py` or `pyproject.toml` to build from, so the files are repacked as a wheel.
    """

    files: dict[str, Path]
    name: str  # With the version, such as "radt5_jax-0.2.0".

    def has_recipe(self, name: str) -> bool:
        """Returns whether `name` is a built-in recipe."""
        return f"radt5_jax/configs/{name}.yaml" in self.files

    def add_to_archive(self, archive: zipfile.ZipFile, directory: str) -> str:
        """Writes a wheel to `directory` in `archive`, and returns the path in `archive` to install from."""
        wheel_path = f"{directory}/{self.name}-py3-none-any.whl"
        archive.writestr(wheel_path, self._build_wheel())
        return wheel_path

    def _build_wheel(self) -> bytes:
        record_name = f"{self.name}.dist-info/RECORD"
        record = io.StringIO()
        record_writer = csv.writer(record)
        wheel_buffer = io.BytesIO()
        with zipfile.ZipFile(wheel_buffer, "w") as wheel:
            for name, path in self.files.items():
                content = path.read_bytes()
                wheel.writestr(name, content)
                digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
                record_writer.writerow([name, f"sha256={digest}", len(content)])
            record_writer.writerow([record_name, "", ""])
            wheel.writestr(record_name, record.getvalue())
        return wheel_buffer.getvalue()


Package = SourceTree | InstalledDistribution


def find_package(launcher_directory: Path = LAUNCHER_DIRECTORY) -> Package:
    """Returns the package that contains `launcher_directory`. An allowlist of files keeps data and runs out.

    Raises LaunchError if the parent of `launcher_directory` is neither a checkout nor an installation.
    """
    root = launcher_directory.parent
    # The directory is `launch` in a checkout, which an editable install also uses, and `radt5_launch` when installed.
    if launcher_directory.name == "launch":
        return SourceTree(_collect_files(root, CHECKOUT_PACKAGES, [root / name for name in CHECKOUT_FILES]))
    metadata_directories = list(root.glob("radt5_jax-*.dist-info"))
    if len(metadata_directories) != 1:
        raise LaunchError(
            f"Expected one radt5_jax-*.dist-info directory in {root}, found {len(metadata_directories)}: "
            "reinstall radt5-jax."
        )
    (metadata_directory,) = metadata_directories
    files = _collect_files(root, INSTALLED_PACKAGES, [metadata_directory / name for name in METADATA_FILES])
    return InstalledDistribution(files, name=metadata_directory.stem)


def _collect_files(root: Path, package_names: tuple[str, ...], extra_paths: list[Path]) -> dict[str, Path]:
    source_paths = [path for name in package_names for path in _list_source_files(root / name)]
    return {path.relative_to(root).as_posix(): path for path in source_paths + extra_paths}


def _list_source_files(directory: Path) -> list[Path]:
    """Returns the source files of the Python package at `directory` and of its subpackages.

    Symbolic links and directories that are not packages are skipped, because they may hold patient data.
    """
    if not (directory / "__init__.py").is_file():
        return []
    paths = []
    for path in sorted(directory.iterdir()):
        if path.is_symlink() or path.name.startswith("."):
            continue
        if path.is_dir():
            paths += _list_source_files(path)
        elif path.suffix in SOURCE_SUFFIXES:
            paths.append(path)
    return paths
