#!/usr/bin/env bash
# Checks what `.ci/run` has no time for: each way to install the last commit, and other machines.
# It needs Debian 12. Each step builds in a new folder outside the checkout, with ccache if it is there.
#
# Usage: check_release.sh [STEP...]; all of them by default.
#   wheel    A wheel runs the README's first example, and loads no Highway or fmt of the system's
#   sdist    So does the source archive
#   git      So does a git URL
#   cmake    A separate project builds against the installed library, with and without MPI
#   debian   `make demo` and `make test` pass in a new root; needs root
#   highway  The kernel tests pass with conda-forge's Highway; needs micromamba
#   clang    They pass with Clang: CLANG, or clang++-16
#   aarch64  They pass for AArch64, under qemu-user
#
# WORK names a folder to use and keep, JOBS the number of compilers, and PYTHON the interpreter.
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
install_packages=$repository/tools/install_packages.sh
all_steps=(wheel sdist git cmake debian highway clang aarch64)
export CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)} CMAKE_GENERATOR=Ninja
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

# Makes an environment in the step's folder, and installs the arguments.
new_environment() {
  "${PYTHON:-python3}" -m venv --clear "$1"
  "$1/bin/python" -m pip install -q "${@:2}"
}

run_first_example() {
  awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' \
    "$source/README.md" >example.py
  env/bin/python example.py | awk '{ print; ok = $1 < 0.1 && $2 == 1 } END { exit !ok }'
  ldd env/lib/python*/site-packages/steppe/_core*.so >libraries.txt
  if grep -E 'hwy|fmt' libraries.txt | grep -v site-packages/steppe/; then
    echo "The package needs these libraries from the system." >&2
    return 1
  fi
}

check_wheel() {
  new_environment builder pip
  builder/bin/python -m pip wheel -q --no-deps --wheel-dir . "$source"
  new_environment env ./steppe-*.whl
  run_first_example
}

check_sdist() {
  new_environment builder build
  builder/bin/python -m build --sdist --outdir . "$source" >/dev/null
  new_environment env ./steppe-*.tar.gz
  run_first_example
}

check_git() {
  new_environment env "git+file://$source"
  run_first_example
}

check_cmake() {
  for mpi in OFF ON; do
    cmake -S "$source" -B build --log-level=WARNING -DSTEPPE_MPI=$mpi
    cmake --build build
    cmake --install build --prefix "prefix-$mpi" >/dev/null
    cmake -S "$source/tests/package" -B "consumer-$mpi" --log-level=WARNING \
      -DCMAKE_PREFIX_PATH="$PWD/prefix-$mpi" -DWITH_MPI=$mpi
    cmake --build "consumer-$mpi"
    ctest --test-dir "consumer-$mpi" --output-on-failure --no-tests=error
  done
}

check_debian() {
  "$install_packages" debootstrap
  debootstrap --variant=minbase --include=make bookworm root >debootstrap.log
  cp -r "$source" root/steppe
  # The root reaches the same mirrors as this machine, by the same means.
  for file in /etc/{hosts,resolv.conf,pip.conf} /etc/apt/apt.conf.d/*proxy* \
    /usr/local/share/ca-certificates; do
    [ ! -e "$file" ] || cp -rL --parents "$file" root
  done
  # The mounts end with their namespace, so that removing the folder cannot reach through them.
  unshare --mount sh -ec 'mount --rbind /proc root/proc; mount --rbind /dev root/dev
    HOME=/root PATH=/usr/sbin:/usr/bin chroot root make -C /steppe demo test'
}

test_kernels() {
  cmake -S "$source" -B build --log-level=WARNING -DSTEPPE_KERNELS_ONLY=ON -DSTEPPE_TESTS=ON "$@"
  cmake --build build
  ctest --test-dir build --output-on-failure --no-tests=error
}

check_highway() {
  micromamba create -y -q -p "$PWD/conda" -c conda-forge libhwy
  basename conda/conda-meta/libhwy-*.json .json
  test_kernels -Dhwy_DIR="$PWD/conda/lib/cmake/hwy"
}

check_clang() {
  [ -n "${CLANG:-}" ] || "$install_packages" clang-16
  test_kernels -DCMAKE_CXX_COMPILER="${CLANG:-clang++-16}"
}

check_aarch64() {
  "$install_packages" g++-aarch64-linux-gnu qemu-user
  # Unpacked here, since installing them would add an architecture to the system.
  mkdir -p lists/partial
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::Lists="$PWD/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD")
  "${apt[@]}" update
  "${apt[@]}" download libhwy1 libhwy-dev libfmt9 libfmt-dev libgtest-dev libgmock-dev \
    nlohmann-json3-dev libxxhash-dev
  for package in ./*.deb; do dpkg-deb --extract "$package" root; done
  # qemu 7.2 itself aborts when the child of a fork starts a thread.
  GTEST_FILTER='-Fork.*' test_kernels -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_PREFIX_PATH="$PWD/root/usr" \
    -DCMAKE_CROSSCOMPILING_EMULATOR='qemu-aarch64;-L;/usr/aarch64-linux-gnu'
}

[ $# -gt 0 ] || set -- "${all_steps[@]}"
for step in "$@"; do
  if ! declare -F "check_$step" >/dev/null; then
    echo "No step is called '$step'. They are: ${all_steps[*]}." >&2
    exit 2
  fi
done

work=$(realpath -m "${WORK:-$(mktemp -d)}")
[ -n "${WORK:-}" ] || trap 'rm -rf --one-file-system "$work"' EXIT
source=$work/source
[ -d "$source" ] || git init -q "$source"
git -C "$source" fetch -q "$repository" HEAD
git -C "$source" checkout -q -B checked FETCH_HEAD

for step in "$@"; do
  echo "=== $step (at $SECONDS s)"
  rm -rf --one-file-system "${work:?}/$step"
  mkdir "$work/$step"
  cd "$work/$step"
  "check_$step"
done
echo "=== passed in $SECONDS s: $*"
