// A tap is known by a hash of its stage's name and its expression's text, white space aside.
// gpudbg/instrument/taps.py computes the same.
#pragma once

#include "tap_platform.h"

namespace gpudbg {

constexpr u32 kMaxVariables = 16;

struct Keys {
  u64 stage;
  u64 variables[kMaxVariables];
  u32 count;
};

// FNV-1a.
constexpr u64 kEmptyHash = 0xcbf29ce484222325;
GPUDBG_CONSTEXPR u64 mix(u64 hash, u64 value) { return (hash ^ value) * 0x100000001b3; }

// `arguments` is the text of all the macro's arguments, the stage's name first.
GPUDBG_CONSTEXPR Keys keys_of(const char* stage, const char* arguments) {
  Keys keys{kEmptyHash, {}, 0};
  for (; *stage; stage++) keys.stage = mix(keys.stage, u8(*stage));
  keys.stage = mix(keys.stage, 0);
  int depth = 0;
  bool quoted = false;
  for (; *arguments; arguments++) {
    const char character = *arguments;
    if (character == '"' && keys.count == 0) quoted = !quoted;
    if (quoted || character == ' ') continue;
    depth += (character == '(') - (character == ')');
    const bool separates = character == ',' && depth == 0;
    keys.count += separates;
    if (keys.count == 0 || keys.count > kMaxVariables) continue;
    u64& key = keys.variables[keys.count - 1];
    if (character == '+' && key == keys.stage) continue;  // `+BK` is how to tap a constant that has no address.
    key = separates ? keys.stage : mix(key, u8(character));
  }
  return keys;
}

}  // namespace gpudbg
