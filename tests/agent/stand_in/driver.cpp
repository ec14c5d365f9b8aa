// Stands in for both libcuda and CUPTI, and is compiled with NVIDIA's headers. Device memory is the host's,
// and the kernels of programs/normalise.cu are written again here. In Python, simulated.py runs any other.
#include <cupti.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

using Word = uint64_t;
using Bytes = std::string;
struct CUmod_st {
  bool is_fixed;
  float gain[2];
  const void* image;
};
struct CUfunc_st {
  std::string name;
  CUmodule module;
  std::vector<size_t> sizes;
};
struct CUgraphNode_st {
  CUDA_KERNEL_NODE_PARAMS launch;
  std::vector<Bytes> arguments;
  std::vector<void*> pointers;
};
struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

// With a simulator, `sizes_of` fills in a kernel's parameter sizes and gives their count.
static int (*sizes_of)(const void* image, const char* name, size_t* sizes);
static int (*simulate)(const void* image, const char* name, const unsigned* shape, void** given);
static int waits, launches, events;
static CUpti_CallbackFunc callback;
static std::map<uint32_t, bool> enabled;
static bool all_enabled;
static std::map<Word, size_t> allocations;
static CUresult sticky;
static CUgraph capturing;
constexpr CUresult OK = CUDA_SUCCESS;

#define ID(name) {CUPTI_DRIVER_TRACE_CBID_##name, #name}
static const std::map<uint32_t, const char*> names = {
    ID(cuLaunchKernel), ID(cuLaunchKernelEx), ID(cuModuleLoadData), ID(cuGraphInstantiateWithFlags),
    ID(cuGraphLaunch),  ID(cuMemsetD8_v2),    ID(cuMemAlloc_v2),    ID(cuModuleUnload),
    ID(cuMemFree_v2)};

static CUresult traced(uint32_t id, void* parameters, std::function<CUresult()> work) {
  CUresult result = OK;
  CUpti_CallbackData data = {CUPTI_API_ENTER, names.at(id), parameters, &result};
  if (enabled[id] || all_enabled) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  result = work();
  data.callbackSite = CUPTI_API_EXIT;
  if (enabled[id] || all_enabled) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}
