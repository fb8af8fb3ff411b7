# Guests that boot Linux on the daemon's output. See docs/guests.md.
gpupart_test(boot LABEL vm
  SOURCES boot_test.cc tenant_guest.cc
  LIBRARIES gpupart_test_libvirtd)
