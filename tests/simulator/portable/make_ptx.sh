#!/usr/bin/env bash
# Compiles mixture.cu to the PTX files beside it. Needs nvcc and clang 22, and no GPU.
set -euo pipefail
cd "$(dirname "$0")"

clang=(clang++-22 -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx80 -nocudainc -nocudalib
  -ffp-contract=off -Wno-unknown-cuda-version -S mixture.cu)
"${clang[@]}" -O3 -o clang.ptx
"${clang[@]}" -O3 -fcuda-short-ptr -gline-tables-only -fdebug-compilation-dir=. -o clang_short_pointers.ptx
"${clang[@]}" -O0 -o clang_unoptimized.ptx
nvcc -ptx -arch=sm_80 -fmad=false mixture.cu -o nvcc.ptx
