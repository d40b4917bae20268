#!/usr/bin/env bash
# Install the committed project outside the checkout, from a wheel and from a git URL, and run the demo each time.
set -euo pipefail
project=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv environment
environment/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$project"
for source in wheels/widekern-*.whl "git+file://$project"; do
    environment/bin/pip install --quiet "$source"
    environment/bin/widekern demo
    environment/bin/pip uninstall --quiet --yes widekern
done
