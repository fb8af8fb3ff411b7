#pragma once

#include <map>
#include <string>
#include <vector>

#include "lab/operator.h"

namespace gpupart::lab {

inline constexpr char kConfig[] = "/etc/gpupart/config.json";

// The output of a shell command. Adds a test failure if it fails.
std::string Shell(const std::string& command);

void Dpkg(const std::string& arguments);
void InstallPackage();

// The second gives a line for each reset and unbind that the kernel has made since the first.
void TraceResetsAndUnbinds();
std::string TracedCalls();

// A property of gpupartd.service.
std::string Unit(const std::string& property);

// Installs the Debian package under systemd, with the stand-in NVIDIA libraries. A test must leave
// the host as it found it.
class ServiceFixture : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { PrepareGuest(); }
  static void PrepareGuest(const std::string& earlier_package = "");
  void SetUp() override;
  void TearDown() override;

  static std::vector<uint32_t> ActivePartitions();

 private:
  std::map<std::string, std::string> settings_;
};

}  // namespace gpupart::lab