// `p` holds the parameters as the callback has left them, unless the test wants a driver that ignores changes.
#define TRACED(name, work, ...)                                  \
  name##_params given = {__VA_ARGS__}, original = given;         \
  auto& p = getenv("STAND_IN_IGNORES_CHANGES") ? original : given; \
  return traced(CUPTI_DRIVER_TRACE_CBID_##name, &given, [&]() -> CUresult work)

static bool is_mapped(const void* pointer, size_t size) {
  auto after = allocations.upper_bound((Word)pointer);
  return after != allocations.begin() && (--after, (Word)pointer + size <= after->first + after->second);
}
template <typename T>
static T argument(void** pointers, int at) { return *(T*)pointers[at]; }

static void compare(void** given) {
  auto memory = argument<uint32_t*>(given, 0), copy = argument<uint32_t*>(given, 1);
  auto count = argument<uint32_t>(given, 4), *patterns = (uint32_t*)given[5];
  for (Word i = 0; i < argument<Word>(given, 2); i++) {
    if (!count) copy[i] = memory[i];
    for (uint32_t p = 0; p < count && memory[i] != copy[i]; p++) {
      if ((memory[i] & patterns[2 * p]) == patterns[2 * p + 1]) *argument<uint32_t*>(given, 3) = 1;
    }
  }
}

static void keep(unsigned rows, void** given) {
  *argument<Word*>(given, 5) = argument<Word>(given, 6);
  for (unsigned row = 0; row < rows; row++) {
    Word *window = (Word*)given[0] + 4 * row, words = window[1] / 4;
    if (words && !is_mapped((void*)window[0], window[1])) return void(sticky = CUDA_ERROR_ILLEGAL_ADDRESS);
    bool tests = row < argument<uint32_t>(given, 4);
    void* as_one[] = {&window[0], &window[2], &words, given[1], given[2], given[3]};
    if (tests) compare(as_one);
    memcpy((void*)window[tests ? 3 : 2], (void*)window[0], window[1]);
  }
}

// A GPU that lags runs nothing until the host waits for it.
static std::vector<std::function<void()>> queued;
static CUresult drained() {
  for (auto& work : std::exchange(queued, {})) work();
  return sticky;
}

static CUresult enqueue(CUfunction f, void** given, std::function<void(void**)> work) {
  launches++;
  if (sticky) return sticky;
  std::vector<Bytes> arguments;
  for (size_t at = 0; at < f->sizes.size(); at++) arguments.emplace_back((char*)given[at], f->sizes[at]);
  queued.push_back([=]() mutable {
    std::vector<void*> pointers;
    for (Bytes& each : arguments) pointers.push_back(each.data());
    if (!sticky) work(pointers.data());
  });
  if (!getenv("STAND_IN_LAGS")) drained();
  return OK;
}

static CUresult launch(CUfunction f, unsigned blocks, unsigned threads, void** given);

// `shape` is the grid, the block and the shared bytes.
static CUresult launch_shaped(CUfunction f, std::vector<unsigned> shape, void** given) {
  if (f->name == "gpudbg_keep") return enqueue(f, given, [=](void** kept) { keep(shape[1], kept); });
  if (simulate && f->name != "gpudbg_compare") return (CUresult)simulate(f->module->image, f->name.c_str(), shape.data(), given);
  return launch(f, shape[0], shape[3], given);
}

static CUresult run(CUfunction f, int threads, void** given) {
  if (f->name == "gpudbg_compare") return compare(given), OK;
  if (!is_mapped(argument<void*>(given, 0), 8)) return sticky = CUDA_ERROR_ILLEGAL_ADDRESS, OK;
  for (int i = 0; i < threads; i++) {
    if (f->name.find("shrink") != std::string::npos) {
      int& step = argument<int*>(given, 1)[i];
      argument<float*>(given, 0)[i] = i == 1234 && step == 2900 ? -0.25f : 1.0f + i % 7;
      step++;
    } else if (f->name.find("normalise") != std::string::npos) {
      float variance = argument<float*>(given, 1)[i], *y = argument<float*>(given, 2) + i;
      *y = f->module->gain[1] * argument<float*>(given, 0)[i] / sqrtf(f->module->is_fixed ? fabsf(variance) : variance);
      if (std::isnan(*y)) *(uint32_t*)y = 0x7FFFFFFF;
    } else {
      auto views = (float***)given[0];
      ((float*)views[1])[i] = views[0][i % 2][i] + f->module->gain[0];
    }
  }
  return OK;
}

static CUresult launch(CUfunction f, unsigned blocks, unsigned threads, void** given) {
  if (!blocks || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
  if (!capturing) return enqueue(f, given, [=](void** kept) { run(f, blocks * threads, kept); });
  auto* node = capturing->nodes.emplace_back(new CUgraphNode_st{{f, blocks, 1, 1, threads, 1, 1}});
  for (size_t at = 0; at < f->sizes.size(); at++) node->arguments.emplace_back((char*)given[at], f->sizes[at]);
  for (Bytes& each : node->arguments) node->pointers.push_back(each.data());
  node->launch.kernelParams = node->pointers.data();
  return OK;
}

static CUresult allocate(void* result, size_t size, Word at = 0) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED_NOREPLACE : 0);
  void* memory = mmap((void*)at, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  return *(void**)result = memory, OK;
}

extern "C" {
void stand_in_simulate(decltype(sizes_of) sizes, decltype(simulate) run) { sizes_of = sizes, simulate = run; }
// Takes the host's memory for an allocation, in place of any that it overlaps.
void stand_in_adopt(Word address, size_t size) {
  for (auto at = allocations.begin(); at != allocations.end();) {
    at = at->first < address + size && address < at->first + at->second ? allocations.erase(at) : std::next(at);
  }
  allocations[address] = size;
}
int stand_in_stream_waits() { return waits; }
int stand_in_launches_and_events() { return launches + events; }
int stand_in_has_subscriber() { return callback != nullptr; }

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return enabled.clear(), callback = nullptr, CUPTI_SUCCESS; }
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc given, void*) {
  return callback || getenv("STAND_IN_HAS_PROFILER") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : (callback = given, CUPTI_SUCCESS);
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char** name) {
  return names.count(id) ? (*name = names.at(id), CUPTI_SUCCESS) : CUPTI_ERROR_INVALID_PARAMETER;
}
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain, uint32_t id) {
  return enabled[id] = on, CUPTI_SUCCESS;
}
CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain) { return all_enabled = on, CUPTI_SUCCESS; }

CUresult cuInit(unsigned) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  if (void* library = path ? dlopen(path, RTLD_NOW) : nullptr) ((int (*)())dlsym(library, "InitializeInjection"))();
  return OK;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = (CUcontext)1, OK; }
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }  // NVRTC asks.
CUresult cuCtxSetCurrent(CUcontext) { return OK; }
CUresult cuCtxGetId(CUcontext, unsigned long long* id) { return *id = 1, OK; }
CUresult cuCtxGetDevice(CUdevice* device) { return *device = 0, OK; }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return strcpy(name, "stand-in"), OK; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0, OK;
}
CUresult cuCtxSynchronize() { return drained(); }
CUresult cuStreamQuery(CUstream) { return waits++, drained(); }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = (CUcontext)1, OK; }
CUresult cuEventCreate(CUevent* event, unsigned) { return *event = (CUevent)1, OK; }
CUresult cuEventRecord(CUevent, CUstream) { return events++, sticky; }
CUresult cuEventQuery(CUevent) { return events++, drained(); }

