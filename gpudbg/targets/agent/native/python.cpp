// What the agent needs of Python when gpudbg is in the same process. It links to none, and finds the functions by name.
#include "agent.h"

namespace gpudbg {

// Calls a function of Python's that takes and gives pointers or integers.
#define PYTHON(Result, name, ...) \
  call_python<Result>([] { static void* found = dlsym(RTLD_DEFAULT, #name); return found; }(), ##__VA_ARGS__)

template <typename Result, typename... Arguments>
static Result call_python(void* function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

WithoutGil::WithoutGil() {
  if (state().is_in_process && PYTHON(int, PyGILState_Check)) thread_ = PYTHON(void*, PyEval_SaveThread);
}

WithoutGil::~WithoutGil() {
  if (thread_) PYTHON(void, PyEval_RestoreThread, thread_);
}

// Gives the file of a code object, or null if that is a library's. The object is kept, so its address stays its own.
static const std::string* users_file_of(void* code) {
  static auto& files = *new std::map<void*, const std::string*>;
  auto [entry, is_new] = files.try_emplace(code);
  if (!is_new) return entry->second;
  PYTHON(void, Py_IncRef, code);
  void* name = PYTHON(void*, PyObject_GetAttrString, code, "co_filename");
  void* bytes = name ? PYTHON(void*, PyUnicode_EncodeFSDefault, name) : nullptr;
  std::string file = bytes ? PYTHON(const char*, PyBytes_AsString, bytes) : "";
  if (!bytes) PYTHON(void, PyErr_Clear);
  for (void* each : {name, bytes}) PYTHON(void, Py_DecRef, each);
  for (const char* part : {"-packages/", "/lib/python", "<frozen", "<eval_with_key", "/torchinductor_"}) {
    if (file.find(part) != std::string::npos) return nullptr;
  }
  return entry->second = new std::string(file);
}

static PythonLine users_line_in(void* thread) {
  PythonLine found;
  for (void* frame = PYTHON(void*, PyThreadState_GetFrame, thread); frame;) {
    void* code = PYTHON(void*, PyFrame_GetCode, frame);
    if ((found.file = users_file_of(code))) found.line = PYTHON(int, PyFrame_GetLineNumber, frame);
    void* outer = found.file ? nullptr : PYTHON(void*, PyFrame_GetBack, frame);
    for (void* each : {code, std::exchange(frame, outer)}) PYTHON(void, Py_DecRef, each);
  }
  return found;
}

// A backward pass launches from a thread with no Python frames, while the attaching thread waits in `backward()`.
PythonLine python_line() {
  if (!state().is_in_process) return {};
  int before = PYTHON(int, PyGILState_Ensure);
  bool collects = PYTHON(int, PyGC_Disable);  // A collection could free an open launch's memory unseen.
  PythonLine found = users_line_in(PYTHON(void*, PyThreadState_Get));
  if (!found.file) found = users_line_in(state().python_thread);
  if (collects) PYTHON(int, PyGC_Enable);
  PYTHON(void, PyGILState_Release, before);
  return found;
}

}  // namespace gpudbg
