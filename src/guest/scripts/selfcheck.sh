#!/bin/sh
# Checks that this guest got what its host gave it. Exits with 1 if anything is wrong.
# Usage: gpupart-selfcheck [ROOT], where ROOT prefixes /sys and /etc.
#
# Each line of /etc/gpupart/expected and expected-driver is one check:
#   device ADDRESS VENDOR:DEVICE    the function is there
#   pair GPU NIC switch|node|host   the nearest thing that the two share
#   rdma ADDRESS                    the NIC's ports are active
#   fabric ADDRESS                  the GPU has joined the NVLink fabric
#   driver VERSION exact|any        the host's NVIDIA driver, and whether the guest's must match
#   gpu ADDRESS HOST-ADDRESS        only for the agent
set -u

root=${1:-}
devices=$root/sys/bus/pci/devices
expected=$root/etc/gpupart/expected
status=0

pass() { echo "ok    $*"; }
fail() {
  echo "FAIL  $*"
  status=1
}
value() { cat "$1" 2>/dev/null; }

check_device() {
  ids=$(echo "$(value "$devices/$1/vendor"):$(value "$devices/$1/device")" | sed 's/0x//g')
  if [ "$ids" = "$2" ]; then
    pass "$1 is $2"
  else
    fail "$1 is not $2; render the domain and this data for the same allocation and domain XML"
  fi
}

root_port() { readlink -f "$devices/$1" | sed -n 's|^.*/\(pci[0-9a-f:]*/[^/]*\)/.*$|\1|p'; }

check_pair() {
  if [ ! -e "$devices/$1" ] || [ ! -e "$devices/$2" ]; then
    fail "GPU $1 or its NIC $2 is missing"
    return
  fi
  port=$(root_port "$1")
  if [ -n "$port" ] && [ "$port" = "$(root_port "$2")" ]; then
    shared=switch
  elif [ "$(value "$devices/$1/numa_node")" = "$(value "$devices/$2/numa_node")" ]; then
    shared=node
  else
    shared=host
  fi
  if [ "$shared" = "$3" ]; then
    pass "GPU $1 and NIC $2 share a $shared"
  else
    fail "GPU $1 and NIC $2 share a $shared, not a $3; the VM's PCIe tree was changed"
  fi
}

check_rdma() {
  for port in "$devices/$1"/infiniband/*/ports/*; do
    state=$(value "$port/state")
    case $state in
      '') fail "NIC $1 has no RDMA port; load its RDMA driver" ;;
      *': ACTIVE') pass "NIC $1 port ${port##*/} is active" ;;
      *) fail "NIC $1 port ${port##*/} is ${state#*: }; check the link and the subnet manager" ;;
    esac
  done
}

check_fabric() {
  state=$(nvidia-smi -i "$1" --query-gpu=fabric.state,fabric.status --format=csv,noheader \
    2>/dev/null </dev/null)
  if [ "$state" = "Completed, Success" ]; then
    pass "GPU $1 has joined the fabric"
  else
    fail "GPU $1 has fabric state ${state:-unknown}; check the driver and Fabric Manager"
  fi
}

check_driver() {
  version=$(value "$root/sys/module/nvidia/version")
  if [ -z "$version" ]; then
    fail "the NVIDIA driver is not loaded; install version $1"
  elif [ "$version" = "$1" ] || [ "$2" = any ]; then
    pass "the NVIDIA driver is $version, and the host's is $1"
  else
    fail "the NVIDIA driver is $version; install $1 to match the host's Fabric Manager"
  fi
}

if [ ! -r "$expected" ]; then
  fail "cannot read $expected; boot with the cloud-init data of the allocation"
  exit 1
fi
while read -r check first second third; do
  case $check in
    device) check_device "$first" "$second" ;;
    pair) check_pair "$first" "$second" "$third" ;;
    rdma) check_rdma "$first" ;;
    fabric) check_fabric "$first" ;;
    driver) check_driver "$first" "$second" ;;
  esac
done <<END
$(cat "$expected" && value "$expected-driver")
END
exit "$status"
