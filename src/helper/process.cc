#include "gpupart/helper/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>

#include "gpupart/base/files.h"
#include "gpupart/base/processes.h"

// A call is one datagram on the control socket: the time limit in milliseconds, then the request.
// Its first descriptor is for the reply, which is complete at end of file. An empty request asks
// for a worker, which takes its calls from that descriptor.
namespace gpupart {
namespace {

using Handler = std::function<std::string(const std::string&)>;

// Each is about 6 MiB resident.
constexpr size_t kMostIdleWorkers = 2;
constexpr size_t kMostIdleWorkersWithLibrary = 1;
constexpr size_t kMostIdleWorkersInABurst = 32;
// So that a vendor's library is loaded afresh soon after an upgrade, and cannot leak much.
constexpr Milliseconds kWorkerLife = std::chrono::minutes(2);
constexpr int kControlFd = 3;
constexpr int kProgramFd = 4;
constexpr size_t kMaxDescriptors = 253;  // The kernel's SCM_MAX_FD.
constexpr size_t kMaxMessageBytes = size_t{128} * 1024;

struct SocketPair {
  UniqueFd ours;
  UniqueFd theirs;
};

absl::StatusOr<SocketPair> MakeSocketPair(int type) {
  int fds[2];
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, fds) != 0) return ErrnoError(errno, "socketpair");
  return SocketPair{UniqueFd(fds[0]), UniqueFd(fds[1])};
}

// Moves it clear of the numbers that the server is given.
UniqueFd Raised(const UniqueFd& fd) {
  return UniqueFd(fcntl(fd.get(), F_DUPFD_CLOEXEC, kProgramFd + 1));
}

// A datagram with room for descriptors.
struct Envelope {
  Envelope(char* data, size_t size) : part{data, size} {}

  iovec part;
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxDescriptors * sizeof(int))] = {};
  msghdr header{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

absl::StatusOr<std::string> ReadReply(int fd, Instant deadline, Milliseconds limit) {
  std::string reply;
  while (Clock::now() < deadline) {
    pollfd waiting{fd, POLLIN, 0};
    const auto left = std::chrono::ceil<Milliseconds>(deadline - Clock::now());
    if (poll(&waiting, 1, std::max(static_cast<int>(left.count()), 0)) <= 0) continue;
    char buffer[16384];
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer));
    if (count > 0) {
      reply.append(buffer, count);
    } else if (!reply.empty()) {
      return reply;
    } else if (Clock::now() < deadline) {
      return Error(Reason::kInternal, "its helper process died; see the journal, then try again");
    }
  }
  return Error(Reason::kHardwareHung, "no answer within ",
               static_cast<double>(limit.count()) / 1000, " s");
}

bool Deliver(int socket, const std::string& message, const std::vector<int>& fds) {
  Envelope envelope(const_cast<char*>(message.data()), message.size());
  const size_t bytes = fds.size() * sizeof(int);
  envelope.header.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(bytes);
  memcpy(CMSG_DATA(rights), fds.data(), bytes);
  return TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) >= 0;
}

struct Received {
  int64_t limit = 0;
  std::string request;
  std::vector<UniqueFd> fds;
  // Running without one of its locks would be worse than not running.
  bool whole = false;

  // The reply's descriptor goes last: its end tells the caller that the others are closed.
  void Close(size_t keep = 0) {
    while (fds.size() > keep) fds.pop_back();
  }
};

// Nothing when the daemon has closed the socket.
std::optional<Received> Receive() {
  static char buffer[kMaxMessageBytes];
  Envelope envelope(buffer, sizeof buffer);
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(kControlFd, &envelope.header, MSG_CMSG_CLOEXEC));
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  Received call{.whole = (envelope.header.msg_flags & MSG_CTRUNC) == 0};
  if (size < static_cast<ssize_t>(sizeof call.limit) || rights == nullptr) return std::nullopt;
  memcpy(&call.limit, buffer, sizeof call.limit);
  call.request.assign(buffer + sizeof call.limit, buffer + size);
  for (size_t at = 0; at < rights->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
    int fd = -1;
    memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
    call.fds.emplace_back(fd);
  }
  return call;
}

