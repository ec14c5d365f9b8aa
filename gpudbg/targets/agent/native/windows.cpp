// Tests on the device what a launch writes. The memory behind its pointers is copied first and compared afterwards,
// because a framework's allocation also holds other tensors and old data, and only what changed is this launch's.
#include <algorithm>
#include <array>
#include <chrono>
#include <unordered_map>

#include "agent.h"

asm(".pushsection .rodata\ngpudbg_compare_ptx:\n.incbin \"compare.ptx\"\n.byte 0\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const char gpudbg_compare_ptx[];

namespace gpudbg {

constexpr Word kLargestWindow = Word{1} << 30, kLowestPointer = Word{1} << 32, kHighestPointer = Word{1} << 48;
constexpr size_t kMostAnswers = 1 << 14;

struct Workspace {
  CUfunction compare = nullptr;
  volatile uint32_t* matched = nullptr;  // In pinned memory.
  Range copies;
};

// Gives the current context's. It is null when the comparing kernel cannot be loaded.
static Workspace* workspace() {
  static auto* by_context = new std::map<Word, Workspace>;
  Word context = 0;
  if (DRIVER(cuCtxGetId, nullptr, &context)) return nullptr;
  auto [entry, is_new] = by_context->try_emplace(context);
  Workspace& space = entry->second;
  CUmodule module;
  if (is_new && !DRIVER(cuModuleLoadData, &module, gpudbg_compare_ptx) &&
      !DRIVER(cuMemHostAlloc, &space.matched, sizeof *space.matched, CU_MEMHOSTALLOC_DEVICEMAP)) {
    DRIVER(cuModuleGetFunction, &space.compare, module, "gpudbg_compare");
  }
  return space.compare ? &space : nullptr;
}

// Mappings that follow each other in one reserved range count as one allocation, as in PyTorch's expandable segments.
Range allocation_at(Word address) {
  Range found, reserved, next;
  if (DRIVER(cuMemGetAddressRange_v2, &found.address, &found.size, address)) return {};
  DRIVER(cuPointerGetAttribute, &reserved.address, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
  DRIVER(cuPointerGetAttribute, &reserved.size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address);
  for (Word end = found.address + found.size; end < reserved.address + reserved.size; end += next.size) {
    if (end - address > kLargestWindow || DRIVER(cuMemGetAddressRange_v2, &next.address, &next.size, end)) break;
    found.size += next.size;
  }
  return found;
}

// A framework's arguments hold many stray words, and asking the driver about them all would double a launch's cost.
// So the answers are kept, but only while every call that could change them is followed.
static Range known_allocation_at(Word address) {
  static auto& known = *new std::array<std::unordered_map<Word, Range>, 2>;
  auto& [strays, pointers] = known;
  if (state().memory_changes) {
    if (state().memory_changes.exchange(kNoChange) & kMayAllocate) strays.clear();
    pointers.clear();
  }
  if (strays.count(address)) return {};
  if (auto kept = pointers.find(address); kept != pointers.end()) return kept->second;
  Range found = allocation_at(address);
  auto& answers = found.size ? pointers : strays;
  if (answers.size() == kMostAnswers) answers.clear();
  return answers[address] = found;
}

// Gives the agent's copies another size. They are empty if the GPU has no room.
bool resize_copies(Range& copies, Word size) {
  if (copies.size) DRIVER(cuMemFree_v2, copies.address);
  copies = {};
  state().memory_changes |= kMayAllocate;
  if (DRIVER(cuMemAlloc_v2, &copies.address, size)) return false;
  copies.size = size;
  return true;
}

// Lists the aligned words of the arguments that could be addresses, in order. A TMA descriptor begins with one.
static std::vector<Word> pointers_of(const Launch& launch) {
  std::vector<Word> pointers;
  for (const std::string& argument : launch.arguments) {
    for (size_t at = 0; at + sizeof(Word) <= argument.size(); at += sizeof(Word)) {
      Word word;
      memcpy(&word, &argument[at], sizeof word);
      if (word >= kLowestPointer && word < kHighestPointer) pointers.push_back(word);
    }
  }
  std::sort(pointers.begin(), pointers.end());
  pointers.erase(std::unique(pointers.begin(), pointers.end()), pointers.end());
  return pointers;
}

// Each window runs from a pointer to the end of its allocation. Gives their total size.
Word choose_windows(const Launch& launch, bool& is_cut) {
  Word total = 0, covered = 0, context = 0;
  state().windows.clear();
  static Word last_context = 0;
  DRIVER(cuCtxGetId, nullptr, &context);
  if (std::exchange(last_context, context) != context || !state().defers) state().memory_changes |= kMayAllocate;
  for (Word pointer : pointers_of(launch)) {
    Range allocation = pointer < covered ? Range{} : known_allocation_at(pointer);
    if (!allocation.size) continue;
    Word start = pointer / 8 * 8, size = (allocation.address + allocation.size - start + 3) / 4 * 4;
    is_cut |= size > kLargestWindow;
    size = std::min(size, kLargestWindow);
    state().windows.push_back({start, size, total, start});
    total += (size + 255) / 256 * 256;
    covered = start + size;
  }
  return total;
}

static CUresult run_compare(Workspace& space, const std::vector<Pattern>& wanted, CUstream stream) {
  Pattern patterns[kMostPatterns] = {};
  uint32_t count = std::copy(wanted.begin(), wanted.end(), patterns) - patterns;
  for (Window window : state().windows) {
    Word words = window.size / 4, blocks = std::min((words + kThreads - 1) / kThreads, kMostBlocks);
    void* arguments[] = {&window.address, &window.copy, &words, &space.matched, &count, patterns};
    CUresult error = DRIVER(cuLaunchKernel, space.compare, blocks, 1, 1, kThreads, 1, 1, 0, stream, arguments, nullptr);
    if (error) return error;
  }
  return CUDA_SUCCESS;
}

bool copy_windows(const Launch& launch) {
  Workspace* space = workspace();
  if (!space) return false;
  Range& copies = space->copies;
  bool is_cut = false;
  Word total = choose_windows(launch, is_cut);
  state().counts->cut += is_cut;
  if (total > copies.size && !resize_copies(copies, total + total / 4)) return false;
  for (Window& window : state().windows) window.copy += copies.address;
  *space->matched = 0;
  return run_compare(*space, {}, launch.stream) == CUDA_SUCCESS;
}

// Waits for the launch. Gives its error, or CUDA_ERROR_NOT_READY when it takes too long.
CUresult test_windows(const Launch& launch, bool& matched) {
  Workspace* space = workspace();
  if (!space) return CUDA_ERROR_INVALID_CONTEXT;
  if (CUresult error = run_compare(*space, launch.kernel->patterns, launch.stream)) return error;
  auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  CUresult result;
  do result = DRIVER(cuStreamQuery, launch.stream);
  while (result == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline);
  matched = result == CUDA_SUCCESS && *space->matched;
  return result;
}

}  // namespace gpudbg
