#!/bin/sh
# Enables and starts the systemd services that installed packages ship, whatever they are called.
# Usage: gpupart-enable-services PACKAGE[=VERSION]...
set -u

status=0
for package in "$@"; do
  name=${package%%=*}
  units=$({ dpkg-query -L "$name" || rpm -ql "$name"; } 2>/dev/null |
    sed -n 's|^.*/systemd/system/\([^/@]*\.service\)$|\1|p')
  if [ -z "$units" ]; then
    echo "$name is not installed or has no service; check the guest's package sources" >&2
    status=1
  fi
  for unit in $units; do
    systemctl enable --now --no-block "$unit" || status=1
  done
done
exit "$status"
