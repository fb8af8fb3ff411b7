#include <gmock/gmock.h>

#include "lab/guest_only.h"

int main(int argc, char** argv) {
  gpupart::lab::RequireGuest();
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
