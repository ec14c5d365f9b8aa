// The entries by which gpudbg loads the agent into its own process, at any time. A thread of Python serves the socket.
#include "agent.h"

using namespace gpudbg;
#define ENTRY extern "C" __attribute__((visibility("default")))

static void *cupti_library, *cupti_subscriber;

// Begins anew, with no kernel known.
ENTRY void gpudbg_connect(int descriptor) {
  std::lock_guard turn(state().turn);
  disconnect();
  use_socket(descriptor);
  state().is_in_process = state().is_detached = true;
  state().kernels.clear(), state().by_handle.clear(), state().earlier.clear(), state().gaps.clear();
  state().launches_by_symbol.clear();
}

// The thread that answers a stop must not be stopped itself, as when a collected object unloads its module.
ENTRY void gpudbg_ignore_this_thread() { is_inside = true; }

ENTRY Counts* gpudbg_counts() { return state().counts; }

// Gives the reason if it cannot. `python_thread` is the caller's state.
ENTRY const char* gpudbg_attach(const char* cupti_path, void* python_thread, int defers) {
  static auto& problem = *new std::string;
  state().python_thread = python_thread, state().defers = defers, state().tests_have_ended = false;
  *state().counts = {};
  forget_other_calls();
  state().memory_changes |= kMayAllocate;
  problem = subscribe(cupti_path, cupti_library, cupti_subscriber);
  state().is_detached = !problem.empty();
  return problem.c_str();
}

// Examines the launches that are still in the ring, and leaves CUPTI free for a profiler.
ENTRY void gpudbg_detach() {
  {
    std::lock_guard turn(state().turn);
    RelaxedCapture relaxed;
    bool was_inside = std::exchange(is_inside, true);
    settle_deferred();
    is_inside = was_inside;
    state().is_detached = true;
    // Until the next time, modules may go and others get their handles.
    for (auto& [handle, kernel] : std::exchange(state().by_handle, {})) state().earlier[handle] = kernel;
    state().modules.clear(), state().libraries.clear();
  }
  call_with_words(dlsym(cupti_library, "cuptiUnsubscribe"), cupti_subscriber);
}
