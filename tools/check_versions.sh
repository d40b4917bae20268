#!/usr/bin/env bash
# Run tests against the lowest and the highest dependencies that pyproject.toml allows, on the oldest and the newest
# Python that it names. Each of those must be on the PATH, or known to pyenv or uv.
#
#     tools/check_versions.sh [PYTEST_ARGUMENT ...]
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pythons=$(sed -n 's/.*"Programming Language :: Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml)
oldest=$(head -n 1 <<<"$pythons")
newest=$(tail -n 1 <<<"$pythons")

# By default, run the files that between them use every dependency.
if (($# == 0)); then
    set -- tests/test_{released_models,released_signatures,cli,readers,plots,evidence,cluster,download}.py
fi

check() {
    local python=$1 resolution=$2 gpu=$3
    shift 3
    echo "Python $python, $resolution dependencies, $gpu"
    local extras=(--extra bayes --extra dask) packages=("$(echo "$scratch"/*.whl)[test]")
    if [[ $gpu == with-gpu && $(uname) == Linux ]]; then
        # CuPy's several gigabytes take part in choosing the versions, but are of no use without a GPU.
        extras+=(--extra gpu)
        packages+=("numba-cuda[cu12]")
    fi
    PYENV_VERSION=$python uv venv --quiet --clear --no-project --python "$python" "$scratch/environment"
    local interpreter=$scratch/environment/bin/python
    # No dependency may need a compiler. liac-arff has no wheel, but is plain Python.
    uv pip compile --quiet --python "$interpreter" --only-binary :all: --no-binary liac-arff \
        --resolution "$resolution" "${extras[@]}" pyproject.toml >"$scratch/versions.txt"
    uv pip install --quiet --python "$interpreter" --constraint "$scratch/versions.txt" "${packages[@]}"
    "$interpreter" -m widekern fit --help >/dev/null
    # Old releases call what their own, newer, dependencies have deprecated.
    local options=()
    [[ $resolution == highest ]] || options=(-W ignore::DeprecationWarning)
    "$interpreter" -m pytest -q -m "not slow" ${options[@]+"${options[@]}"} "$@"
    if ((${#packages[@]} > 1)); then
        "$interpreter" tests/compile_to_ptx.py >/dev/null
    fi
}

uv build --quiet --wheel --out-dir "$scratch"
check "$oldest" lowest-direct with-gpu "$@"
check "$newest" lowest-direct with-gpu "$@"
check "$newest" highest with-gpu "$@"
check "$newest" highest without-gpu "$@"
