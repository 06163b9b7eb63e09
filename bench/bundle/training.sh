# shellcheck shell=bash
# Training steps beside PyTorch's: tokens a second, the share of the GPU's peak, and planned against real memory.
# shellcheck source=bench/bundle/ladder.sh
source "$(dirname "$0")/ladder.sh"

run=$here/bench/workloads/bench-medium/model.toml length=16384
settings=("--hardware.device=$device" --output.checkpoint_minutes=false)
peak=0 gpus=1
case $device in
  cuda)
    peak=$(timeout 20 "$here/bin/autosp-bench" peak)
    gpus=$(ask_gpus name | wc -l)
    ;;
  cpu) run=$here/bench/workloads/bench-small/model.toml length=1024 ;;
  cuda-sim)
    run=$here/bench/workloads/bench-small/model.toml length=64
    settings+=(--hardware.arch=sm_90 --model.num_hidden_layers=1 --training.steps=2)
    ;;
esac
export run length peak

# Prints the MiB that the fullest GPU holds, or else the most that process $1 has held.
memory_in_use() {
  if [[ $device == cuda ]]; then
    ask_gpus memory.used | sort -n | tail -1
  else
    cat /proc/"$1"/status /proc/"$(pgrep -P "$1" | head -1)"/status 2>/dev/null |
      awk '/^VmHWM/ && $2 > most { most = $2 } END { print int(most / 1024) }'
  fi
}

# Prints the values of a key in JSON lines.
values_of() { sed -nE "s/.*\"$1\": ?([0-9.e+-]+).*/\1/p"; }

# measure NAME GPUS PLANNED_BYTES COMMAND...: the command leaves its metrics in $scratch/NAME.
measure() {
  local metrics=$scratch/$1/metrics.jsonl before=0 most=0 now flops seconds
  mkdir -p "$scratch/$1"
  [[ $device != cuda ]] || before=$(memory_in_use)
  "${@:4}" &
  local id=$!
  while kill -0 $id 2>/dev/null; do
    now=$(memory_in_use $id)
    most=$((now > most ? now : most))
    sleep 0.2
  done
  wait $id || return
  cat "$metrics"
  # The model's useful arithmetic, which is the same whoever does it.
  flops=$("$here/bin/autosp-run" plan "$run" --json "--training.seq_len=$length" --hardware.device=cuda-sim \
    --hardware.ranks=1 | values_of useful_flops)
  seconds=$(tail -n +2 "$metrics" | values_of step_s | sort -g | head -1)
  awk -v s="$seconds" -v tokens="$length" -v flops="$flops" -v peak="$peak" -v gpus="$2" -v planned="$3" \
    -v real=$((most - before)) 'BEGIN {
      printf "The fastest step after the first: %.3f s, %.0f tokens/s", s, tokens / s
      if (peak > 0) printf ", %.1f%% of the peak", flops / s / gpus / peak / 1e10
      printf "\nMemory: %d MiB real", real
      if (planned > 0) printf ", %d MiB planned", planned / 1048576
      print ""
    }'
}

# ours NAME RANKS RANKS_PER_GPU SETTING...
ours() {
  local arguments=("$run" "--training.seq_len=$length" "--output.dir=$scratch/$1" "--hardware.ranks=$2"
    "--hardware.ranks_per_gpu=$3" "${@:4}") bytes
  bytes=$("$here/bin/autosp-run" plan "${arguments[@]}" --json | values_of device_bytes)
  measure "$1" $(($2 / $3)) $((bytes * $3)) "$here/bin/autosp-run" "${arguments[@]}"
}

# With the least memory that has a plan, so that it offloads all that it can.
offloading() {
  local least
  least=$("$here/bin/autosp-run" plan "$run" "--training.seq_len=$length" "$@" --hardware.ranks=1 --hardware.memory=1 \
    --hardware.offload=16GiB --json 2>/dev/null | values_of device_bytes)
  ours offload 1 1 "$@" "--hardware.memory=$least" --hardware.offload=16GiB
}
export -f memory_in_use values_of measure ours offloading

rung "AutoSP" "" 120 ours one 1 1 "${settings[@]}"
rung "PyTorch" "" 120 measure peer 1 0 with_peers "torch transformers" train_llama.py "$run" "--out=$scratch/peer" \
  "--training={\"seq_len\": $length}" "--device=${device/cuda-sim/cpu}" "--threads=$(nproc)"
rung "AutoSP on four ranks of one GPU" "" 120 ours shared 4 4 "${settings[@]}"
((gpus < 2)) || rung "AutoSP on all GPUs" "" 120 ours all "$gpus" 1 "${settings[@]}"
rung "AutoSP with offload" "AutoSP" 120 offloading "${settings[@]}"
rung "AutoSP, tuned" "AutoSP" 240 ours tuned 1 1 "${settings[@]}" --hardware.tune=true
finish
