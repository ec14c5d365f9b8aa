// The socket to gpudbg. After any failure on it the agent is idle, and the program runs on as it would alone.
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "agent.h"

namespace gpudbg {

static Word inode_of(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// The program may have closed the descriptor, and opened a file of its own with the same number.
static bool is_still_ours() { return is_connected() && inode_of(state().socket) == state().socket_inode; }

void disconnect() {
  if (is_still_ours()) close(state().socket);
  state().socket = -1;
  state().counts->has_lost_link = 1;
}

static void disconnect_child() {
  state().counts = &state().own_counts;  // The file is the parent's.
  disconnect();
}

void use_socket(int descriptor) {
  state().unread.clear();
  state().socket_inode = inode_of(descriptor);
  state().socket = descriptor;
  [[maybe_unused]] static int once = pthread_atfork(nullptr, nullptr, disconnect_child);
}

bool connect_to_gpudbg() {
  const char* folder = getenv("GPUDBG_AGENT");
  int folder_descriptor = folder ? open(folder, O_PATH | O_CLOEXEC) : -1;
  if (folder_descriptor < 0) return false;
  // A socket's path can have only 107 bytes, which the folder's own may exceed.
  sockaddr_un address = {AF_UNIX, {}};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder_descriptor);
  int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool connected = descriptor >= 0 && connect(descriptor, (sockaddr*)&address, sizeof address) == 0;
  close(folder_descriptor);
  if (!connected) {
    close(descriptor);
    return false;
  }
  state().folder = folder;
  use_socket(descriptor);
  return true;
}

template <typename Step>
static bool transfer(size_t size, Step step) {
  for (size_t done = 0; done < size;) {
    ssize_t moved = is_still_ours() ? step(done) : 0;
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) {
      disconnect();
      return false;
    }
    done += moved;
  }
  return true;
}

bool send_bytes(const void* data, size_t size) {
  return transfer(size, [&](size_t at) { return send(state().socket, (char*)data + at, size - at, MSG_NOSIGNAL); });
}

bool send_line(const std::string& line) { return send_bytes((line + "\n").data(), line.size() + 1); }

bool receive_bytes(char* data, size_t size) {
  size_t had = state().unread.copy(data, size);
  state().unread.erase(0, had);
  return transfer(size - had, [&](size_t at) { return recv(state().socket, data + had + at, size - had - at, 0); });
}

bool receive_line(std::string& line) {
  std::string& unread = state().unread;
  while (unread.find('\n') == std::string::npos) {
    char piece[4096];
    ssize_t size = 0;
    if (!transfer(1, [&](size_t) { return size = recv(state().socket, piece, sizeof piece, 0); })) return false;
    unread.append(piece, size);
  }
  line = unread.substr(0, unread.find('\n'));
  unread.erase(0, line.size() + 1);
  return true;
}

// A line is a word and then fields: decimal numbers, and bytes as `x` and their hexadecimal digits.
std::string field(Word number) { return " " + std::to_string(number); }

std::string field(const std::string& bytes) {
  std::string text = " x";
  for (unsigned char byte : bytes) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::string fields_of_origin() {
  std::string name = runtime_call ? runtime_call : "";
  return field(gettid()) + field(name.substr(0, name.find('_')));  // Without a suffix such as _ptsz.
}

}  // namespace gpudbg
