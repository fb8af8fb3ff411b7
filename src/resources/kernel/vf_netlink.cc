// Built on libnl's messages and attributes. Its link objects cannot read a VF's GUIDs back, and
// they lose the kernel's errno.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/handlers.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/socket.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>

#include "linux_calls.h"

namespace gpupart {
namespace {

// What a driver leaves in a switch that it does not have.
constexpr uint32_t kUnreported = UINT32_MAX;

using Reader = std::function<void(nlmsghdr*)>;

// Sends one request about `interface`, with the attributes that `fill` adds, and waits for the
// kernel's verdict.
absl::Status Exchange(const std::string& what, int type, const std::string& interface,
                      const std::function<bool(nl_msg*)>& fill, Reader read) {
  const std::unique_ptr<nl_sock, decltype(&nl_socket_free)> socket(nl_socket_alloc(),
                                                                   nl_socket_free);
  const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> request(nlmsg_alloc_simple(type, 0),
                                                               nlmsg_free);
  ifinfomsg link{};
  if (!socket || !request || nlmsg_append(request.get(), &link, sizeof link, NLMSG_ALIGNTO) < 0 ||
      nla_put_string(request.get(), IFLA_IFNAME, interface.c_str()) < 0 || !fill(request.get())) {
    return ErrnoError(ENOMEM, what);
  }
  int refusal = 0;
  const auto on_error = [](sockaddr_nl*, nlmsgerr* error, void* out) -> int {
    *static_cast<int*>(out) = -error->error;
    return NL_STOP;
  };
  const auto on_reply = [](nl_msg* reply, void* reader) -> int {
    (*static_cast<Reader*>(reader))(nlmsg_hdr(reply));
    return NL_OK;
  };
  nl_socket_modify_err_cb(socket.get(), NL_CB_CUSTOM, on_error, &refusal);
  nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, on_reply, &read);
  // A reply lists every VF, which outgrows the default buffer.
  nl_socket_enable_msg_peek(socket.get());
  int result = nl_connect(socket.get(), NETLINK_ROUTE);
  if (result >= 0) result = nl_send_auto(socket.get(), request.get());
  // Either the reply or the acknowledgement of a change ends the exchange.
  if (result >= 0) result = nl_recvmsgs_default(socket.get());
  if (refusal != 0) return ErrnoError(refusal, what);
  return result >= 0 ? absl::OkStatus() : Error(Reason::kInternal, what, ": ", nl_geterror(result));
}

nlattr* Child(nlattr* parent, int type) {
  if (parent == nullptr) return nullptr;
  return nla_find(static_cast<nlattr*>(nla_data(parent)), nla_len(parent), type);
}

// A copy, since an attribute is aligned to only four bytes.
template <typename Payload>
std::optional<Payload> Find(nlattr* parent, int type) {
  const nlattr* attribute = Child(parent, type);
  Payload payload{};
  if (attribute == nullptr || nla_len(attribute) < static_cast<int>(sizeof payload)) {
    return std::nullopt;
  }
  memcpy(&payload, nla_data(attribute), sizeof payload);
  return payload;
}

// Nothing if `info` is about another VF.
std::optional<VfConfig> ParseVf(nlattr* info, uint32_t vf) {
  const auto mac = Find<ifla_vf_mac>(info, IFLA_VF_MAC);
  if (!mac || mac->vf != vf) return std::nullopt;
  VfConfig config;
  uint64_t& address = config[VfSetting::kMac];
  for (int index = 0; index < ETH_ALEN; ++index) address = address << 8 | mac->mac[index];
  if (const auto vlan = Find<ifla_vf_vlan>(info, IFLA_VF_VLAN)) {
    const auto tag = Find<ifla_vf_vlan_info>(Child(info, IFLA_VF_VLAN_LIST), IFLA_VF_VLAN_INFO);
    const uint64_t protocol = tag && vlan->vlan != 0 ? ntohs(tag->vlan_proto) : 0;
    config[VfSetting::kVlan] = (protocol == ETH_P_8021Q ? 0 : protocol << 16) | vlan->vlan;
  }
  if (const auto node = Find<ifla_vf_guid>(info, IFLA_VF_IB_NODE_GUID)) {
    config[VfSetting::kNodeGuid] = node->guid;
  }
  if (const auto port = Find<ifla_vf_guid>(info, IFLA_VF_IB_PORT_GUID)) {
    config[VfSetting::kPortGuid] = port->guid;
  }
  if (const auto link = Find<ifla_vf_link_state>(info, IFLA_VF_LINK_STATE)) {
    config[VfSetting::kLinkState] = link->link_state;
  }
  const auto check = Find<ifla_vf_spoofchk>(info, IFLA_VF_SPOOFCHK);
  if (check && check->setting != kUnreported) config[VfSetting::kSpoofCheck] = check->setting;
  const auto trust = Find<ifla_vf_trust>(info, IFLA_VF_TRUST);
  if (trust && trust->setting != kUnreported) config[VfSetting::kTrust] = trust->setting;
  return config;
}

// All numbers are in the host's byte order, GUIDs included.
bool PutSetting(nl_msg* request, uint32_t vf, VfSetting setting, uint64_t value) {
  const auto put = [&](int type, const auto& payload) {
    return nla_put(request, type, sizeof payload, &payload) == 0;
  };
  const auto small = static_cast<uint32_t>(value);
  switch (setting) {
    case VfSetting::kNodeGuid:
      return put(IFLA_VF_IB_NODE_GUID, ifla_vf_guid{vf, value});
    case VfSetting::kPortGuid:
      return put(IFLA_VF_IB_PORT_GUID, ifla_vf_guid{vf, value});
    case VfSetting::kLinkState:
      return put(IFLA_VF_LINK_STATE, ifla_vf_link_state{vf, small});
    case VfSetting::kMac: {
      ifla_vf_mac mac{vf, {}};
      for (int index = ETH_ALEN; index-- > 0; value >>= 8) mac.mac[index] = value & 0xff;
      return put(IFLA_VF_MAC, mac);
    }
    case VfSetting::kVlan:
      return put(IFLA_VF_VLAN, ifla_vf_vlan{vf, small, 0});
    case VfSetting::kSpoofCheck:
      return put(IFLA_VF_SPOOFCHK, ifla_vf_spoofchk{vf, small});
    case VfSetting::kTrust:
      return put(IFLA_VF_TRUST, ifla_vf_trust{vf, small});
  }
  return false;
}

}  // namespace

