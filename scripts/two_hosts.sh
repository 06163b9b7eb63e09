# shellcheck shell=bash
# Makes two hosts on this machine, node1 and node2: network namespaces with names of their own, joined by a veth pair and
# to nothing else. They, their processes and $folder go when the script that sources this ends. It needs root.
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
if ((EUID != 0)); then
  say "only root can make network namespaces; run this with sudo"
  exit 2
fi
install_packages iproute2 procps

folder=$(mktemp -d)
prefix=autosp-$$
clean_up() {
  local host
  for host in 1 2; do
    ip netns pids "$prefix-$host" 2>/dev/null | xargs --no-run-if-empty kill -KILL || true
    ip netns delete "$prefix-$host" 2>/dev/null || true
  done
  rm -rf "$folder"
}
trap clean_up EXIT

ip netns add "$prefix-1"
ip netns add "$prefix-2"
ip link add wire netns "$prefix-1" type veth peer name wire netns "$prefix-2"
for host in 1 2; do
  ip -n "$prefix-$host" address add "192.0.2.$host/24" dev wire
  ip -n "$prefix-$host" link set wire up
  ip -n "$prefix-$host" link set lo up
done
printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 node1' '192.0.2.2 node2' >"$folder/names"

# `on HOST COMMAND...` stands in for ssh. HOST is a number or an address. Its mount is private to the command.
cat >"$folder/on" <<END
#!/bin/sh
host=\${1##*.}
shift
exec ip netns exec "$prefix-\$host" unshare --uts --mount sh -c "hostname node\$host; mount --bind $folder/names /etc/hosts; \$*"
END
chmod +x "$folder/on"

# The ids of autosp-run's processes on the given hosts.
runs_on() {
  local host
  for host; do ip netns pids "$prefix-$host"; done | grep -Fxf <(pgrep -x autosp-run) || true
}

# within SECONDS WHAT COMMAND...: waits until the command succeeds.
within() {
  local end=$((SECONDS + $1))
  until "${@:3}"; do
    if ((SECONDS > end)); then
      say "waited $1 s in vain for $2"
      return 1
    fi
    sleep 0.2
  done
}
