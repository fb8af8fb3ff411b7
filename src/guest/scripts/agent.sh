#!/bin/sh
# Tells the host how this guest's GPUs are. It only writes, to its standard output, which systemd
# connects to the host. Each report is complete in itself, so the host may miss any of them.
# Usage: gpupart-agent [ROOT], where ROOT prefixes /dev, /etc, /run and /sys.
#
#   gpupart-report 1
#   gpu GUEST-ADDRESS HOST-ADDRESS         which GPU is which
#   ecc ADDRESS, UNCORRECTED, CORRECTED    from nvidia-smi
#   rows ADDRESS, PENDING, FAILED          its row remapping, from nvidia-smi
#   log COUNT LINE                         the latest line of each kind of error since the boot
#   check LINE                             a failure of the self-check, or "done" after them all
#   end
set -u

root=${1:-}
state=$root/run/gpupart-agent
mkdir -p "$state/log"

# Takes one record of the kernel's log, such as: 4,1032,58110921,-;NVRM: Xid (PCI:0000:fe:00): 48, ...
note() {
  line=${1#*;}
  case $line in
    'NVRM: Xid ('*) kind=${line%%,*} ;;
    'NVRM: GPU '*'fallen off the bus'*) kind=$line ;;
    *) return ;;
  esac
  # After a restart of the agent, the log is read from its start again.
  number=${1#*,} && number=${number%%,*} last=-1 count=0
  [ ! -e "$state/last" ] || read -r last <"$state/last"
  [ "$number" -gt "$last" ] || return
  echo "$number" >"$state/last"

  # Some codes stand for both harmless and fatal errors, and one must not hide the other.
  case $line in *Nonfatal*) kind=$kind-nonfatal ;; esac
  file=$state/log/$(printf '%.80s' "$kind" | tr -c '0-9A-Za-z' _)
  [ ! -e "$file" ] || read -r _ count _ <"$file"
  printf 'log %s %.400s\n' "$((count + 1))" "$line" >"$state/line"
  mv "$state/line" "$file"
  : >"$state/news"
}

# cat ends when the kernel has overwritten records that it had not read.
follow_log() {
  while :; do
    # shellcheck disable=SC2002 # The shell reads a byte at a time, which the log refuses.
    cat "$root/dev/kmsg" | while read -r record; do note "$record"; done
    sleep 1
  done
}

ask() { nvidia-smi "$2" --format=csv,noheader 2>/dev/null | sed "s/^/$1 /"; }

# nvidia-smi can hang on a broken GPU, and the reports must go on.
follow_driver() {
  pause=5
  while :; do
    {
      if [ -e "$root/sys/module/nvidia" ]; then
        ask ecc --query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total,ecc.errors.corrected.volatile.total
        ask rows --query-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure
      fi
      "${0%/*}/gpupart-selfcheck" "$root" | sed -n 's/^FAIL */check /p'
      echo check 'done'
    } >"$state/answers.new"
    mv "$state/answers.new" "$state/answers"
    : >"$state/news"
    # The driver may still be loading when the guest has just started.
    sleep "$pause"
    pause=$((pause < 30 ? pause * 2 : 60))
  done
}

report() {
  echo gpupart-report 1
  grep '^gpu ' "$root/etc/gpupart/expected"
  find "$state" -type f \( -path '*/log/*' -o -name answers -mmin -5 \) -exec cat {} +
  echo end
}

follow_log >/dev/null &
follow_driver >/dev/null &
while report; do
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    sleep 1
    if [ -e "$state/news" ]; then break; fi
  done
  rm -f "$state/news"
done
