// Working rows that start on a cache line: a vector store that straddles two costs double.
#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace anychip {

constexpr size_t cache_line = 64;

constexpr size_t whole_lines(size_t n) { return (n + cache_line - 1) / cache_line * cache_line; }

template <typename T>
struct OnCacheLines {
  using value_type = T;
  T* allocate(size_t n) {
    return static_cast<T*>(operator new(n * sizeof(T), std::align_val_t{cache_line}));
  }
  void deallocate(T* block, size_t) { operator delete(block, std::align_val_t{cache_line}); }
  bool operator==(const OnCacheLines&) const { return true; }
  bool operator!=(const OnCacheLines&) const { return false; }
};

template <typename T>
using Scratch = std::vector<T, OnCacheLines<T>>;

}  // namespace anychip
