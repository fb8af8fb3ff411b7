#include "gpupart/daemon/config.h"

#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

absl::StatusOr<Config> Parse(const std::string& network) {
  return ParseConfig(R"({"network": {)" + network + "}}", "config.json");
}

TEST(NetworkConfig, TakesKeysAndGuidsAsPeopleWriteThem) {
  const NetworkOptions options = Parse(R"("pkeys": {"first": 256, "last": "0X01FF"},
      "vlans": {"first": "10", "last": 19}, "tenants": {"a": {"pkey": "0x101"}, "b": {"vlan": 10}},
      "port_guids": {"3B:00.0": "0002:C903:0000:0021"})")
                                     .value()
                                     .host.network;
  EXPECT_EQ(options.ranges.at(LinkLayer::kInfiniBand).first, 0x100);
  EXPECT_EQ(options.ranges.at(LinkLayer::kInfiniBand).last, 0x1ff);
  EXPECT_EQ(options.tenants.at("a").ToString(), "pkey 0x0101");
  EXPECT_EQ(options.tenants.at("b").ToString(), "VLAN 10");
  EXPECT_EQ(options.port_guids.at({0, 0x3b}), 0x0002c90300000021);
}

TEST(NetworkConfig, RefusesWhatWouldNotIsolate) {
  const std::string range = R"("pkeys": {"first": 1, "last": 9}, )";
  const std::pair<std::string, std::string> cases[] = {
      {R"("pkeys": {"first": 0, "last": 9})", "expected a pkey"},
      {R"("pkeys": {"first": 1, "last": "0x7fff"})", "expected a pkey"},
      {R"("pkeys": {"first": 1, "last": "0x8101"})", "membership bit"},
      {R"("pkeys": {"first": 1, "last": "0101"})", "expected a pkey"},
      {R"("pkeys": {"first": 1.5, "last": 9})", "expected a pkey"},
      {R"("pkeys": {"first": 9, "last": 1})", "the lower one first"},
      {R"("vlans": {"last": 9})", "give both"},
      {R"("vlans": {"first": 1, "last": 4095})", "expected a VLAN"},
      {range + R"("tenants": {"a": {"pkey": 10}})", "in no range"},
      {range + R"("tenants": {"a": {"pkey": 1, "vlan": 1}})", "either"},
      {range + R"("tenants": {"a": {"pkey": 1}, "b": {"pkey": "0x1"}})", "a key of its own"},
      {R"("port_guids": {"3b:00.0": "0xffffffffffffffff"})", "not a port GUID"},
      {R"("port_guids": {"3b:00.0": "0002c90300000021", "3c:00.0": "0002c90300000021"})",
       "keep one"},
  };
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(Parse(text), Fails(Reason::kBadConfiguration, words)) << text;
  }
}

}  // namespace
}  // namespace gpupart::testing
