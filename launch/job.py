"""Validates the trainer's arguments, and writes them with the package and the recipe to an executable zip archive."""

import argparse
import hashlib
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from . import LaunchError
from .package import Package, find_package

RESERVED_OPTIONS = ("--platform", "--distributed", "--coordinator", "--processes", "--process-id")


@dataclass(frozen=True)
class Job:
    """The package that every worker installs, and the arguments and environment variables of its trainer."""

    arguments: list[str]
    package: Package
    recipe_path: Path | None = None  # A local recipe file to send.
    extras: str = ""
    env: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """A hash of `arguments`, which identifies the training command. It does not depend on the code."""
        return hashlib.sha256(json.dumps(self.arguments).encode()).hexdigest()[:16]


def validate_trainer_options(recipe: str, options: list[str]) -> None:
    """Raises LaunchError if `radt5 train` cannot run `recipe` with `options` on the workers, before a TPU is billed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in ("--data", "--out"):
        parser.add_argument(flag, dest=flag)
    try:
        namespace, remaining_options = parser.parse_known_args(options)
    except argparse.ArgumentError as error:
        raise LaunchError(str(error)) from None
    path_by_flag = vars(namespace)
    required_flags = ("--out",) if recipe == "demo" else ("--out", "--data")
    for flag in required_flags:
        if path_by_flag[flag] is None:
            raise LaunchError(f"The trainer's arguments must include {flag} gs://BUCKET/DIRECTORY.")
    for flag, path in path_by_flag.items():
        if path is not None and not path.startswith("gs://"):
            raise LaunchError(
                f"{flag} {path} must be a gs:// path: no data is uploaded, and a TPU's disks are deleted with it."
            )
    for option in remaining_options:
        key, _, value = option.partition("=")
        if key in RESERVED_OPTIONS:
            raise LaunchError(f"Remove {key}: the launcher adds --platform=tpu --distributed.")
        if key == "--dry-run":
            raise LaunchError(
                "--dry-run after -- would still create a TPU. Put it before --, or run `radt5 train` locally."
            )
        if key == "model" and _is_local_model(value):
            raise LaunchError(f"{option} is a local directory, which the workers cannot read.")


def _is_local_model(model: str) -> bool:
    return model.startswith(("/", ".", "~")) or Path(model, "config.json").is_file()


def build_tpu_job(arguments: list[str], env: dict[str, str]) -> Job:
    """Returns the job that runs `radt5 train` with `arguments` and the environment variables `env` on a TPU.

    Raises LaunchError if the recipe does not exist or the options cannot work on the workers.
    """
    if not arguments or arguments[0].startswith("-"):
        raise LaunchError("Pass the trainer's arguments after --, recipe first: -- RECIPE --data gs://… --out gs://…")
    recipe, *options = arguments
    validate_trainer_options(recipe, options)
    package = find_package()
    recipe_path = None
    if not package.has_recipe(recipe) and not recipe.startswith("gs://"):
        recipe_path = Path(recipe)
        if recipe_path.suffix not in (".yaml", ".yml") or not recipe_path.is_file():
            raise LaunchError(f"{recipe} is neither a built-in recipe nor a local YAML file.")
        recipe = f"job/recipe/{recipe_path.name}"  # The worker extracts the job file to `job`.
    trainer_arguments = [recipe, "--platform=tpu", "--distributed", *options]
    return Job(trainer_arguments, package, recipe_path, extras="[tpu]", env=env)


def write_job_file(job: Job, output_path: Path) -> None:
    """Writes `job` to `output_path`. Only the owner can read the file, because `job.env` may hold a token."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.touch()
    output_path.chmod(0o600)
    with zipfile.ZipFile(output_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(Path(__file__).with_name("worker.py"), "__main__.py")
        requirement = job.package.add_to_archive(archive, "code") + job.extras
        if job.recipe_path:
            archive.write(job.recipe_path, f"recipe/{job.recipe_path.name}")
        settings = {"id": job.id, "arguments": job.arguments, "requirement": requirement, "env": job.env}
        archive.writestr("job.json", json.dumps(settings))
