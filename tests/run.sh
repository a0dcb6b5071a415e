#!/usr/bin/env bash
# Installs what the tests need, builds everything, and runs them. Arguments go to CMake.
# PYTHON names an interpreter that has tests/requirements.txt already; without it they are installed into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

# Ubuntu has Chromium only as a snap. Without a browser, the tests of the report are skipped.
browser=()
grep -qsx ID=debian /etc/os-release && browser=(chromium fonts-dejavu-core)
.ci/install doctest-dev python3 python3-venv git file dpkg-dev clang-19 \
  glslc spirv-tools libvulkan1 mesa-vulkan-drivers vulkan-validationlayers \
  gcc-arm-none-eabi libstdc++-arm-none-eabi-newlib libnewlib-arm-none-eabi qemu-system-arm \
  g++-aarch64-linux-gnu qemu-user zip "${browser[@]}"

cmake -S . -B build -G Ninja -DBUILD_TESTING=ON --log-level=WARNING "$@"
cmake --build build --parallel "$(nproc)" &
building=$!

if [[ -z ${PYTHON:-} ]]; then
  PYTHON=$PWD/.venv/bin/python
  echo "Installing into .venv, unless they are there: $(xargs <tests/requirements.txt)"
  [[ -x $PYTHON ]] || python3 -m venv .venv
  "$PYTHON" -m pip install --quiet --no-compile -r tests/requirements.txt
fi
wait $building

ctest --test-dir build --parallel "$(nproc)" --output-on-failure
# Exporting takes the time, and it runs on one thread, so test files run side by side instead.
OMP_NUM_THREADS=1 LP_NUM_THREADS=1 "$PYTHON" -m pytest tests -q -n "$(nproc)" --dist loadfile --durations 10
