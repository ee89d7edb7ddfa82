# Every target does the set-up that it needs. docs/building.md describes them.

PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
FUZZ_SECONDS ?= 60
CLANG_FORMAT ?= clang-format-14
CLANG_TIDY ?= clang-tidy-22

export CCACHE_BASEDIR ?= $(CURDIR)

VENV := $(CURDIR)/.venv
PY := $(VENV)/bin/python
# Shared by all checkouts. The extension is built for one version of Python, so each has its own.
PEERS ?= $(HOME)/.cache/steppe/peers-$(shell ls $(VENV)/lib 2>/dev/null | grep ^python)
PY_TORCH ?= $(PEERS)/bin/python
PY_JAX ?= $(PEERS)/bin/python
PY_ONNX ?= $(PY_JAX)

PACKAGES := g++ cmake ninja-build ccache python3-dev python3-venv \
  libhwy-dev libfmt-dev nlohmann-json3-dev libgtest-dev libgmock-dev libfccp-dev zlib1g-dev \
  libxxhash-dev libopenmpi-dev openmpi-bin iproute2
CPP_FILES = $(shell find $(wildcard include src python tests examples bench) \
  -name '*.h' -o -name '*.cpp' -o -name '*.cuh')
# The source of each CUDA kernel that the tests generate.
KERNELS := $(CURDIR)/build/kernels
CTEST := ctest --output-on-failure --no-tests=error
# The sanitizers of GCC 12 crash at start-up under the wide address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: build python demo test test-all bench gpu-check lint format sanitize fuzz wheel clean packages configure
.NOTPARALLEL:

build: configure
	cmake --build build -j $(JOBS)

python: configure
	cmake --build build -j $(JOBS) --target _core

demo: python $(VENV)/.demo
	$(PY) examples/digits.py

test: build $(VENV)/.test $(VENV)/.arviz $(VENV)/.models $(VENV)/.mpi $(VENV)/.demo
	$(CTEST) --test-dir build -j $(JOBS)
	$(PY) -m pytest -q -n $(JOBS) --ignore tests/python/peers --ignore tests/python/cuda
	rm -rf $(KERNELS)
	STEPPE_STANDIN=1 STEPPE_STANDIN_SOURCES=$(KERNELS) STEPPE_CACHE_DIR=$(KERNELS)/cache \
	  $(PY) -m pytest -q -n $(JOBS) tests/python/cuda

test-all: test peers $(VENV)/.nvrtc
	$(PY) tests/cuda/compile_kernels.py --jobs $(JOBS) $(KERNELS)
	PYTHONPATH=$(CURDIR)/python $(PEERS)/bin/python -m pytest -q -n $(JOBS) --dist loadfile \
	  tests/python/peers

bench: build $(VENV)/.bench $(VENV)/.mpi $(if $(filter file,$(origin PY_TORCH) $(origin PY_JAX)),peers)
	PYTHONPATH=$(CURDIR)/python PY_TORCH=$(PY_TORCH) PY_JAX=$(PY_JAX) PY_ONNX=$(PY_ONNX) \
	  $(PY) bench/run.py

gpu-check: python $(VENV)/.test $(VENV)/.mpi $(VENV)/.cuda
	$(PY) bench/gpu/check.py $(ARGS)

lint: python $(VENV)/.lint $(VENV)/.mpi $(VENV)/.models
	tools/install_packages.sh $(CLANG_FORMAT) $(CLANG_TIDY)
	$(PY) tools/check_includes.py
	@$(CLANG_FORMAT) --dry-run --Werror $(CPP_FILES)
	$(PY) -m ruff format --check
	$(PY) -m ruff check
	$(PY) -m mypy
	$(PY) -m mypy bench
	$(PY) tools/tidy.py --clang-tidy $(CLANG_TIDY) --jobs $(JOBS)

format: $(VENV)/.lint
	tools/install_packages.sh $(CLANG_FORMAT)
	@$(CLANG_FORMAT) -i $(CPP_FILES)
	$(PY) -m ruff format

sanitize: packages
	cmake -B build-asan -G Ninja -DSTEPPE_TESTS=ON -DSTEPPE_SANITIZE=address,undefined
	cmake --build build-asan -j $(JOBS)
	$(FIXED_ADDRESSES) $(CTEST) --test-dir build-asan -j $(JOBS)
	cmake -B build-tsan -G Ninja -DSTEPPE_TESTS=ON -DSTEPPE_SANITIZE=thread
	cmake --build build-tsan -j $(JOBS)
	GTEST_FILTER='ThreadPool.*' $(FIXED_ADDRESSES) $(CTEST) --test-dir build-tsan

# Clang has libFuzzer. What it finds, and the inputs that it keeps, go in build/fuzz.
fuzz: packages
	tools/install_packages.sh clang libclang-rt-dev
	mkdir -p build/fuzz/corpus
	clang++ -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	  -Iinclude -Isrc tests/fuzz/safetensors.cpp src/io/header.cpp -lfmt -o build/fuzz/safetensors
	$(FIXED_ADDRESSES) build/fuzz/safetensors -max_total_time=$(FUZZ_SECONDS) \
	  -artifact_prefix=build/fuzz/ build/fuzz/corpus tests/fuzz/seeds

# With the compiler that CMake picks, and a folder beside `build`, so that ccache has the objects.
wheel: $(VENV)/.base
	CXX="$${CXX:-c++}" $(PY) -m pip wheel -q --no-deps --no-build-isolation --wheel-dir dist \
	  -C build-dir=build-wheel .

clean:
	rm -rf build build-asan build-tsan build-wheel dist python/steppe/_core.*.so

packages:
	@tools/install_packages.sh $(PACKAGES)

configure: $(VENV)/.base
	cmake -B build -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(PY) \
	  -DSTEPPE_PYTHON=ON -DSTEPPE_TESTS=ON -DSTEPPE_EXAMPLES=ON -DSTEPPE_BENCH=ON -DSTEPPE_MPI=ON

# The environment imports the package from this checkout.
$(VENV)/.base: pyproject.toml | packages
	$(PYTHON) -m venv $(VENV)
	$(PY) tools/requirements.py > $@.txt
	$(PY) -m pip install -q -r $@.txt
	echo $(CURDIR)/python > $$($(PY) -c 'import site; print(site.getsitepackages()[0])')/steppe.pth
	touch $@

$(VENV)/.arviz $(VENV)/.bench $(VENV)/.cuda $(VENV)/.demo $(VENV)/.models $(VENV)/.mpi $(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(PY) tools/requirements.py $* > $@.txt
	$(PY) -m pip install -q -r $@.txt
	touch $@

# Without the rest of the extra `cuda`, which is large and needs a GPU.
$(VENV)/.nvrtc: $(VENV)/.base
	$(PY) -m pip install -q "$$($(PY) tools/requirements.py cuda | grep nvrtc)"
	touch $@

.PHONY: peers
peers: $(VENV)/.base
	tools/make_peers.sh $(PEERS) $(PY)
