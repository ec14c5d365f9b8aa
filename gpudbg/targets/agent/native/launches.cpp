// What happens before and after each launch, whether the program makes it or a graph does.
#include <cxxabi.h>

#include "agent.h"

namespace gpudbg {

static std::string demangled(const std::string& symbol) {
  char* name = symbol.rfind("_Z", 0) == 0 ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr;
  std::string text = name ? name : symbol;
  free(name);
  return text;
}

// Tells gpudbg, once for each reason, that some launches are not followed or not tested.
void report_gap(const std::string& why) {
  if (state().gaps.insert(why).second) stop("gap" + field(why));
}

// The handle may be a CUfunction or a CUkernel.
static bool describe(CUfunction handle, Kernel& kernel) {
  const char* symbol = nullptr;
  CUmodule module;
  kernel.function = handle;
  if (DRIVER(cuFuncGetModule, &module, handle) || DRIVER(cuFuncGetName, &symbol, handle)) {
    kernel.in_library = (CUkernel)handle;
    if (DRIVER(cuKernelGetFunction, &kernel.function, handle)) return false;
    if (DRIVER(cuFuncGetName, &symbol, kernel.function)) return false;
  }
  kernel.symbol = symbol;
  for (size_t offset, size;;) {
    CUresult error = DRIVER(cuFuncGetParamInfo, kernel.function, kernel.argument_sizes.size(), &offset, &size);
    if (error) return error == CUDA_ERROR_INVALID_VALUE;  // That is how the list ends.
    kernel.argument_offsets.push_back(offset);
    kernel.argument_sizes.push_back(size);
  }
}

// At a kernel's first launch, gpudbg says what it wants of it.
Kernel* kernel_of(CUfunction handle) {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, &context);
  auto known = state().by_handle.find({context, handle});
  if (known != state().by_handle.end()) return known->second;
  Kernel kernel;
  kernel.id = state().kernels.size();
  if (!describe(handle, kernel)) {
    report_gap("the driver would not describe a kernel, so its launches were not followed");
    return nullptr;
  }
  Kernel* earlier = state().earlier.count({context, handle}) ? state().earlier[{context, handle}] : nullptr;
  if (earlier && earlier->function == kernel.function && earlier->symbol == kernel.symbol &&
      earlier->argument_sizes == kernel.argument_sizes) {
    return state().by_handle[{context, handle}] = earlier;
  }
  kernel.launches = &state().launches_by_symbol[kernel.symbol];
  Kernel* kept = state().by_handle[{context, handle}] = state().kernels.emplace_back(new Kernel(kernel));
  stop("kernel" + field(kept->id) + field((Word)kept->function) + field(kept->symbol) + field(demangled(kept->symbol)));
  return kept;
}

// The program gives a pointer to each argument, or else one buffer among the `extra` options.
static bool copy_arguments(Launch& launch, void** pointers, void** extra) {
  const Kernel& kernel = *launch.kernel;
  const char* buffer = nullptr;
  size_t buffer_size = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char*)extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) buffer_size = *(size_t*)extra[1];
  }
  for (size_t at = 0; at < kernel.argument_sizes.size(); at++) {
    size_t offset = kernel.argument_offsets[at], size = kernel.argument_sizes[at];
    const void* source = pointers ? pointers[at] : buffer && offset + size <= buffer_size ? buffer + offset : nullptr;
    if (!source) return false;
    launch.arguments.emplace_back((const char*)source, size);
  }
  return true;
}

static std::string fields_of(const Launch& launch, CUresult result) {
  std::string text = field(launch.kernel->id) + field(launch.number) + field(launch.own_number) + field(result) +
                     field(launch.in_graph) + field((Word)launch.stream) + fields_of_origin() + field(launch.shared) +
                     field(launch.cooperative);
  for (const unsigned* sizes : {launch.grid, launch.block, launch.cluster}) {
    text += field(sizes[0]) + field(sizes[1]) + field(sizes[2]);
  }
  for (const std::string& argument : launch.arguments) text += field(argument);
  return text;
}

Watch before_launch(Launch& launch, void** pointers, void** extra) {
  Kernel* kernel = launch.kernel = is_connected() ? kernel_of(launch.handle) : nullptr;
  if (!kernel) return Watch::kNothing;
  launch.number = state().counts->launches++;
  launch.own_number = (*kernel->launches)++;
  if (!kernel->stops && (kernel->patterns.empty() || state().tests_have_ended)) return Watch::kNothing;
  if (!copy_arguments(launch, pointers, extra)) {
    report_gap("the arguments of a launch could not be read");
    return Watch::kNothing;
  }
  if (kernel->stops) {
    // Earlier work ends before the stop, so that gpudbg never waits here for a peer that waits for gpudbg.
    CUresult earlier = DRIVER(cuCtxSynchronize);
    return stop("entry" + fields_of(launch, earlier)) ? Watch::kExit : Watch::kNothing;
  }
  launch.caller = python_line();
  if (begin_deferred(launch)) return Watch::kDeferred;
  settle_deferred();
  if (state().tests_have_ended) return Watch::kNothing;
  if (copy_windows(launch)) return Watch::kWrites;
  report_gap("some launches were not tested, because the GPU had no room for a copy of their memory, or had faulted");
  return Watch::kNothing;
}

void after_launch(const Launch& launch, Watch watch, CUresult result) {
  if (watch == Watch::kExit) stop("exit" + fields_of(launch, result ? result : DRIVER(cuCtxSynchronize)));
  if (watch == Watch::kDeferred) end_deferred(launch, result);
  if (watch != Watch::kWrites) return;
  bool matched = false;
  if (!result) result = test_windows(launch, matched);
  end_test(launch, result, matched);
}

void end_test(const Launch& launch, CUresult result, bool matched) {
  state().counts->tested += result == CUDA_SUCCESS;
  if (result == CUDA_ERROR_NOT_READY) {
    state().tests_have_ended = true;  // The copy is still in use.
    report_gap("launch " + std::to_string(launch.number) + " ran for over 10 s, so it and later ones were not tested");
  } else if (result || matched) {
    state().caller = launch.caller;
    stop((result ? "exit" : "match") + fields_of(launch, result));
  }
}

CUresult submit(const Launch& launch, void** pointers, void** extra) {
  CUlaunchAttribute attributes[2] = {};
  auto &grid = launch.grid, &block = launch.block, &cluster = launch.cluster;
  CUlaunchConfig config = {grid[0], grid[1], grid[2], block[0], block[1], block[2], launch.shared, launch.stream};
  config.attrs = attributes;
  if (cluster[0]) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  }
  if (launch.cooperative) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[config.numAttrs++].value.cooperative = 1;
  }
  return DRIVER(cuLaunchKernelEx, &config, launch.handle, pointers, extra);
}

}  // namespace gpudbg