absl::StatusOr<VfConfig> ReadVfOverNetlink(const std::string& interface, uint32_t vf) {
  VfConfig config;
  // Each VF's counters would cost a call to the firmware.
  const auto fill = [](nl_msg* request) {
    return nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_VF | RTEXT_FILTER_SKIP_STATS) == 0;
  };
  const auto read = [&](nlmsghdr* reply) {
    const nlattr* list = nlmsg_find_attr(reply, sizeof(ifinfomsg), IFLA_VFINFO_LIST);
    if (list == nullptr) return;
    int left = nla_len(list);
    for (auto* info = static_cast<nlattr*>(nla_data(list)); nla_ok(info, left) != 0;
         info = nla_next(info, &left)) {
      if (auto found = ParseVf(info, vf)) config = *std::move(found);
    }
  };
  RETURN_IF_ERROR(Exchange(absl::StrCat("read VF ", vf, " of ", interface), RTM_GETLINK, interface,
                           fill, read));
  return config;
}

absl::Status SetVfOverNetlink(const std::string& interface, uint32_t vf, VfSetting setting,
                              uint64_t value) {
  const auto fill = [&](nl_msg* request) {
    nlattr* list = nla_nest_start(request, IFLA_VFINFO_LIST);
    nlattr* info = nla_nest_start(request, IFLA_VF_INFO);
    return list != nullptr && info != nullptr && PutSetting(request, vf, setting, value) &&
           nla_nest_end(request, info) == 0 && nla_nest_end(request, list) == 0;
  };
  return Exchange(absl::StrCat("change VF ", vf, " of ", interface), RTM_SETLINK, interface, fill,
                  [](nlmsghdr*) {});
}

}  // namespace gpupart
