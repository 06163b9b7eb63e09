# shellcheck shell=bash
# Sourced by the commands that compare AutoSP with PyTorch and transformers.

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/setup.sh"

# Sets AUTOSP_PEER_PYTHON to an interpreter that has the peers, installing them unless it is set already.
# conda-forge's PyTorch is preferred: pip's brings gigabytes of CUDA libraries, and they count as the peer's memory.
install_peers() {
  [[ -n ${AUTOSP_PEER_PYTHON:-} ]] && return
  if command -v micromamba >/dev/null; then
    AUTOSP_PEER_PYTHON=$cache/peers-conda/bin/python
    [[ -x $AUTOSP_PEER_PYTHON ]] && return
    say "installing PyTorch and transformers with micromamba into $cache/peers-conda"
    micromamba create --yes --quiet --prefix "$cache/peers-conda" --override-channels --channel conda-forge \
      python=3.12 pytorch-cpu=2.13 transformers=5.17 >&2
  else
    python_environment peers 'torch==2.13.*' 'transformers==5.17.*'
    AUTOSP_PEER_PYTHON=$cache/peers/bin/python
  fi
}
