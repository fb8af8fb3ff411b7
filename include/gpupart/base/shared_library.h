#pragma once

#include <dlfcn.h>

#include <string>

#include "gpupart/base/status.h"

namespace gpupart {

// A library that is loaded at run time. It is never unloaded: its threads may outlive a call.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  // Empty if it was loaded and had every function that was asked for so far.
  const std::string& error() const { return error_; }

  // Null if it is missing.
  template <typename Function>
  Function* Optional(const char* name) const {
    return handle_ != nullptr ? reinterpret_cast<Function*>(dlsym(handle_, name)) : nullptr;
  }

  template <typename Function>
  Function* Required(const char* name) {
    Function* function = Optional<Function>(name);
    if (function == nullptr && error_.empty()) error_ = absl::StrCat("it lacks ", name);
    return function;
  }

 private:
  void* handle_;
  std::string error_;
};

}  // namespace gpupart

// Declares a member that points to the function `name` of the member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared.
#define GPUPART_LOAD(name) decltype(::name)* const name = library.Required<decltype(::name)>(#name)
