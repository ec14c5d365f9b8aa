// Tests launches without waiting for them. Each has a slot of a ring, in which the device keeps its memory from before
// and after, and a flag. So a match can be examined some launches later, and the host waits only to use a slot again.
//
// A small model's step is bound by the host's calls to the driver, so a launch adds only one: the kernel that keeps its
// memory also tests the launch before it, and tells the host how far the tests have come. Until then that earlier
// launch is open. Any other call that could change memory, or wait for it, first has the open launch tested alone.
#include <algorithm>
#include <chrono>
#include <thread>

#include "agent.h"

asm(".pushsection .rodata\ngpudbg_keep_ptx:\n.incbin \"keep.ptx\"\n.byte 0\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const char gpudbg_keep_ptx[];

namespace gpudbg {

// A few slots keep the GPU busy, and more would let the program get further from its NaN.
constexpr size_t kSlots = 4, kMostWindows = 16;
// Copying more takes longer than a wait does. cuBLAS's workspace alone has 32 MiB.
constexpr Word kLargestSlot = Word{64} << 20;
// Every window gets as many blocks as the largest, and even an idle one takes time to start.
constexpr Word kBytesOfABlock = 32 * kThreads, kMostBlocksOfAWindow = 512;
// A GPU that has faulted reports no progress, so after this long the driver is asked.
constexpr std::chrono::milliseconds kLongestSpin{1};

struct Slot {
  Launch launch;
  Word stream_id = 0;
  std::vector<Window> windows;
  Range copies;  // The first half is for before, and the second for after.
  CUresult error = CUDA_SUCCESS;
};

// The device writes it, in pinned memory.
struct Progress {
  Word passed;  // So many launches have been tested.
  uint32_t matched[kSlots];
};

// It serves the first context to use it. Launches in any other are waited for.
static struct {
  Word context_id = 0, begun = 0, settled = 0;
  Word promised = 0;  // What `passed` will come to with no more work queued.
  CUcontext context = nullptr;
  CUfunction keep = nullptr;
  volatile Progress* progress = nullptr;
  Slot* slots = new Slot[kSlots];
  CUevent tested = nullptr;  // It follows every test, unless a launch is open.
  CUresult event_error = CUDA_SUCCESS;
  // Other calls take this and not the turn. They may hold a lock of the framework's, for which Python could wait.
  std::mutex queueing;
  bool is_open = false;
  std::multiset<std::thread::id>& in_other_calls = *new std::multiset<std::thread::id>;
} ring;

static bool has_ring() {
  Word id = 0;
  if (DRIVER(cuCtxGetId, nullptr, &id)) return false;
  if (ring.context) return ring.keep && id == ring.context_id;
  ring.context_id = id;
  CUmodule module;
  if (DRIVER(cuCtxGetCurrent, &ring.context) || DRIVER(cuModuleLoadData, &module, gpudbg_keep_ptx) ||
      DRIVER(cuMemHostAlloc, &ring.progress, sizeof(Progress), CU_MEMHOSTALLOC_DEVICEMAP) ||
      DRIVER(cuEventCreate, &ring.tested, CU_EVENT_DISABLE_TIMING)) {
    return false;
  }
  ring.progress->passed = 0;
  return !DRIVER(cuModuleGetFunction, &ring.keep, module, "gpudbg_keep");
}

struct InRingsContext {
  bool is_pushed = !DRIVER(cuCtxPushCurrent_v2, ring.context);
  ~InRingsContext() {
    if (CUcontext popped; is_pushed) DRIVER(cuCtxPopCurrent_v2, &popped);
  }
};

// Tests the open launch, if there is one, and keeps these windows for the next. `queueing` is held.
static CUresult run_keep(const std::vector<Window>& next, CUstream stream) {
  Window windows[2 * kMostWindows] = {};
  Pattern patterns[kMostPatterns] = {};
  uint32_t tested = 0, count = 0;
  Word passed = ring.begun - ring.is_open, most = 1;
  if (const Slot& open = ring.slots[passed % kSlots]; ring.is_open) {
    tested = std::copy(open.windows.begin(), open.windows.end(), windows) - windows;
    count = std::copy(open.launch.kernel->patterns.begin(), open.launch.kernel->patterns.end(), patterns) - patterns;
  }
  Word rows = std::max<Word>(std::copy(next.begin(), next.end(), windows + tested) - windows, 1);
  for (Word row = 0; row < rows; row++) most = std::max(most, windows[row].size);
  Word blocks = std::min((most + kBytesOfABlock - 1) / kBytesOfABlock, kMostBlocksOfAWindow);
  volatile void *matched = &ring.progress->matched[passed % kSlots], *passed_at = &ring.progress->passed;
  void* arguments[] = {windows, &matched, &count, patterns, &tested, &passed_at, &passed};
  CUresult error = DRIVER(cuLaunchKernel, ring.keep, blocks, rows, 1, kThreads, 1, 1, 0, stream, arguments, nullptr);
  if (!error) ring.promised = passed, ring.is_open = false;
  return error;
}

// `queueing` is held.
static void test_alone() {
  if (!ring.is_open) return;
  Slot& slot = ring.slots[(ring.begun - 1) % kSlots];
  InRingsContext context;
  // With no link, calls are no longer followed, and the memory may have been freed.
  if (!slot.error && is_connected()) slot.error = run_keep({}, slot.launch.stream);
  ring.event_error = DRIVER(cuEventRecord, ring.tested, slot.launch.stream);
  ring.is_open = false;
}

void test_open_launch() {
  std::lock_guard queueing(ring.queueing);
  test_alone();
}

void note_other_call(bool has_returned) {
  std::lock_guard queueing(ring.queueing);
  test_alone();
  auto& threads = ring.in_other_calls;
  if (!has_returned) threads.insert(std::this_thread::get_id());
  else if (auto own = threads.find(std::this_thread::get_id()); own != threads.end()) threads.erase(own);
}

void forget_other_calls() {
  std::lock_guard queueing(ring.queueing);
  ring.in_other_calls.clear();
}

// Waits for a launch's test. Gives its error, or CUDA_ERROR_NOT_READY when it takes too long.
static CUresult wait_for(Word number) {
  auto start = std::chrono::steady_clock::now();
  while (ring.progress->passed <= number) {
    auto waited = std::chrono::steady_clock::now() - start;
    if (number < ring.promised && waited < kLongestSpin) continue;
    test_open_launch();
    CUresult result = ring.event_error ? ring.event_error : DRIVER(cuEventQuery, ring.tested);
    if (!result) break;
    if (result != CUDA_ERROR_NOT_READY || waited > kLongestWait) return result;
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return ring.slots[number % kSlots].error;
}

static void settle_oldest() {
  Word number = ring.settled++;
  Slot& slot = ring.slots[number % kSlots];
  CUresult result = wait_for(number);
  if (result) test_open_launch(), ring.settled = ring.begun;  // The later ones cannot have ended either.
  if (result || !ring.progress->matched[number % kSlots]) return end_test(slot.launch, result, false);
  wait_for(ring.begun - 1);  // gpudbg reads memory outside the windows too, which must then be at rest.
  state().windows = slot.windows;
  InRingsContext context;
  end_test(slot.launch, result, true);
}

void settle_deferred() {
  while (ring.settled < ring.begun) settle_oldest();
}

static bool make_room(Range& copies, Word half) {
  if (2 * half <= copies.size) return true;
  Word size = Word{4} << 20;
  while (size < 2 * half) size *= 2;
  return resize_copies(copies, size);
}

// Launches in another stream could write in this one's windows, so those end first.
static bool must_settle_before(Word stream_id) {
  for (Word number = ring.settled; number < ring.begun; number++) {
    if (ring.progress->matched[number % kSlots] || ring.slots[number % kSlots].stream_id != stream_id) return true;
  }
  return false;
}

bool begin_deferred(const Launch& launch) {
  if (!state().defers || !has_ring()) return false;
  Word stream_id = (Word)launch.stream;  // A handle can be used again, and one of them means each thread's own stream.
  DRIVER(cuStreamGetId, launch.stream, &stream_id);
  if (must_settle_before(stream_id)) settle_deferred();
  if (ring.begun - ring.settled == kSlots) settle_oldest();
  bool is_cut = false;
  Word total = choose_windows(launch, is_cut);
  Slot& slot = ring.slots[ring.begun % kSlots];
  bool fits = total <= kLargestSlot && state().windows.size() <= kMostWindows;
  if (state().tests_have_ended || !fits || !make_room(slot.copies, total)) return false;
  slot.launch = launch, slot.stream_id = stream_id;
  slot.windows = state().windows;
  for (Window& window : slot.windows) window.after = (window.copy += slot.copies.address) + slot.copies.size / 2;
  ring.progress->matched[ring.begun % kSlots] = 0;
  std::lock_guard queueing(ring.queueing);
  return !run_keep(slot.windows, launch.stream);
}

void end_deferred(const Launch& launch, CUresult result) {
  {
    std::lock_guard queueing(ring.queueing);
    ring.slots[ring.begun++ % kSlots].error = result;
    ring.is_open = true;
    // A call that is under way may free the memory, and no other thread could queue the test in this one's stream.
    if (!ring.in_other_calls.empty() || launch.stream == CU_STREAM_PER_THREAD) test_alone();
  }
  if (result) settle_deferred();
}

}  // namespace gpudbg
