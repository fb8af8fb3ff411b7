#include <CLI/CLI.hpp>
#include <iostream>

#include "gpupart/base/commit.h"
#include "gpupart/base/text.h"
#include "server.h"
#include "stored_file.h"

int main(int argc, char** argv) {
  constexpr int kFailure = 1;
  constexpr int kUsage = 2;
  namespace opensm = gpupart::opensm;

  std::string file = opensm::kDefaultConfigPath;
  bool check_config = false;
  CLI::App app("Keeps OpenSM's partition file for the GPU hosts of a fabric.", "gpupart-opensm");
  app.set_version_flag("--version", "gpupart-opensm " + gpupart::VersionAndCommit());
  app.add_option("--config", file, "Config file (default: " + file + ")")->type_name("FILE");
  app.add_flag("--check-config", check_config, "Check the config and the partition file, and exit");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }

  const absl::StatusOr<opensm::Config> config = opensm::LoadConfig(file);
  absl::Status status = config.status();
  if (status.ok() && check_config) {
    status = opensm::StoredFile(config->partition_file).Read().status();
    if (status.ok()) std::cout << "The configuration and the partition file are valid.\n";
  } else if (status.ok()) {
    status = opensm::Serve(*config);
  }
  if (status.ok()) return 0;
  std::cerr << "gpupart-opensm: " << gpupart::Printable(status.message()) << "\n";
  return kFailure;
}
