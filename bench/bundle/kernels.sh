# shellcheck shell=bash
# Our kernels' speed, and then each peer's on the same cases.
# shellcheck source=bench/bundle/ladder.sh
source "$(dirname "$0")/ladder.sh"

# Every mask at 32K, and plain causal attention at three more lengths and at the other head size.
plain='(/batch:[0-9]+)?(/no_atomics)?/manual'
at_32k="seq:32768/heads:16/kv_heads:16/head_dim:128$plain"
attention="seq:32768/heads:16/|seq:32768/heads:32/kv_heads:32/head_dim:64$plain"
attention+="|seq:(1024|8192|131072)/heads:16/kv_heads:16/head_dim:128$plain"

# The simulator has no times. It counts the kernels' work, and the CPU stands in beside the peers.
timed=$device
if [[ $device != cuda ]]; then
  timed=cpu attention="seq:1024/heads:2/kv_heads:2/head_dim:128$plain"
  [[ $device == cpu ]] || rung "Counts on the simulator" "" 90 "$here/bin/autosp-bench" --device cuda-sim --arch sm_90
fi

# ours TITLE NAME FILTER ARGUMENT...
ours() {
  rung "$1" "" 70 "$here/bin/autosp-bench" sweep --device "$timed" "--benchmark_filter=$3" --benchmark_min_time=0.1 \
    "--benchmark_out=$scratch/$2.json" "${@:4}"
}

# peer TITLE NAME PACKAGES OUR_TITLE OUR_NAME
peer() { rung "$1" "$4" 70 with_peers "$3" time_kernels.py "$scratch/$5.json" --peer "$2" --device "$timed"; }

ours "Our attention" attention "$attention"
ours "Our matmuls" matmul matmul
peer "Attention beside cuDNN" cudnn torch "Our attention" attention
peer "Attention beside SDPA" flash torch "Our attention" attention
peer "Matmuls beside cuBLAS" blas torch "Our matmuls" matmul
ours "Our memory-bound kernels" memory rows:
peer "Attention beside Triton" triton "torch triton" "Our attention" attention
peer "Matmuls beside Triton" triton "torch triton" "Our matmuls" matmul
if [[ $device == cuda ]]; then
  ours "Our attention without atomics" no_atomics "$at_32k" --no-attention-atomics
  ours "Our kernels without clusters" no_clusters "$at_32k|matmul_nt" --no-clusters
  ours "Our sm_80 code" sm_80 "$at_32k|matmul_nt" --arch sm_80
fi
finish
