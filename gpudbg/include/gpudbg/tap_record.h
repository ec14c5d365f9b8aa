// What a tap does in a watched block.
//
// First it takes a snapshot of all its variables, with as little as possible before that: any delay can cure the
// race that is being hunted. Only then does it count the iteration and find room in the log.
//
// For an array that the block shares, each group of lanes records its own view and then takes a ticket. No lane
// leaves before its group has the ticket, so the view with the first ticket holds nothing written after the stage.
#pragma once

#include "tap_keys.h"
#include "tap_log.h"
#include "tap_types.h"

namespace gpudbg {

constexpr u32 kNone = ~0u;
constexpr u32 kLargestInRegisters = 1024;  // In bytes.
constexpr u32 kMostSnapshotWords = 128;    // For each lane: 16 KiB a warp. The rest of a view is read a moment later.

GPUDBG_CONSTEXPR u32 words_in(u64 bytes) { return u32((bytes + 3) / 4); }
GPUDBG_CONSTEXPR u64 least(u64 a, u64 b) { return a < b ? a : b; }

// All that an unwatched block pays.
GPUDBG_INLINE bool may_be_watched() {
  const u32 bit = u32(block_number()) % kFilterBits;
  return __builtin_expect(read_only(gpudbg_taps_v1.control.filter[bit / 32]) >> bit % 32 & 1, 0);
}

struct Facts {
  u32 size, element_size;
  bool pointer, scalar;
};

// What one lane is to record.
struct View {
  u32 bytes;
  bool own;
};

// Where a variable is, and this lane's part of what it held on arrival.
struct Source {
  const u8* address;
  Space space;
  View view;
  const u32* words;
  u32 count;
};

GPUDBG_INLINE View view_for(const Wanted& wanted, Facts facts, Space space) {
  const u64 asked = u64(wanted.amount) * (wanted.flags & Wanted::kInElements ? facts.element_size : 1);
  const bool whole = wanted.flags & Wanted::kWhole;
  const u64 bytes = facts.pointer ? (whole ? 0 : least(asked, 1u << 31)) : whole ? facts.size : least(asked, facts.size);
  const u32 own_when = facts.scalar ? Wanted::kOwnView | Wanted::kOwnViewIfScalar : Wanted::kOwnView;
  return {u32(bytes), space == kThread || (wanted.flags & own_when)};
}

// The next entry with this key, from `at` on.
GPUDBG_INLINE u32 find_wanted(u64 key, u32 at) {
  for (;; at++) {
    const u64 found = gpudbg_taps_v1.control.wanted[at % kTableSize].key;
    if (found == key || !found) return found ? at % kTableSize : kNone;
  }
}

GPUDBG_INLINE u32 find_slot() {
  const Control& control = gpudbg_taps_v1.control;
  const u64 block = block_number();
  u32 low = 0;
  for (u32 high = control.ranges; high - low > 1;) {
    const u32 middle = (low + high) / 2;
    (control.range[middle].first <= block ? low : high) = middle;
  }
  const Range& range = control.range[low];
  const bool is_watched = block - range.first < range.count && block_size() == control.block_size;
  return is_watched ? range.slot + u32(block - range.first) : kNone;
}

// Copies `count` of the words `first`, `first + step`, ... of a view to `to[0]`, `to[to_step]`, ...
GPUDBG_INLINE void copy_words(u32* to, u32 to_step, const u8* from, u32 bytes, u32 first, u32 step, u32 count) {
  if (((u64)from | bytes) % 4 == 0) {
    const u32* words = reinterpret_cast<const u32*>(from) + first;
    u32 i = 0;
    GPUDBG_ROLLED
    for (; i + 4 <= count; i += 4, words += 4 * step) {
      const u32 a = words[0], b = words[step], c = words[2 * step], d = words[3 * step];
      to[i * to_step] = a, to[(i + 1) * to_step] = b, to[(i + 2) * to_step] = c, to[(i + 3) * to_step] = d;
    }
    GPUDBG_ROLLED
    for (; i < count; i++, words += step) to[i * to_step] = *words;
    return;
  }
  GPUDBG_ROLLED
  for (u32 i = 0; i < count; i++) {
    const u32 start = 4 * (first + i * step);
    u32 word = 0;
    for (u32 k = 0; k < 4 && start + k < bytes; k++) word |= u32(from[start + k]) << 8 * k;
    to[i * to_step] = word;
  }
}

// A lane takes all the words of its own view, and every so many of one that its group shares.
struct Share {
  u32 first, step, count;
};

GPUDBG_INLINE Share share_of(View view, Group group) {
  const u32 first = view.own ? 0 : group.rank(), step = view.own ? 1 : group.size();
  return {first, step, (words_in(view.bytes) + step - 1 - first) / step};
}

GPUDBG_COLD void take_snapshot(Source& source, u32* words, u32 capacity, u64 key, Facts facts, Group group) {
  const u32 at = find_wanted(key, u32(key));
  if (at == kNone) return;
  source.view = view_for(gpudbg_taps_v1.control.wanted[at], facts, source.space);
  const Share share = share_of(source.view, group);
  source.words = words;
  source.count = u32(least(share.count, capacity));
  copy_words(words, 1, source.address, source.view.bytes, share.first, share.step, source.count);
}

GPUDBG_INLINE void write_view(u32* to, const Source& source, View view, Group group) {
  if (source.space == kNowhere) return;
  const Share share = share_of(view, group);
  const u32 taken = source.view.bytes == view.bytes && source.view.own == view.own ? source.count : 0;
  to += view.own ? group.rank() * words_in(view.bytes) : share.first;
  GPUDBG_ROLLED
  for (u32 i = 0; i < taken; i++) to[i * share.step] = source.words[i];
  copy_words(to + taken * share.step, share.step, source.address, view.bytes, share.first + taken * share.step,
             share.step, share.count - taken);
}

// Puts the group's views in the heap, and gives their place.
GPUDBG_INLINE u32 store(const Source& source, View view, Group group) {
  Log& log = gpudbg_taps_v1;
  const u64 words = u64(words_in(view.bytes)) * (view.own ? group.size() : 1);
  const u64 start = group.rank() == 0 ? atomicAdd(&log.totals.words, words) : 0;
  const u32 payload = group.of_leader(start + words <= kHeapWords ? u32(start) : kNone);
  if (payload != kNone) write_view(log.heap + payload, source, view, group);
  return payload;
}

#if defined(GPUDBG_CPU) && !defined(GPUDBG_TAP_BY_WARPS)
// Every thread is a group here, and of an array that they share a visit needs only its first view and its last.
inline u32 store(const Source& source, View view, Group group, u32 iteration, Latest& latest) {
  if (view.own || !source.address) return store(source, view, group);
  const u32 visit = iteration + 1;
  const bool is_first = visit > latest.begun;
  if (is_first) latest.begun = visit;
  if (latest.bytes == view.bytes && view.bytes) {
    u32* kept = gpudbg_taps_v1.heap + latest.payload;
    if (latest.replaceable_in != visit) latest.replaceable_in = 0;
    if (latest.replaceable_in) __builtin_memcpy(kept, source.address, view.bytes);
    if (__builtin_memcmp(kept, source.address, view.bytes) == 0) return latest.payload;
  }
  const u32 payload = store(source, view, group);
  if (payload != kNone) latest = {payload, view.bytes, latest.begun, is_first ? 0 : visit};
  return payload;
}
#else
GPUDBG_INLINE u32 store(const Source& source, View view, Group group, u32, Latest&) {
  return store(source, view, group);
}
#endif

GPUDBG_INLINE void publish(Record record, u64 lanes) {
  Log& log = gpudbg_taps_v1;
  const u64 ticket = record.payload == kNone ? kRecords : atomicAdd(&log.totals.records, 1ull);
  if (ticket < kRecords) {
    log.records[ticket] = record;
    if (!kOneThreadAtATime) __threadfence();
    *(volatile u64*)&log.records[ticket].lanes = lanes;
    return;
  }
  if (record.payload == kNone) atomicAdd(&log.totals.records, 1ull);
  atomicMax(&log.totals.highest_iteration, record.iteration);
  atomicMax(&log.lost[record.slot], ~record.iteration);
}

GPUDBG_INLINE bool is_same(Group group, u32 value) { return group.all(value == group.of_leader(value)); }

GPUDBG_COLD void record_one(const Wanted& wanted, u32 slot, const Source& source, Facts facts, u32 type, Group group) {
  Log& log = gpudbg_taps_v1;
  const Control& control = log.control;
  u32* counters = log.counters + (slot * control.taps + wanted.number) * (control.block_size + sizeof(Latest) / 4);
  Record record{};
  record.iteration = counters[thread_number()]++;
  // The clock runs through unwatched iterations too, so that passes over different ones can be put in order.
  record.clock = group.of_leader(group.rank() == 0 ? atomicAdd(&log.clock[slot], group.size()) : 0);
  const bool is_due = record.iteration >= control.first_iteration && record.iteration <= control.last_iteration;
  if (group.all(!is_due)) return;

  View view = view_for(wanted, facts, source.space);
  view.own = !group.all(!view.own);
  Latest& latest = *reinterpret_cast<Latest*>(counters + control.block_size);
  record.payload = store(source, view, group, record.iteration, latest);
  record.detail = view.own ? words_in(view.bytes) : u32(u64(source.address));
  record.slot = u16(slot), record.first_thread = u16(thread_number() - group.lane());
  record.tap = u8(wanted.number), record.type = u8(type), record.space = source.space, record.own_view = view.own;
  const bool agree = is_same(group, record.iteration) && is_same(group, record.detail) && is_same(group, source.space);
  if (view.own && record.payload != kNone) record.payload += group.rank() * record.detail;
  group.finish_accesses();
  if (agree ? group.rank() == 0 : is_due) publish(record, agree ? group.lanes : 1ull << group.lane());
  group.finish_accesses();
}

// Whether `key` is what reached this tap first.
GPUDBG_INLINE bool mark_seen(const Wanted& wanted, u64 key) {
  u64& seen = gpudbg_taps_v1.totals.seen[wanted.number];
  const u64 known = seen ? seen : atomicCAS(&seen, 0ull, key);
  return !known || known == key;
}

GPUDBG_COLD void record_all(u64 key, u32 slot, const Source& source, Facts facts, u32 type, Group group) {
  for (u32 at = find_wanted(key, u32(key)); at != kNone; at = find_wanted(key, at + 1)) {
    const Wanted& wanted = gpudbg_taps_v1.control.wanted[at];
    mark_seen(wanted, key);
    record_one(wanted, slot, source, facts, type, group);
  }
}

// Notes that the stage was reached, and gives the block's slot. A stage with nothing to record has its visits
// counted by one of its macros, since there may be several in a row.
GPUDBG_COLD u32 enter_stage(u64 stage, u64 macro, Group group) {
  const u32 at = find_wanted(stage, u32(stage));
  const u32 slot = at == kNone ? kNone : find_slot();
  if (slot == kNone) return kNone;
  const Wanted& wanted = gpudbg_taps_v1.control.wanted[at];
  gpudbg_taps_v1.totals.record_capacity = kRecords;
  gpudbg_taps_v1.totals.word_capacity = kHeapWords;
  if (group.all(mark_seen(wanted, macro)) && !(wanted.flags & Wanted::kOnlyMark)) {
    record_one(wanted, slot, Source{nullptr, kNowhere, {}, nullptr, 0}, Facts{}, 0, group);
  }
  return slot;
}

GPUDBG_COLD void copy_name(char* to, const char* signature) {
  while (*signature && *signature++ != '=') continue;
  GPUDBG_ROLLED
  for (u32 i = 0; i < kNameLength && signature[i]; i++) to[i] = signature[i];
}

// Enters a type in the log's table, and gives its place there.
template <class Element, class Storage, u32... Sizes>
GPUDBG_INLINE u32 describe(ArrayOf<Element, Storage, Extents<Sizes...>>, Facts facts) {
  u64 key = mix(mix(kEmptyHash, u64(signature<Element>())), facts.pointer);
  ((key = mix(key, Sizes)), ...);
  constexpr u32 kUnknownType = kTableSize - 1;  // Stays empty.
  GPUDBG_ROLLED
  for (u32 tries = 0; tries < kUnknownType; tries++) {
    const u32 at = (u32(key % kUnknownType) + tries) % kUnknownType;
    Type& type = gpudbg_taps_v1.totals.types[at];
    const u64 known = type.key ? type.key : atomicCAS(&type.key, 0ull, key);
    if (known == key) return at;
    if (known) continue;
    u32 rank = 0;
    ((rank < kMaxRank ? type.extents[rank++] = Sizes : type.extents[kMaxRank - 1] *= Sizes), ...);
    type.element_size = facts.element_size, type.pointer = facts.pointer, type.rank = rank;
    copy_name(type.element, signature<Element>());
    copy_name(type.storage, signature<Storage>());
    if (!kOneThreadAtATime) __threadfence();
    *(volatile u32*)&type.size = facts.size;
    return at;
  }
  return kUnknownType;
}

template <class T, class = void>
struct Complete {
  struct Unknown {};
  using Type = Unknown;
};

template <class T>
struct Complete<T, std::enable_if_t<!std::is_void_v<T> && !std::is_function_v<T>, std::void_t<decltype(sizeof(T))>>> {
  using Type = T;
};

// By deduction, because std::is_pointer does not see through __restrict__.
template <class Pointee>
GPUDBG_DEVICE Pointee* plain(Pointee*);

template <class T, class = void>
struct Target {
  static constexpr bool kFollowed = false;
  using Type = T;
};

template <class T>
struct Target<T, std::enable_if_t<std::extent_v<T> == 0, std::void_t<decltype(plain(lvalue<T>()))>>> {
  static constexpr bool kFollowed = true;
  using Type = std::remove_pointer_t<decltype(plain(lvalue<T>()))>;
};

// What a tap records of a T: the object, or what it points to.
template <class T>
struct Subject {
  static constexpr bool kPointer = Target<T>::kFollowed;  // Or an array of unknown length.
  using Object = typename Complete<typename Target<T>::Type>::Type;
  using Found = typename Shape<Object>::Found;
  static constexpr bool kScalar = !kPointer && std::is_same_v<typename Found::Dimensions, Extents<>>;
  static constexpr bool kFitsRegisters = !kPointer && sizeof(Object) <= kLargestInRegisters;
  static constexpr u32 kWords = kOneThreadAtATime ? 1
                                : kFitsRegisters  ? words_in(sizeof(Object))
                                : kPointer        ? kMostSnapshotWords
                                                  : u32(least(words_in(sizeof(Object)) / 32 + 1, kMostSnapshotWords));

