// The loop of programs/normalise.cu on the driver's own interface: `host PTX [HOW [FIRST_STEP]]`.
#include <cuda.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

int main(int count, char** words) {
  constexpr int kCells = 4096, kBytes = 4 * kCells, kLast = 2920;
  const int first_step = count > 3 ? atoi(words[3]) : 2880;
  std::string how = count > 2 ? words[2] : "";
  static char ptx[1 << 16];
  if (read(open(words[1], O_RDONLY), ptx, sizeof ptx) <= 0) return 2;
  cuInit(0);
  CUmodule module;
  CUfunction shrink, normalise, gather;
  cuModuleLoadData(&module, std::string(ptx).c_str());
  cuModuleGetFunction(&shrink, module, "_Z6shrinkPfPi");
  cuModuleGetFunction(&normalise, module, "_Z9normalisePKfS0_Pf");
  cuModuleGetFunction(&gather, module, "_Z6gather5Views");
  CUdeviceptr x, variance, y, step, views[2], gain;
  for (CUdeviceptr* each : {&x, &variance, &y, &step, &views[0], &views[1]}) cuMemAlloc(each, kBytes);
  static float values[kCells], gains[2] = {3, 2};
  static int steps[kCells];
  for (int i = 0; i < kCells; i++) values[i] = 1 + i * 0.001f, steps[i] = first_step;
  CUdeviceptr rows[2] = {x, y};
  size_t size;
  cuModuleGetGlobal(&gain, &size, module, "gain");
  cuMemcpyHtoD(gain, gains, size);
  if (how != "unset") cuMemcpyHtoD(x, values, kBytes);
  cuMemcpyHtoD(step, steps, kBytes);
  cuMemcpyHtoD(views[0], rows, sizeof rows);
  if (how == "memset") cuMemsetD8(x + 64, 0, 64);  // The stray memset.
  if (how == "failed-call") cuMemsetD8(8, 0, 8);
  if (how == "fault") x = 8;

  auto one_step = [&] {
    void *first[] = {&variance, &step}, *second[] = {&x, &variance, &y}, *third[] = {views};
    CUlaunchConfig config = {kCells / 128, 1, 1, 128, 1, 1};
    cuLaunchKernel(shrink, kCells / 128, 1, 1, 128, 1, 1, 0, nullptr, first, nullptr);
    cuLaunchKernelEx(&config, normalise, second, nullptr);  // The launch.
    cuLaunchKernel(gather, kCells / 128, 1, 1, 128, 1, 1, 0, nullptr, third, nullptr);
  };
  CUgraph graph;
  CUgraphExec executable = nullptr;
  if (how == "warm-graph") one_step();
  if (how == "graph" || how == "warm-graph") {
    cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL);
    one_step();
    cuStreamEndCapture(nullptr, &graph);
    cuGraphInstantiateWithFlags(&executable, graph, 0);
  }
  int own_file = -1;
  for (int i = first_step; i < kLast; i++) {
    executable ? (void)cuGraphLaunch(executable, nullptr) : one_step();
    if (how == "send" && i == 2900 && (creat("passed-on", 0600), true)) pause();
    if (how == "receive" && i == first_step) {  // As from an all-reduce with the rank above.
      while (access("passed-on", F_OK)) usleep(1000);
      values[7] = __builtin_nanf("");
      cuMemcpyHtoD(x, values, kBytes);
    }
    if (i > first_step) continue;
    if (how == "crash") abort();
    if (how == "hang") pause();
    if (how == "fork" && !fork()) one_step(), _exit(0);
    if (how == "fork") wait(nullptr);
    if (CUmodule other; how == "unload") cuModuleLoadData(&other, ptx), cuModuleUnload(other);
    for (int descriptor = 3; how == "reuse" && descriptor < 16; descriptor++) {
      own_file = own_file < 0 ? open("own", O_RDWR | O_CREAT, 0600) : own_file;
      dup2(own_file, descriptor);
    }
  }
  cuMemcpyDtoH(steps, step, kBytes);
  printf("%d steps\n", steps[0] - first_step);
  return steps[0] != kLast;
}
