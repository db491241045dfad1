"""Maps the source directories to their installed package names. `pyproject.toml` holds the metadata."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["radt5_jax*"]),
        "radt5_jax.configs",
        "radt5_launch",
        "radt5_prep",
        *(f"radt5_prep.{name}" for name in find_packages("data_prep")),
    ],
    package_dir={"radt5_jax.configs": "configs", "radt5_launch": "launch", "radt5_prep": "data_prep"},
    package_data={"": ["*.yaml", "*.jinja", "*.sh", "py.typed"]},
)
