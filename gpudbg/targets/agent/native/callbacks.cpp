// The agent's entry. The driver loads the library that CUDA_INJECTION64_PATH names, and CUPTI then reports its calls.
#include <cerrno>
#include <memory>
#include <utility>

#include "cupti.h"
#include "graphs.h"

namespace gpudbg {

using Handler = void (*)(const ApiCall& call, const std::string& name);

static Handler handlers[kCallbackIds];
static bool ends_open_launch[kCallbackIds];
static MemoryChange memory_changes[kCallbackIds];
static std::string* names[kCallbackIds];
static bool reports_failures = false;
static auto& graphs = *new std::map<void*, std::unique_ptr<GraphCopy>>;

static bool has(const std::string& name, const char* part) { return name.find(part) != std::string::npos; }
static bool has_succeeded(const ApiCall& call) { return call.has_returned && *call.result == CUDA_SUCCESS; }

static CUstream stream_meant(CUstream given, const std::string& name) {
  return !given && has(name, "_ptsz") ? CU_STREAM_PER_THREAD : given;
}

static bool is_being_captured(CUstream stream) {
  CUstreamCaptureStatus status;
  return DRIVER(cuStreamIsCapturing, stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static Launch configured_launch(const ConfiguredLaunchCall& given) {
  const CUlaunchConfig& config = *given.config;
  Launch launch = {given.function, {config.gridDimX, config.gridDimY, config.gridDimZ},
                   {config.blockDimX, config.blockDimY, config.blockDimZ}, config.sharedMemBytes};
  launch.stream = config.hStream;
  for (unsigned at = 0; config.attrs && at < config.numAttrs; at++) {
    const CUlaunchAttribute& attribute = config.attrs[at];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = attribute.value.cooperative;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      memcpy(launch.cluster, &attribute.value.clusterDim, sizeof launch.cluster);
    }
  }
  return launch;
}

static void on_launch(const ApiCall& call, const std::string& name) {
  struct Watched {
    std::unique_lock<std::recursive_mutex> turn;
    Launch launch;
    Watch watch;
  };
  static thread_local Watched* pending = nullptr;
  if (call.has_returned) {
    std::unique_ptr<Watched> ended(std::exchange(pending, nullptr));
    if (ended) after_launch(ended->launch, ended->watch, *call.result);
    return;
  }
  Launch launch;
  void **pointers, **extra;
  if (has(name, "KernelEx")) {
    auto& given = *(ConfiguredLaunchCall*)call.parameters;
    if (!given.config) return;
    launch = configured_launch(given);
    pointers = given.pointers, extra = given.extra;
  } else {
    auto& given = *(PlainLaunchCall*)call.parameters;
    auto &grid = given.grid, &block = given.block;
    launch = {given.function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, given.shared};
    launch.stream = given.stream;
    launch.cooperative = has(name, "Cooperative");
    pointers = given.pointers, extra = launch.cooperative ? nullptr : given.extra;
  }
  launch.stream = stream_meant(launch.stream, name);
  if (!launch.handle || is_being_captured(launch.stream)) return;
  Watch watch = before_launch(launch, pointers, extra);
  if (watch == Watch::kNothing) test_open_launch();
  else pending = new Watched{std::unique_lock(state().turn), std::move(launch), watch};
}

static std::map<void*, Image>& images_for(const std::string& name) {
  return has(name, "Library") ? state().libraries : state().modules;
}

static void on_load(const ApiCall& call, const std::string& name) {
  if (!has_succeeded(call)) return;
  auto given = (Handles)call.parameters;
  Image& image = images_for(name)[*(Handles)given[0]];
  if (name == "cuModuleLoad" || has(name, "FromFile")) image = {nullptr, "", (const char*)given[1]};
  else keep_image(image, given[1]);
}

// The handles of unloaded kernels may be used again for others.
static void on_unload(const ApiCall& call, const std::string& name) {
  if (!has_succeeded(call)) return;
  state().by_handle.clear();
  if (has(name, "Unload")) images_for(name).erase(*(Handles)call.parameters);
}

// CUPTI does not promise that the driver heeds a changed parameter, and if it did not, a graph would run twice.
// So the result's address is changed here, and the graph is followed only if the result arrives at the new one.
static void on_instantiate(const ApiCall& call, const std::string&) {
  static thread_local void *made, **wanted_at;
  if (state().is_in_process) return;  // The graph could be changed while the agent is detached.
  auto given = (Handles)call.parameters;
  if (!call.has_returned) {
    made = nullptr;
    if ((wanted_at = (Handles)given[0])) given[0] = &made;
  } else if (made) {
    *wanted_at = made;
    given[0] = wanted_at;
    if (has_succeeded(call)) graphs[made] = std::make_unique<GraphCopy>((CUgraph)given[1]);
  }
}

static void on_graph_change(const ApiCall& call, const std::string& name) {
  auto given = (Handles)call.parameters;
  auto graph = has_succeeded(call) ? graphs.find(given[0]) : graphs.end();
  if (graph == graphs.end()) return;
  if (has(name, "ExecUpdate")) {
    graph->second = std::make_unique<GraphCopy>((CUgraph)given[1]);
  } else if (has(name, "KernelNode") || has(name, "MemcpyNode") || has(name, "MemsetNode")) {
    std::string same_for_a_graph = "cuGraph" + name.substr(strlen("cuGraphExec"));
    graph->second->change_node((CUgraphNode)given[1], same_for_a_graph.c_str(), given[2]);
  } else {
    graphs.erase(graph);
  }
}

static void on_graph_launch(const ApiCall& call, const std::string& name) {
  if (call.has_returned) return;
  auto given = (Handles)call.parameters;
  CUstream stream = stream_meant((CUstream)given[1], name);
  if (is_being_captured(stream)) return;
  auto graph = graphs.find(given[0]);
  if (CUgraphExec empty = graph == graphs.end() ? nullptr : graph->second->run(stream)) given[0] = empty;
  else if (state().is_in_process) report_gap("the launches of a graph were not followed");
  else report_gap("a graph was not followed, because it has a collective, or more than kernels, copies and memsets");
}

static Handler handler_for(const std::string& name) {
  auto starts = [&](const char* prefix) { return name.rfind(prefix, 0) == 0; };
  if (starts("cuLaunchKernel") || (starts("cuLaunchCooperativeKernel") && !has(name, "MultiDevice"))) return on_launch;
  if (starts("cuModuleLoad") || starts("cuLibraryLoad")) return on_load;
  if (has(name, "Unload") || starts("cuCtxDestroy") || starts("cuDevicePrimaryCtxReset")) return on_unload;
  if (starts("cuGraphInstantiate")) return on_instantiate;
  if (starts("cuGraphLaunch")) return on_graph_launch;
  if ((starts("cuGraphExec") && !has(name, "Get")) || starts("cuGraphNodeSetEnabled")) return on_graph_change;
  return nullptr;
}

// Frameworks make these calls all the time. They queue no work, wait for none and free nothing.
static bool is_harmless(const std::string& name) {
  for (const char* part : {"Get", "Current", "Occupancy", "IsCapturing", "CaptureMode", "cuFuncSet", "cuKernelSet",
                           "TensorMapEncode"}) {
    if (has(name, part)) return true;
  }
  return false;
}

// For a call that is not harmless. A wait can make a pool give its memory back.
static MemoryChange memory_change_of(const std::string& name) {
  if (has(name, "Synchronize") || has(name, "Query")) return kMayFree;
  if (!has(name, "Memcpy") && !has(name, "Memset")) return has(name, "Event") ? kNoChange : kMayAllocate;
  return has(name, "Async") ? kNoChange : kMayFree;
}

// Stops in a function that gpudbg has named. Its answer is added to the second parameter, an allocation's size.
static void report_call(const ApiCall& call, const std::string& name) {
  if (!state().reported.count(name)) return;
  std::string parameters(6 * sizeof(Word), '\0');  // They lie on the stack, so what follows them can be read too.
  if (call.parameters) memcpy(parameters.data(), call.parameters, parameters.size());
  Word result = call.has_returned ? *call.result : CUDA_SUCCESS;
  std::string event = "call" + field(name) + field(call.has_returned) + field(result);
  if (Word more = stop(event + fields_of_origin() + field(parameters))) ((Word*)call.parameters)[1] += more;
}

static void report_failure(const ApiCall& call) {
  if (!call.has_returned || !call.result || !*call.result) return;
  bool gives_no_code = has(call.name, "GetError") || has(call.name, "ChannelDesc") || call.name[0] == '_';
  if (!gives_no_code && *call.result != CUDA_ERROR_NOT_READY) stop("failed" + field(call.name) + field(*call.result));
}

static void on_driver_call(const ApiCall& call, Handler handler, const std::string& name) {
  std::unique_lock turn(state().turn, std::try_to_lock);
  if (!turn) {
    WithoutGil waiting;
    turn.lock();
  }
  if (state().is_detached || (!handler && !state().reported.count(name))) return;
  RelaxedCapture relaxed;
  report_call(call, name);
  if (handler) handler(call, name);
}

static void on_call(void*, int domain, uint32_t id, const ApiCall* call) {
  if (is_inside) return;
  bool is_known = domain == kDriverDomain && id < kCallbackIds && names[id];
  Handler handler = is_known ? handlers[id] : nullptr;
  // Without gpudbg, a call that was begun with it is still ended, since its start may have taken the turn.
  static thread_local int begun = 0;
  bool must_end = handler && call->has_returned && begun > 0;
  if (!is_connected() && !must_end) return;
  if (handler) begun += call->has_returned ? -must_end : 1;
  if (domain == kRuntimeDomain) runtime_call = call->has_returned ? nullptr : call->name;
  int programs_errno = errno;
  is_inside = true;
  try {
    if (is_known && state().defers && ends_open_launch[id]) {
      state().memory_changes |= memory_changes[id];
      note_other_call(call->has_returned);
    }
    if (is_known && (handler || !state().is_in_process)) on_driver_call(*call, handler, *names[id]);
    if (reports_failures) report_failure(*call);
  } catch (...) {
    disconnect();
  }
  is_inside = false;
  errno = programs_errno;
}

// Subscribes to the calls, and gives the reason if it cannot. A CUPTI that the program has loaded is preferred.
static std::string subscribe(const char* path, void*& cupti, void*& subscriber) {
  if (!driver_function("cuFuncGetParamInfo")) return "the driver is older than CUDA 12.4";
  if (!path || !strchr(path, '/')) return "GPUDBG_CUPTI names no library";
  cupti = dlopen(strrchr(path, '/') + 1, RTLD_NOW | RTLD_NOLOAD);
  if (!cupti && !(cupti = dlopen(path, RTLD_NOW))) return dlerror();
  if (int error = call_with_words(dlsym(cupti, "cuptiSubscribe"), &subscriber, on_call, nullptr)) {
    return "CUPTI refused it with error " + std::to_string(error) + ", as it does beside a profiler";
  }
  static bool knows_names = false;
  for (uint32_t id = 1; id < kCallbackIds; id++) {
    const char* name = nullptr;
    if (!knows_names && !call_with_words(dlsym(cupti, "cuptiGetCallbackName"), kDriverDomain, id, &name) && name) {
      names[id] = new std::string(name);
      handlers[id] = handler_for(name);
      ends_open_launch[id] = handlers[id] != on_launch && !is_harmless(name);
      memory_changes[id] = memory_change_of(name);
    }
    bool is_wanted = handlers[id] || (state().defers && ends_open_launch[id]);
    if (is_wanted) call_with_words(dlsym(cupti, "cuptiEnableCallback"), 1, subscriber, kDriverDomain, id);
  }
  knows_names = true;
  return "";
}

}  // namespace gpudbg

extern "C" __attribute__((visibility("default"))) int InitializeInjection() try {
  using namespace gpudbg;
  if (is_connected() || !connect_to_gpudbg()) return 1;
  void *cupti = nullptr, *subscriber = nullptr;
  std::string problem = subscribe(getenv("GPUDBG_CUPTI"), cupti, subscriber);
  reports_failures = stop("hello" + field(problem)) && problem.empty();
  for (int domain : {kDriverDomain, kRuntimeDomain}) {
    if (reports_failures) call_with_words(dlsym(cupti, "cuptiEnableDomain"), 1, subscriber, domain);
  }
  return 1;
} catch (...) {
  gpudbg::disconnect();
  return 1;
}
