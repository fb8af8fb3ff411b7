#!/bin/sh
# Installs packages under a pin. apt heeds a pinning package only in a later run than its own.
# Usage: gpupart-install-pinned PINNING-PACKAGE [PACKAGE...]
set -eu
export DEBIAN_FRONTEND=noninteractive

apt-get install --yes "$1"
shift
apt-get install --yes "$@"
