// What the agent's parts share. They are compiled as one file, all.cpp. docs/backends.md describes the whole.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace gpudbg {

using Word = uint64_t;

// Finds a function of the driver. The agent links to none, so that it loads whatever the driver's version.
inline void* driver_function(const char* name) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? dlsym(driver, name) : nullptr;
}

template <typename... Arguments>
CUresult call_with_words(void* function, Arguments... arguments) {
  using Function = CUresult (*)(decltype((Word)arguments)...);
  return function ? reinterpret_cast<Function>(function)((Word)arguments...) : CUDA_ERROR_NOT_SUPPORTED;
}

// Calls the driver by a function's exported name, such as cuMemAlloc_v2.
#define DRIVER(name, ...) \
  call_with_words([] { static void* found = driver_function(#name); return found; }(), ##__VA_ARGS__)

// A word of memory matches when its bits under the mask have this value.
struct Pattern {
  uint32_t mask, value;
};
constexpr size_t kMostPatterns = 32;

struct Kernel {
  Word id = 0;
  Word* launches = nullptr;  // In `launches_by_symbol`.
  CUfunction function = nullptr;
  CUkernel in_library = nullptr;
  std::string symbol;
  std::vector<size_t> argument_sizes, argument_offsets;
  // What gpudbg wants: a stop at each launch, and a stop when a launch writes a word that matches.
  bool stops = false;
  std::vector<Pattern> patterns;
};

struct PythonLine {
  const std::string* file = nullptr;
  int line = 0;
};

struct Launch {
  CUfunction handle = nullptr;
  unsigned grid[3] = {}, block[3] = {}, shared = 0, cluster[3] = {};
  bool cooperative = false, in_graph = false;
  CUstream stream = nullptr;
  Kernel* kernel = nullptr;
  Word number = 0, own_number = 0;  // Among all launches, and among those of its kernel.
  std::vector<std::string> arguments;
  PythonLine caller;
};

struct Range {
  Word address = 0, size = 0;
};

// Memory that a launch may write, and where its contents from before the launch are kept, and those from after it.
struct Window {
  Word address, size, copy, after;
};
constexpr Word kThreads = 256, kMostBlocks = 4096;
// A kernel that takes longer may be waiting for the host, which must then be let go.
constexpr std::chrono::seconds kLongestWait{10};

// In a file that gpudbg reads, so that they outlast any end of the process.
struct Counts {
  Word launches, tested, cut;
  Word has_lost_link;  // A closed socket alone looks like the end of the process.
};

// What the program gave the driver to load. One inside a loaded file stays where it is, and others are copied.
struct Image {
  const char* in_place = nullptr;
  std::string copy, path;
};

// What a call may do to the program's allocations.
enum MemoryChange { kNoChange, kMayFree = 1, kMayAllocate = 2 };

struct State {
  std::recursive_mutex turn;  // Held from a watched launch's start to its end, and through every stop.
  std::atomic<int> socket{-1};
  Word socket_inode = 0;
  std::string folder, unread;
  Counts own_counts = {};
  Counts* counts = &own_counts;
  std::vector<Kernel*> kernels;
  std::map<std::pair<CUcontext, CUfunction>, Kernel*> by_handle;
  std::map<std::string, Word> launches_by_symbol;  // They outlast the handles, which any unloading makes stale.
  std::map<void*, Image> modules, libraries;
  std::vector<Window> windows;
  std::atomic<int> memory_changes{kNoChange};  // Since the last launch.
  std::set<std::string> reported;  // The driver's functions to stop in.
  std::set<std::string> gaps;
  bool tests_have_ended = false;
  // The rest is for gpudbg in the same process.
  std::atomic<bool> is_in_process{false}, is_detached{false};
  bool defers = false;
  void* python_thread = nullptr;
  PythonLine caller;                                            // Of the launch that it is stopped for.
  std::map<std::pair<CUcontext, CUfunction>, Kernel*> earlier;  // `by_handle`, from before it last attached.
};

// While it lives, the agent's own calls do not break a capture that another thread has begun.
struct RelaxedCapture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool is_relaxed = !DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  ~RelaxedCapture() {
    if (is_relaxed) DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  }
};

inline thread_local bool is_inside = false;  // The calls of this thread are the agent's own.

// The function of the CUDA runtime that this thread is in, if the runtime's calls are followed.
inline thread_local const char* runtime_call = nullptr;

// It is never destroyed, because the program may launch kernels from its own destructors.
inline State& state() {
  static State* all = new State;
  return *all;
}

// link.cpp
inline bool is_connected() { return state().socket >= 0; }
bool connect_to_gpudbg();
void use_socket(int descriptor);
void disconnect();
bool send_bytes(const void* data, size_t size);
bool send_line(const std::string& line);
bool receive_bytes(char* data, size_t size);
bool receive_line(std::string& line);
std::string field(Word number);
std::string field(const std::string& bytes);
std::string fields_of_origin();

// requests.cpp. Tells of an event and serves requests until gpudbg says to go on. Gives the number that came with that.
Word stop(const std::string& event);

// images.cpp
void keep_image(Image& image, const void* data);
std::string image_bytes(const Image& image);
const Image* image_of(const Kernel& kernel);

// windows.cpp
Range allocation_at(Word address);
bool resize_copies(Range& copies, Word size);
Word choose_windows(const Launch& launch, bool& is_cut);
bool copy_windows(const Launch& launch);
CUresult test_windows(const Launch& launch, bool& matched);

// deferred.cpp
bool begin_deferred(const Launch& launch);
void end_deferred(const Launch& launch, CUresult result);
void settle_deferred();
void test_open_launch();
void note_other_call(bool has_returned);
void forget_other_calls();

// python.cpp. A thread gives up Python's lock while it waits for gpudbg, or for a thread that does.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();

 private:
  void* thread_ = nullptr;
};
PythonLine python_line();

// launches.cpp
enum class Watch { kNothing, kExit, kWrites, kDeferred };
Kernel* kernel_of(CUfunction handle);
Watch before_launch(Launch& launch, void** pointers, void** extra);
void after_launch(const Launch& launch, Watch watch, CUresult result);
void end_test(const Launch& launch, CUresult result, bool matched);
CUresult submit(const Launch& launch, void** pointers, void** extra);
void report_gap(const std::string& why);

}  // namespace gpudbg
