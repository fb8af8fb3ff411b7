#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gpupart/config/credentials.h"
#include "gpupart/topology/network.h"

namespace httplib {
class SSLServer;
}

namespace gpupart::testing {

inline constexpr char kUfmUser[] = "admin";
inline constexpr char kUfmPassword[] = "pass word:7f3a91";
inline constexpr char kUfmToken[] = "t0ken+/b81c44e0";
inline constexpr char kUfmSmKey[] = "0x5ec2e75ec2e7";

// UFM's partition calls on a loopback port, as NVIDIA's guide, clients and mocks describe them.
class UfmStandIn {
 public:
  struct Member {
    std::string membership = "full";
    bool index0 = true;
    bool operator==(const Member&) const = default;
  };
  using Partitions = std::map<Pkey, std::map<Guid, Member>>;

  struct Reply {
    int status = 200;
    std::string body = "{}";
  };
  // As a status: no answer until the stand-in ends.
  static constexpr int kHang = 0;

  struct State {
    Partitions partitions;
    // As "GET /resources/pkeys".
    std::vector<std::string> requests;

    // Where the accounts of UFM differ.
    bool absent_is_404 = false;
    bool needs_creating = false;
    bool only_old_removal = false;
    bool empty_write_replies = false;
    // Empty for a version that does not say.
    std::string default_membership = "limited";

    // Answers a request in UFM's place, if it returns something.
    std::function<std::optional<Reply>(const std::string& request)> instead;
    // The same, but UFM has acted on the request.
    std::function<std::optional<Reply>(const std::string& request)> afterwards;
  };

  explicit UfmStandIn(const PemFiles& tls, bool by_certificate = false);
  ~UfmStandIn();

  const std::string& url() const { return url_; }
  void Change(const std::function<void(State&)>& change);
  Partitions partitions();
  std::vector<std::string> TakeRequests();

 private:
  Reply Act(const std::string& request, bool with_guids, const std::string& body);

  std::mutex mutex_;
  State state_;
  bool ending_ = false;
  std::condition_variable ended_;
  std::unique_ptr<httplib::SSLServer> server_;
  std::string url_;
  std::thread thread_;
};

}  // namespace gpupart::testing
