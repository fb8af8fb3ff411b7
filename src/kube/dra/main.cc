#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <string>

#include "gpupart/base/commit.h"
#include "gpupart/base/text.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/kube/driver.h"

namespace {

// Where Kubernetes tells a pod that the API server is; empty outside one.
std::string ServerOfPod() {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr || *host == '\0') return "";
  const bool is_ipv6 = std::string(host).find(':') != std::string::npos;
  return absl::StrCat("https://", is_ipv6 ? "[" : "", host, is_ipv6 ? "]:" : ":", port);
}

// CLI11's own range lets NaN through.
std::string CheckInterval(const std::string& text) {
  double seconds = 0;
  const bool valid = absl::SimpleAtod(text, &seconds) && seconds >= 0.01 && seconds <= 3600;
  return valid ? "" : "give a number of seconds from 0.01 to 3600";
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kFailure = 1;
  constexpr int kUsage = 2;

  const std::string account = "/var/run/secrets/kubernetes.io/serviceaccount";
  gpupart::kube::DriverOptions options{.address = gpupart::kDefaultAddress,
                                       .api = {.server = ServerOfPod(),
                                               .ca_file = account + "/ca.crt",
                                               .token_file = account + "/token"},
                                       .kubelet_dir = "/var/lib/kubelet",
                                       .cdi_dir = "/var/run/cdi"};
  double interval_seconds = 2;

  CLI::App app("Offers gpupartd's GPUs to Kubernetes, as a DRA driver.", "gpupart-dra");
  app.set_version_flag("--version", "gpupart-dra " + gpupart::VersionAndCommit());
  app.option_defaults()->always_capture_default();
  const CLI::Validator not_empty(
      [](const std::string& value) { return value.empty() ? "the value is empty" : ""; }, "");
  const auto add = [&](const char* flag, const char* type, std::string& value, const char* help) {
    return app.add_option(flag, value, help)->type_name(type)->check(not_empty);
  };
  add("--node", "NAME", options.node, "This host's name in the cluster")
      ->envname("NODE_NAME")
      ->required();
  add("--address", "unix:PATH", options.address, "Where gpupartd listens")
      ->envname(gpupart::kAddressVariable);
  add("--api-server", "URL", options.api.server, "The API server; in a pod, its own cluster's")
      ->required(options.api.server.empty());
  add("--ca-file", "FILE", options.api.ca_file, "The authority that signs its certificate");
  add("--token-file", "FILE", options.api.token_file, "The bearer token; read for each call");
  add("--kubelet-dir", "DIR", options.kubelet_dir,
      "The kubelet's root, at the same path as it has");
  add("--gpupartctl", "PATH", options.client_program,
      "Where the host has gpupartctl, if not beside the daemon");
  add("--cdi-dir", "DIR", options.cdi_dir, "Where the container runtime reads CDI specs");
  app.add_option("--interval", interval_seconds, "How often to look at the daemon's devices")
      ->type_name("SECONDS")
      ->check(CLI::Validator(CheckInterval, ""));
  app.add_option("--most-slices", options.most_slices,
                 "Offer the slices of which a GPU takes at most this many; 0 for none")
      ->type_name("N")
      ->check(CLI::Range(0, 24).description(""));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }
  options.interval = absl::Seconds(interval_seconds);

  const absl::Status status = gpupart::kube::RunDriver(options);
  if (status.ok()) return 0;
  std::cerr << "gpupart-dra: " << gpupart::Printable(status.message()) << "\n";
  return kFailure;
}
