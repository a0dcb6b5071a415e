#!/usr/bin/env bash
# Builds the fuzzer, writes its seeds, and runs each target in turn: tests/fuzz/run.sh [SECONDS [TARGET...]]
# RECORDED names a folder with more .pt2 files, each of whose ops becomes a seed. PYTHON is as for tests/run.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(pt2 pte cpu vulkan kernels npy sizes)
work=build/fuzz

.ci/install doctest-dev clang-19 libclang-rt-19-dev llvm-19 libvulkan1 mesa-vulkan-drivers
cmake -S . -B $work -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DSHEAVE_SANITIZE=fuzzer --log-level=WARNING
cmake --build $work --parallel "$(nproc)" --target sheave_cli sheave_fuzz
[[ -d $work/corpus ]] || "${PYTHON:-.venv/bin/python}" tests/fuzz/seeds.py $work/bin/sheave $work/corpus ${RECORDED:+"$RECORDED"}

mkdir -p $work/findings
export LP_NUM_THREADS=0 UBSAN_OPTIONS=print_stacktrace=1
for target in "${targets[@]}"; do
  case $target in
    kernels | npy | sizes) longest=1024 ;;
    cpu) longest=131072 ;;
    *) longest=32768 ;;
  esac
  $work/bin/sheave_fuzz "--$target" -max_total_time="$seconds" -max_len=$longest -timeout=10 -rss_limit_mb=4096 \
    -print_final_stats=1 -artifact_prefix="$work/findings/$target-" "$work/corpus/$target"
done
