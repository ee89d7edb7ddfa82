#!/bin/sh
# Usage: make_peers.sh FOLDER PYTHON
# Makes an environment with CPU builds of PyTorch and JAX, for the same version as PYTHON.
set -eu
folder=$1
python=$2

# PyPI's torch brings gigabytes of CUDA libraries.
if "$folder/bin/python" -m pip show -q torch 2>/dev/null; then
  echo "Using the PyTorch in $folder"
elif command -v micromamba >/dev/null; then
  version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  micromamba create -y -q -p "$folder" -c conda-forge "python=$version" pip pytorch-cpu numpy
else
  "$python" -m venv "$folder"
  "$folder/bin/python" -m pip install -q torch --index-url https://download.pytorch.org/whl/cpu
fi
"$python" "$(dirname "$0")/requirements.py" test >"$folder/requirements.txt"
"$folder/bin/python" -m pip install -q --no-compile 'jax>=0.10.2,<0.11' 'keras>=3.16,<4' flax numpyro pyro-ppl onnx onnxruntime transformers -r "$folder/requirements.txt"
