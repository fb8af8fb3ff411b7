# Packs the tree that ./assemble has staged.

%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.zstdio
%global __requires_exclude ^lib(absl_|civetweb|prometheus-cpp)

Name: gpupart
Version: %{gpupart_version}
Release: %{gpupart_release}
Summary: Host daemon that partitions a GPU server among tenants
# rpm demands this field. It is SPDX's word for making no statement.
License: NOASSERTION
# The private libraries must satisfy no other package. Two of them have the names of NVIDIA's.
AutoProv: no
# libcurl is loaded at run time, and hwdata has pci.ids.
Requires: libcurl.so.4()(64bit)
Requires: hwdata

%description
gpupartd picks NVLink-connected GPUs for a tenant, isolates them with VFIO and
NVIDIA Fabric Manager, and takes them back, over a gRPC API. This package also
has the operator's client, gpupartctl, and a simulator of GPU hosts.

%install
cp -a %{staged}/. %{buildroot}

# Tenants keep their GPUs through all of these. A daemon that cannot start fails none of them.
%post
if [ "$1" = 1 ] && command -v systemctl >/dev/null; then
  systemctl --quiet enable gpupartd.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  if [ "$1" = 1 ]; then
    systemctl start gpupartd.service || true
  else
    systemctl try-restart gpupartd.service gpupart-opensm.service || true
  fi
  # libvirt looks for new hooks only when it starts or reloads. Neither disturbs a VM.
  for unit in libvirtd.service virtqemud.service; do
    if systemctl --quiet is-active "$unit"; then systemctl reload "$unit" || true; fi
  done
fi

%preun
if [ "$1" = 0 ] && command -v systemctl >/dev/null; then
  systemctl --quiet disable gpupartd.service gpupart-opensm.service || true
  if [ -d /run/systemd/system ]; then
    systemctl stop gpupartd.service gpupart-opensm.service || true
  fi
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi

%files
%defattr(-,root,root)
%dir /etc/gpupart
%config(noreplace) /etc/gpupart/config.json
%config(noreplace) /etc/libvirt/hooks/qemu.d/gpupart
/usr/bin/*
/usr/lib/gpupart
/usr/lib/systemd/system/*
/usr/share/gpupart
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/man/man*/*
%dir /usr/share/doc/gpupart
%doc /usr/share/doc/gpupart/examples
%doc /usr/share/doc/gpupart/manual
%license /usr/share/doc/gpupart/third-party-*.txt