// The helper times itself, so the limit holds even if the daemon has died.
void SetAlarm(int64_t milliseconds) {
  const itimerval timer{.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

// That of the call which this helper is running, until one of its threads takes it to answer.
std::atomic<int> reply_fd = -1;

void SendReply(absl::string_view reply) {
  const int fd = reply_fd.exchange(-1);
  while (!reply.empty()) {
    const ssize_t count = send(fd, reply.data(), reply.size(), MSG_NOSIGNAL);
    if (count < 0) break;
    reply.remove_prefix(count);
  }
}

void Answer(const Handler& handler, Received& call) {
  SetAlarm(call.limit);
  reply_fd = call.fds[0].get();
  const std::string reply = handler(call.request);
  call.Close(/*keep=*/1);
  SendReply(reply);
  SetAlarm(0);
}

[[noreturn]] void RunHelper(const Handler& handler, Received& first) {
  signal(SIGCHLD, SIG_DFL);
  if (!first.request.empty()) {
    close(kControlFd);
    Answer(handler, first);
    first.Close();
    _exit(0);
  }
  dup3(first.fds[0].get(), kControlFd, O_CLOEXEC);
  first.Close();
  while (std::optional<Received> call = Receive()) {
    if (call->whole) Answer(handler, *call);
    call->Close();
  }
  _exit(0);
}

std::string Message(Milliseconds limit, const std::string& request) {
  const int64_t milliseconds = limit.count();
  return std::string(reinterpret_cast<const char*>(&milliseconds), sizeof milliseconds) + request;
}

}  // namespace

HelperClient::HelperClient(HelperCommand command, UniqueFd program)
    : command_(std::move(command)), program_(std::move(program)) {}

HelperClient::~HelperClient() {
  const MutexLock lock(mutex_);
  StopServer();
}

absl::StatusOr<std::unique_ptr<HelperClient>> HelperClient::Start(HelperCommand command) {
  const absl::StatusOr<UniqueFd> program = OpenFile(command.program, O_RDONLY);
  if (!program.ok()) {
    return Error(Reason::kInternal, program.status(), "; reinstall gpupart");
  }
  std::unique_ptr<HelperClient> client(new HelperClient(std::move(command), Raised(*program)));
  const MutexLock lock(client->mutex_);
  RETURN_IF_ERROR(client->StartServer());
  return client;
}

absl::Status HelperClient::StartServer() {
  ASSIGN_OR_RETURN(SocketPair control, MakeSocketPair(SOCK_SEQPACKET));
  const timeval patience{.tv_sec = 10};
  setsockopt(control.ours.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const UniqueFd theirs = Raised(control.theirs);

  std::vector<char*> arguments = {const_cast<char*>(kHelperName)};
  for (const std::string& each : command_.arguments) {
    arguments.push_back(const_cast<char*>(each.c_str()));
  }
  arguments.push_back(nullptr);
  std::vector<char*> environment;
  environment.reserve(command_.environment.size());
  for (const std::string& each : command_.environment) {
    environment.push_back(const_cast<char*>(each.c_str()));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), kControlFd);
  posix_spawn_file_actions_adddup2(&actions, program_.get(), kProgramFd);
  posix_spawn_file_actions_addclosefrom_np(&actions, kProgramFd + 1);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // In its own process group, a Ctrl-C meant for the daemon cannot cut a rebind in half.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGALRM);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  const std::string path = absl::StrCat("/proc/self/fd/", kProgramFd);
  const int error = posix_spawn(&server_, path.c_str(), &actions, &attributes, arguments.data(),
                                environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return ErrnoError(error, "start " + command_.program);
  control_ = std::move(control.ours);
  return absl::OkStatus();
}

void HelperClient::StopServer() {
  if (!control_.valid()) return;
  control_.reset();
  kill(server_, SIGKILL);
  waitpid(server_, nullptr, 0);
}

absl::Status HelperClient::SendToServer(const std::string& message, const std::vector<int>& fds) {
  const MutexLock lock(mutex_);
  if (Deliver(control_.get(), message, fds)) return absl::OkStatus();
  StopServer();
  RETURN_IF_ERROR(StartServer());
  return Deliver(control_.get(), message, fds) ? absl::OkStatus()
                                               : ErrnoError(errno, "call a helper process");
}

absl::StatusOr<HelperClient::Worker> HelperClient::SendToWorker(const std::string& message,
                                                                const std::vector<int>& fds,
                                                                Reuse kind) {
  {
    const MutexLock lock(mutex_);
    std::vector<Worker>& idle = idle_[kind];
    std::erase_if(idle, [](const Worker& worker) { return Clock::now() >= worker.retires; });
    while (!idle.empty()) {
      Worker worker = std::move(idle.back());
      idle.pop_back();
      if (Deliver(worker.socket.get(), message, fds)) return worker;
    }
  }
  ASSIGN_OR_RETURN(SocketPair sockets, MakeSocketPair(SOCK_SEQPACKET));
  RETURN_IF_ERROR(SendToServer(Message(Milliseconds(0), ""), {sockets.theirs.get()}));
  if (!Deliver(sockets.ours.get(), message, fds)) return ErrnoError(errno, "call a helper process");
  return Worker{std::move(sockets.ours), Clock::now() + kWorkerLife};
}

absl::StatusOr<std::string> HelperClient::Call(const std::string& request,
                                               const std::vector<int>& keep_open,
                                               Milliseconds limit, Reuse reuse) {
  const Instant deadline = Clock::now() + limit;
  ASSIGN_OR_RETURN(SocketPair sockets, MakeSocketPair(SOCK_STREAM));
  std::vector<int> fds = {sockets.theirs.get()};
  fds.insert(fds.end(), keep_open.begin(), keep_open.end());
  const std::string message = Message(limit, request);
  if (message.size() > kMaxMessageBytes || fds.size() > kMaxDescriptors) {
    return ErrnoError(E2BIG, "call a helper process");
  }
  Worker worker;
  if (reuse != Reuse::kNone) {
    ASSIGN_OR_RETURN(worker, SendToWorker(message, fds, reuse));
  } else {
    RETURN_IF_ERROR(SendToServer(message, fds));
  }
  sockets.theirs.reset();
  ASSIGN_OR_RETURN(std::string reply, ReadReply(sockets.ours.get(), deadline, limit));
  const MutexLock lock(mutex_);
  if (reuse != Reuse::kNone) idle_[reuse].push_back(std::move(worker));
  DismissSurplus();
  return reply;
}

void HelperClient::DismissSurplus() {
  for (auto& [kind, idle] : idle_) {
    const size_t most = bursts_ > 0           ? kMostIdleWorkersInABurst
                        : kind == Reuse::kAny ? kMostIdleWorkers
                                              : kMostIdleWorkersWithLibrary;
    if (idle.size() > most) idle.erase(idle.begin(), idle.end() - static_cast<ptrdiff_t>(most));
  }
}

std::function<void()> HelperClient::ExpectBurst() {
  const MutexLock lock(mutex_);
  ++bursts_;
  return [this] {
    const MutexLock ending(mutex_);
    --bursts_;
    DismissSurplus();
  };
}

void EndHelperProcess(const std::string& reply) {
  SendReply(reply);
  _exit(0);
}

void ServeHelperCalls(const Handler& handler) {
  close(kProgramFd);
  prctl(PR_SET_NAME, kHelperName);
  // With SIG_IGN the kernel would reap them too, but would forget their CPU time.
  signal(SIGCHLD, [](int) {
    const int error = errno;
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
    errno = error;
  });
  while (std::optional<Received> call = Receive()) {
    if (call->whole && fork() == 0) RunHelper(handler, *call);
    call->Close();
  }
}

}  // namespace gpupart
