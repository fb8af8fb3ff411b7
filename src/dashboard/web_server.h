#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"

struct mg_connection;
struct mg_context;

namespace gpupart::dashboard {

// Where the JSON comes from. These are called from many threads.
struct DataSource {
  // `since` is the `now` of an earlier answer, or 0.
  std::function<std::string(uint64_t since)> fleet;
  // Empty if there is no such host.
  std::function<std::string(uint64_t index)> host;
  std::function<std::string(uint64_t index, const PciAddress& address)> part;
};

// Serves the page and its data until it is destroyed, to GET requests only.
class WebServer {
 public:
  explicit WebServer(DataSource source);

  // `listen` is HOST:PORT.
  absl::Status Start(const std::string& listen);

  const std::string& url() const { return url_; }
  bool on_loopback() const { return on_loopback_; }

 private:
  // Returns the HTTP status that it sent.
  int Answer(mg_connection* connection) const;

  const DataSource source_;

  std::string host_;
  std::string url_;
  bool on_loopback_ = false;
  std::unique_ptr<mg_context, void (*)(mg_context*)> server_;
};

}  // namespace gpupart::dashboard