// Allocations lie together, far from where the system puts libraries, as a GPU's do.
static CUresult allocate_next(CUdeviceptr* address, size_t size) {
  static Word next = Word{0x7E} << 40;
  CUresult error = allocate(address, size, next);
  next += (size + 0x1FFF) / 0x1000 * 0x1000;
  return error ? error : (allocations[*address] = size, OK);
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  TRACED(cuMemAlloc_v2, { return allocate_next(p.dptr, p.bytesize); }, address, size);
}
CUresult cuMemFree(CUdeviceptr address) { TRACED(cuMemFree_v2, { return (drained(), allocations.erase(p.dptr), OK); }, address); }
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { return allocate(address, size); }
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr at, unsigned long long) {
  return allocate(address, size, at);
}
CUresult cuMemCreate(CUmemGenericAllocationHandle*, size_t, const CUmemAllocationProp* kind, unsigned long long) {
  bool is_right = kind->type == CU_MEM_ALLOCATION_TYPE_PINNED && kind->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return is_right ? OK : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) { return OK; }
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access, size_t) {
  return access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? (allocations[address] = size, OK) : CUDA_ERROR_INVALID_VALUE;
}
static int range_queries;
int stand_in_range_queries() { return range_queries; }
CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  range_queries++;
  if (!is_mapped((void*)address, 1)) return CUDA_ERROR_NOT_FOUND;
  return std::tie(*start, *size) = *--allocations.upper_bound(address), OK;
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return drained() ? sticky : is_mapped((void*)from, size) ? (memcpy(to, (void*)from, size), OK) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  drained();
  return is_mapped((void*)to, size) ? (memcpy((void*)to, from, size), OK) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) {
  TRACED(cuMemsetD8_v2, { return (drained(), is_mapped((void*)to, size)) ? (memset((void*)to, p.uc, size), OK) : CUDA_ERROR_INVALID_VALUE; },
         to, value, size);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  TRACED(cuModuleLoadData, {
    *p.module = new CUmod_st{strstr((const char*)image, "abs.f32") != nullptr};
    (*module)->image = image;
    allocations[(Word)(*module)->gain] = sizeof CUmod_st::gain;
    return OK;
  }, module, image);
}
CUresult cuModuleUnload(CUmodule module) { TRACED(cuModuleUnload, { return p.hmod ? OK : CUDA_ERROR_INVALID_VALUE; }, module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  std::vector<size_t> sizes = {16};
  if (strstr(name, "shrink")) sizes = {8, 8};
  if (strstr(name, "normalise")) sizes = {8, 8, 8};
  if (strstr(name, "gpudbg_compare")) sizes = {8, 8, 8, 8, 4, 256};
  if (strstr(name, "gpudbg_keep")) sizes = {1024, 8, 4, 256, 4, 8, 8};
  if (size_t given[64]; sizes_of && !strstr(name, "gpudbg_")) sizes.assign(given, given + sizes_of(module->image, name, given));
  return *function = new CUfunc_st{name, module, sizes}, OK;
}
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  return strcmp(name, "gain") ? CUDA_ERROR_NOT_FOUND : (*address = (Word)module->gain, *size = sizeof module->gain, OK);
}
CUresult cuFuncGetName(const char** name, CUfunction function) { return *name = function->name.c_str(), OK; }
CUresult cuFuncGetModule(CUmodule* module, CUfunction function) { return *module = function->module, OK; }
CUresult cuFuncGetParamInfo(CUfunction function, size_t at, size_t* offset, size_t* size) {
  return at < function->sizes.size() ? (*offset = 8 * at, *size = function->sizes[at], OK) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz,
                        unsigned shared, CUstream stream, void** pointers, void** extra) {
  TRACED(cuLaunchKernel, { return launch_shaped(p.f, {x, y, z, tx, ty, tz, shared}, pointers); }, f, x, y, z, tx, ty, tz, shared, stream, pointers, extra);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** pointers, void** extra) {
  TRACED(cuLaunchKernelEx, { return launch(p.f, config->gridDimX, config->blockDimX, pointers); }, config, f, pointers, extra);
}

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return capturing = new CUgraph_st, OK; }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) { return *graph = capturing, capturing = nullptr, OK; }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, OK;
}
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return *graph = new CUgraph_st, OK; }
CUresult cuGraphClone(CUgraph* clone, CUgraph graph) { return *clone = new CUgraph_st(*graph), OK; }
// The nodes are listed backwards, so that only their edges give the order.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes) std::copy(graph->nodes.rbegin(), graph->nodes.rend(), nodes);
  return *count = graph->nodes.size(), OK;
}
CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData*, size_t* count) {
  *count = graph->nodes.size() - 1;
  for (size_t at = 0; from && at < *count; at++) from[at] = graph->nodes[at], to[at] = graph->nodes[at + 1];
  return OK;
}
CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) { return *type = CU_GRAPH_NODE_TYPE_KERNEL, OK; }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* given) { return *given = node->launch, OK; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  TRACED(cuGraphInstantiateWithFlags, { return (*p.phGraphExec = new CUgraphExec_st{*graph}, OK); }, executable, graph, flags);
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  TRACED(cuGraphLaunch, {
    for (auto* node : p.hGraph->nodes) {
      launch(node->launch.func, node->launch.gridDimX, node->launch.blockDimX, node->launch.kernelParams);
    }
    return OK;
  }, executable, stream);
}
}
