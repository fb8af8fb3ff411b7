// The two functions that code from GCC 12 calls and that RHEL 9's libstdc++ lacks. They are hidden,
// so a library that a program loads still gets the system's.

#include <pthread.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#pragma GCC visibility push(hidden)

void WaitForCondition(std::condition_variable& condition, std::unique_lock<std::mutex>& lock) asm(
    "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE");

void FailAssertion(const char* file, int line, const char* function,
                   const char* condition) asm("_ZSt21__glibcxx_assert_failPKciS0_S0_");

void WaitForCondition(std::condition_variable& condition, std::unique_lock<std::mutex>& lock) {
  pthread_cond_wait(condition.native_handle(), lock.mutex()->native_handle());
}

void FailAssertion(const char* file, int line, const char* function, const char* condition) {
  if (file != nullptr) fprintf(stderr, "%s:%d: %s: %s is false\n", file, line, function, condition);
  abort();
}

#pragma GCC visibility pop
