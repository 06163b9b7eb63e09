// Ordinary C++ with branches, tables, calls and every kind of number. The tests run it on the host, and on the
// simulator as nvcc and clang compiled it; the results must have the same bits.
#pragma once

#ifndef DEVICE
#define DEVICE
#endif

namespace mixture {

using Bits = unsigned long long;

constexpr int kResults = 32;

template <class To, class From>
DEVICE inline To pun(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

struct Walk {
  Bits peak;
  short steps;
  float mean;
};

DEVICE __attribute__((noinline)) inline Walk collatz(unsigned start, const unsigned char* weights) {
  Walk walk = {start, 0, 0};
  for (Bits n = start; n > 1 && walk.steps < 40; ++walk.steps) {
    n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    if (n % 11 == 0) continue;
    if (n % 97 == 0) return walk;
    if (n > walk.peak) walk.peak = n;
    walk.mean += static_cast<float>(weights[n % 8]) / 3;
  }
  return walk;
}

DEVICE inline unsigned choose(unsigned x, unsigned y) {
  switch (x % 7) {
    case 0: return x << (y & 31) | x >> (-y & 31);
    case 1: return x >> 24 | (x >> 8 & 0xff00) | (x << 8 & 0xff0000) | x << 24;
    case 2: return (x & y) ^ (~x & (y >> 3));
    case 3: return x >> 5 & 0x7ff;
    case 4: return static_cast<signed char>(x) * static_cast<short>(y);
    case 5: return x > y ? x - y : y - x;
    default: return (x & 0xffff00ff) | (y & 0xff) << 8;
  }
}

DEVICE inline void compute(Bits a, Bits b, Bits* out) {
  static const short kPrimes[8] = {2, -3, 5, -7, 11, -13, 17, -19};
  const auto x = static_cast<unsigned>(a), y = static_cast<unsigned>(b);
  const auto i = static_cast<int>(x), j = static_cast<int>(y >> 9) - 70000;
  const auto p = static_cast<long long>(a), q = static_cast<long long>(b) >> 20;
  const unsigned __int128 product = static_cast<unsigned __int128>(a) * b + a;

  *out++ = x / (y | 1) + x % 1000;
  *out++ = i / (j | 1) ^ i % 37;
  *out++ = a / (b >> 17 | 1) + a % 1000003;
  *out++ = p / (q | 1) ^ p % (q | 1);
  *out++ = static_cast<Bits>(product >> 64) ^ static_cast<Bits>(product);
  *out++ = static_cast<Bits>((static_cast<__int128>(p) * q - p) >> 64);
  *out++ = static_cast<long long>(i) * j + static_cast<Bits>(x) * y;
  *out++ = p >> (y & 63) ^ a << (x & 63);
  *out++ = static_cast<short>(static_cast<short>(x) / (static_cast<signed char>(y) | 1));
  *out++ = static_cast<unsigned char>(x >> 3) < static_cast<unsigned char>(y) ? (i < j ? i : j) : (p > q ? p : q);
  *out++ = choose(x, y);
  *out++ = kPrimes[x % 8];

  const float f = static_cast<float>(i) / 1024, g = static_cast<float>(p) / static_cast<float>(b | 1);
  const double u = static_cast<double>(p) / 3, v = static_cast<double>(b);
  *out++ = pun<unsigned>(f * g - 0.3F);
  *out++ = pun<unsigned>(f < g ? -f : g / 7);
  *out++ = pun<Bits>(u / v + f);
  *out++ = pun<unsigned>(static_cast<float>(u * v * 1e-10));
  *out++ = pun<unsigned>(f * 1e-30F * 1e-15F);
  *out++ = static_cast<int>(f);
  *out++ = static_cast<long long>(u);
  *out++ = static_cast<unsigned>(v / 5e9);
  *out++ = static_cast<Bits>(static_cast<float>(b >> 1));

  unsigned char sorted[8];
  for (int k = 0; k < 8; ++k) {
    int at = k;
    const auto next = static_cast<unsigned char>(a >> 8 * k);
    for (; at > 0 && sorted[at - 1] > next; --at) sorted[at] = sorted[at - 1];
    sorted[at] = next;
  }
  for (const unsigned char byte : sorted) *out++ = byte;
  const Walk walk = y % 3 == 0 ? Walk{1, 2, 3} : collatz(x, sorted);
  *out++ = walk.peak;
  *out++ = walk.steps;
  *out = pun<unsigned>(walk.mean);
}

}  // namespace mixture
