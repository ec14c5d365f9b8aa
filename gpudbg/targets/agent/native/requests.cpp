// What gpudbg can ask of a stopped program. Each request is a line, and so is its reply. Bytes may follow either.
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <sstream>

#include "agent.h"

namespace gpudbg {

using Request = std::istringstream;
constexpr int kPythonStackSignal = 50;

static Word next_number(Request& request) {
  Word number = 0;
  request >> number;
  return number;
}

// `call NAME ARGUMENT...` calls the driver.
// An argument is a number, `iN` for N bytes that follow, or `oN` for N bytes to return.
static void call_driver(Request& request) {
  constexpr size_t kMostArguments = 8;
  static auto* buffers = new std::string[kMostArguments];  // Kept, since fresh pages would double a large copy's time.
  std::string name, text;
  Word words[kMostArguments] = {};
  std::vector<Range> results;
  request >> name;
  for (size_t at = 0; at < kMostArguments && request >> text; at++) {
    bool is_buffer = text[0] == 'i' || text[0] == 'o';
    Word number = words[at] = std::stoull(text.substr(is_buffer));
    if (!is_buffer) continue;
    if (buffers[at].size() < number) buffers[at].resize(number);
    words[at] = (Word)buffers[at].data();
    if (text[0] == 'o') results.push_back({words[at], number});
    if (text[0] == 'i' && !receive_bytes(buffers[at].data(), number)) return;
  }
  auto [a, b, c, d, e, f, g, h] = words;
  CUresult result = call_with_words(driver_function(name.c_str()), a, b, c, d, e, f, g, h);
  send_line("result" + field(result));
  if (result != CUDA_SUCCESS) return;
  for (Range each : results) send_bytes((void*)each.address, each.size);
}

// `launch FUNCTION GRID BLOCK SHARED CLUSTER COOPERATIVE SIZE...`, followed by each argument's bytes.
static void launch_kernel(Request& request) {
  Launch launch;
  launch.handle = (CUfunction)next_number(request);
  for (unsigned& size : launch.grid) request >> size;
  for (unsigned& size : launch.block) request >> size;
  request >> launch.shared;
  for (unsigned& size : launch.cluster) request >> size;
  request >> launch.cooperative;
  for (size_t size; request >> size;) {
    if (!receive_bytes(launch.arguments.emplace_back(size, '\0').data(), size)) return;
  }
  std::vector<void*> pointers;
  for (std::string& argument : launch.arguments) pointers.push_back(argument.data());
  send_line("result" + field(submit(launch, pointers.data(), nullptr)));
}

// `watch KERNEL STOPS MASK VALUE...`
static void watch_kernel(Request& request) {
  Kernel& kernel = *state().kernels.at(next_number(request));
  request >> kernel.stops;
  kernel.patterns.clear();
  for (Pattern each; kernel.patterns.size() < kMostPatterns && request >> each.mask >> each.value;) {
    kernel.patterns.push_back(each);
  }
  send_line("done");
}

// `report NAME...`
static void report_calls(Request& request) {
  state().reported.clear();
  for (std::string name; request >> name;) state().reported.insert(name);
  send_line("done");
}

static void send_image(Request& request) {
  const Image* image = image_of(*state().kernels.at(next_number(request)));
  std::string bytes = image ? image_bytes(*image) : "";
  const char* triton_cache = getenv("TRITON_CACHE_DIR");  // torch.compile sets it while the program runs.
  send_line("image" + field(bytes.size()) + field(image ? image->path : "") + field(triton_cache ? triton_cache : ""));
  send_bytes(bytes.data(), bytes.size());
}

// Replies with each frame's file and its address there. Python, if it runs here, writes its own stack on a signal.
static void send_stack() {
  struct sigaction action = {};
  sigaction(kPythonStackSignal, nullptr, &action);
  if (action.sa_handler != SIG_DFL && dlsym(RTLD_DEFAULT, "Py_IsInitialized")) raise(kPythonStackSignal);
  void* frames[64];
  std::string reply = "stack";
  for (int at = 0, count = backtrace(frames, 64); at < count; at++) {
    Dl_info info;
    link_map* file = nullptr;
    if (dladdr1(frames[at], &info, (void**)&file, RTLD_DL_LINKMAP) && file) {
      reply += field(std::string(file->l_name)) + field((Word)frames[at] - file->l_addr - 1);
    }
  }
  send_line(reply);
}

// gpudbg has written the file whole, so a full disk cannot fault a store to it.
static void map_counts(Request& request) {
  int file = open((state().folder + "/counts-" + std::to_string(next_number(request))).c_str(), O_RDWR | O_CLOEXEC);
  void* counts = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (counts != MAP_FAILED) state().counts = (Counts*)counts;
  send_line("done" + field(counts != MAP_FAILED));
}

static void send_allocation(Request& request) {
  Range found = allocation_at(next_number(request));
  send_line("allocation" + field(found.address) + field(found.size));
}

static void send_windows() {
  std::string reply = "windows";
  for (Window each : state().windows) reply += field(each.address) + field(each.size) + field(each.copy) + field(each.after);
  send_line(reply);
}

static void send_caller() {
  PythonLine caller = state().caller;
  send_line("caller" + field(caller.file ? *caller.file : "") + field(caller.line));
}

Word stop(const std::string& event) {
  std::lock_guard turn(state().turn);
  test_open_launch();  // gpudbg's calls are not followed, and one of them may free memory.
  state().memory_changes |= kMayAllocate;
  WithoutGil waiting;
  send_line(event);
  for (std::string line, verb; receive_line(line);) {
    Request request(line);
    request >> verb;
    if (verb == "go") return next_number(request);
    if (verb == "call") call_driver(request);
    else if (verb == "launch") launch_kernel(request);
    else if (verb == "watch") watch_kernel(request);
    else if (verb == "report") report_calls(request);
    else if (verb == "word") send_line("word" + field(*(Word*)next_number(request)));
    else if (verb == "image") send_image(request);
    else if (verb == "stack") send_stack();
    else if (verb == "counts") map_counts(request);
    else if (verb == "allocation") send_allocation(request);
    else if (verb == "windows") send_windows();
    else if (verb == "caller") send_caller();
    else disconnect();
  }
  return 0;
}

}  // namespace gpudbg

// The whole work of the process in which gpudbg replays a launch.
extern "C" __attribute__((visibility("default"))) void gpudbg_serve() {
  if (gpudbg::connect_to_gpudbg()) gpudbg::stop("hello x");
}