  GPUDBG_INLINE static Facts facts() { return {sizeof(Object), sizeof(typename Found::Element), kPointer, kScalar}; }
};

template <class T>
struct Snapshot {
  using Of = Subject<T>;
  Source source;
  alignas(16) u32 words[Of::kWords];

  GPUDBG_INLINE Snapshot(const T& value, u64 key, Group group) {
    const void* address;
    if constexpr (Of::kPointer) {
      address = (const void*)value;
    } else {
      address = &const_cast<const char&>(reinterpret_cast<const volatile char&>(value));
    }
    const Space space = Of::kPointer && !address ? kNowhere : space_of(address);
    if constexpr (Of::kFitsRegisters && !kOneThreadAtATime) {
      // Were its address to go any further, the variable could no longer live in registers.
      if (space == kThread) {
        __builtin_memcpy(words, address, sizeof(T));
        source = {reinterpret_cast<const u8*>(words), space, {}, nullptr, 0};
        return;
      }
    }
    source = {static_cast<const u8*>(address), space, {}, nullptr, 0};
    if (!kOneThreadAtATime && space != kNowhere) take_snapshot(source, words, Of::kWords, key, Of::facts(), group);
  }
};

template <class T>
GPUDBG_COLD void record(u64 key, u32 slot, const Source& source, Group group) {
  if (find_wanted(key, u32(key)) == kNone) return;
  const Facts facts = Subject<T>::facts();
  record_all(key, slot, source, facts, describe(typename Subject<T>::Found{}, facts), group);
}

// Snapshots are taken on the way in and recorded on the way out.
template <u32 Index>
GPUDBG_INLINE u32 tap_from(const Keys& keys, Group group) {
  return enter_stage(keys.stage, Index ? keys.variables[0] : keys.stage, group);
}

template <u32 Index, class T, class... Rest>
GPUDBG_INLINE u32 tap_from(const Keys& keys, Group group, const T& value, const Rest&... rest) {
  const Snapshot<T> snapshot(value, keys.variables[Index], group);
  const u32 slot = tap_from<Index + 1>(keys, group, rest...);
  if (slot != kNone) record<T>(keys.variables[Index], slot, snapshot.source, group);
  return slot;
}

template <u32 Count, class... Types>
GPUDBG_INLINE void tap(const Keys& keys, const char* /*stage*/, const Types&... values) {
  static_assert(Count == sizeof...(Types), "GPUDBG_TAP: put parentheses round an expression that holds a comma");
  static_assert(Count <= kMaxVariables, "GPUDBG_TAP takes up to 16 variables: write two taps in a row");
  tap_from<0>(keys, converged(), values...);
}

template <class... Types>
GPUDBG_CONSTEXPR void ignore(const Types&...) {}

}  // namespace gpudbg
