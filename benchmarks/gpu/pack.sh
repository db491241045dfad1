#!/usr/bin/env bash
# Packs the GPU benchmark into DIRECTORY, for a Linux x86-64 machine that has no network.
# That machine must have JAX with CUDA, Flax, Optax, Orbax, PyTorch, transformers, accelerate and the SciPy stack.
# Usage: benchmarks/gpu/pack.sh DIRECTORY [PYTHON_VERSION]. Copy DIRECTORY there, and run DIRECTORY/run.sh [OPTION...].
set -euo pipefail
mkdir "$1"
output_directory="$(realpath "$1")"
cd "$(dirname "$0")/../.."

git archive HEAD radt5_jax configs data_prep benchmarks | tar -x -C "$output_directory"
mv "$output_directory/configs" "$output_directory/radt5_jax/configs"
mv "$output_directory/data_prep" "$output_directory/radt5_prep"

options=(--quiet --dest "$output_directory/wheels" --only-binary=:all: --python-version "${2:-3.12}")
for platform in manylinux_2_28 manylinux_2_27 manylinux_2_17 manylinux2014; do
  options+=(--platform "${platform}_x86_64")
done
python3 -m pip download "${options[@]}" pydantic
python3 -m pip download "${options[@]}" --no-deps \
  chardet datasets defusedxml dill et_xmlfile importlib_resources jax-triton multiprocess nltk openpyxl tensorboardX xxhash zipp
python3 -m pip wheel --quiet --no-deps --wheel-dir "$output_directory/wheels" rouge-score

cat > "$output_directory/run.sh" <<'END'
#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
python3 -m pip install --quiet --no-index --no-deps --no-compile --upgrade --target site-packages wheels/*.whl
PYTHONPATH="$PWD:$PWD/site-packages" PYTHONUNBUFFERED=1 exec python3 -m benchmarks.gpu "$@"
END
chmod +x "$output_directory/run.sh"
