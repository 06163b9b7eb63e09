# shellcheck shell=bash
# What the bundle's three commands share. Each is a ladder of rungs. A rung has its own process and time limit, and is
# skipped only if one that it stands on has not passed. `report` sets the four variables below.
set -uo pipefail
: "${here:?}" "${device:?}" "${out:?}" "${patience:?}"

report=$out/$(basename "$0" .sh).md
scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/outcomes"
deadline=$((SECONDS + 510 * patience))
# How many rungs run at once. Those that measure must be alone.
at_once=1
rungs=()
# The exit status by which a rung says that a peer is not installed, which is no failure.
missing=3

python=${AUTOSP_PEER_PYTHON:-python3}
# A cache of its own, so that every kernel is compiled and vetted here.
export scratch missing python AUTOSP_CACHE=$scratch/test-cache AUTOSP_BINARY_DIR=$scratch AUTOSP_SOURCE_DIR=$here LC_ALL=C

# Prints the folder of a Python package, without importing it.
folder_of() {
  "$python" -c 'import importlib.util as u, sys; print(*u.find_spec(sys.argv[1]).submodule_search_locations)' "$1" 2>/dev/null
}

# PyTorch's NCCL and cuBLAS will do where the system has none.
for package in nvidia.nccl nvidia.cublas nvidia.cu13; do
  if folder=$(folder_of "$package"); then export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder/lib; fi
done

# with_peers "PACKAGE..." SCRIPT ARGUMENT...: runs one of bench/peers.
with_peers() {
  local package
  for package in $1; do
    folder_of "$package" >/dev/null || { echo "$python has no $package" && return "$missing"; }
  done
  "$python" -B "$here/bench/peers/$2" "${@:3}"
}

# Prints these properties of each GPU that a run would see.
ask_gpus() {
  timeout 20 nvidia-smi "--query-gpu=$1" --format=csv,noheader,nounits ${CUDA_VISIBLE_DEVICES:+-i "$CUDA_VISIBLE_DEVICES"}
}
export -f folder_of with_peers ask_gpus

{
  echo "# AutoSP $(<"$here/VERSION") on $device: $(basename "$0" .sh)"
  [[ $device == cuda ]] || printf '\nThis is a rehearsal. Nothing in it was run on a GPU.\n'
  printf '\n~~~text\n%s; %s cores of%s\n' "$(date -u)" "$(nproc)" "$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)"
  [[ $device != cuda ]] || ask_gpus name,driver_version,memory.total,power.limit,compute_mode 2>&1
  echo '~~~'
} >"$report"

# record TITLE OUTCOME [LOG]
record() {
  {
    printf '\n## %s: %s\n' "$1" "$2"
    [[ ! -s ${3:-} ]] || printf '\n~~~text\n%s\n~~~\n' "$(head -c 30000 "$3")"
  } >"$scratch/$1.section"
  cat "$scratch/$1.section" >>"$report"
  echo "$1: $2"
  echo "$2" >"$scratch/$1.outcome" && mv "$scratch/$1.outcome" "$scratch/outcomes/$1"
}

attempt() {
  local title=$1 limit=$2 log=$scratch/$1.log start=$SECONDS code outcome
  # `timeout` kills the command's whole process group, so the worker and the peers go too.
  { timeout --signal=KILL "$limit" bash -c '"$@"' rung "${@:3}" >"$log" 2>&1 </dev/null; } 2>/dev/null
  code=$?
  if ((code == 0)); then
    outcome=passed
    ! grep -q 'runs in a plainer form' "$log" || outcome="passed, WITH PLAINER KERNELS"
  elif ((code == missing)) && grep -q 'has no' "$log"; then
    outcome="MISSING ($(tail -1 "$log"))"
  elif ((SECONDS >= deadline)); then
    outcome="SKIPPED midway, since the command's time is up"
  elif ((SECONDS - start >= limit)); then
    outcome="HUNG, or is too slow"
  else
    outcome="FAILED with status $code"
  fi
  record "$title" "$outcome, $((SECONDS - start)) s" "$log"
}

passed() {
  until [[ -e $scratch/outcomes/$1 ]]; do sleep 0.2; done
  grep -q '^passed' "$scratch/outcomes/$1"
}

# rung TITLE "TITLE;..." SECONDS COMMAND...: the command may be an exported function. The titles are those it stands on.
rung() {
  local title=$1 limit=$(($3 * patience)) needs need
  rungs+=("$title")
  IFS=';' read -ra needs <<<"$2"
  for need in "${needs[@]}"; do
    passed "$need" || { record "$title" "SKIPPED, since it needs \"$need\"" && return; }
  done
  while (($(jobs -rp | wc -l) >= at_once)); do sleep 0.2; done
  if ((deadline - SECONDS < 10)); then
    record "$title" "SKIPPED, since the command's time is up"
  else
    attempt "$title" $((limit < deadline - SECONDS ? limit : deadline - SECONDS)) "${@:4}" &
  fi
}

# Ends the report with a summary, and the command with its status.
finish() {
  wait
  local title
  printf '\n## Summary\n\n| Rung | Outcome |\n|---|---|\n' >>"$report"
  for title in "${rungs[@]}"; do echo "| $title | $(<"$scratch/outcomes/$title") |" >>"$report"; done
  echo "wrote $report"
  ! grep -qE '^(FAILED|HUNG|SKIPPED)|PLAINER' "$scratch"/outcomes/*
}
