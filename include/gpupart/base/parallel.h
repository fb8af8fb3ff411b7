#pragma once

#include <thread>
#include <vector>

namespace gpupart {

// Runs `task(0)` to `task(count - 1)` at the same time and returns when all have finished.
template <typename Task>
void InParallel(size_t count, const Task& task) {
  std::vector<std::jthread> threads;
  for (size_t index = 1; index < count; ++index) threads.emplace_back(task, index);
  if (count > 0) task(0);
}

}  // namespace gpupart
