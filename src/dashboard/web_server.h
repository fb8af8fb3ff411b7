#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "gpupart/base/status.h"

namespace httplib {
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace gpupart::dashboard {

// Where the JSON comes from. These are called from many threads.
struct DataSource {
  // `since` is the `now` of an earlier answer, or 0.
  std::function<std::string(uint64_t since)> fleet;
  // Empty if there is no such host.
  std::function<std::string(uint64_t index)> host;
};

// Serves the page and its data until it is destroyed, to GET requests only.
class WebServer {
 public:
  explicit WebServer(DataSource source);
  ~WebServer();

  // `listen` is HOST:PORT.
  absl::Status Start(const std::string& listen);

  const std::string& url() const { return url_; }
  bool on_loopback() const { return on_loopback_; }

 private:
  void Answer(const httplib::Request& request, httplib::Response& response) const;

  const DataSource source_;
  const std::unique_ptr<httplib::Server> server_;
  std::string host_;
  std::string url_;
  bool on_loopback_ = false;
  std::jthread thread_;
};

}  // namespace gpupart::dashboard
