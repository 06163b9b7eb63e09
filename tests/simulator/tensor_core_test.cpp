// The bits that mma and wgmma give, and the layouts in which wgmma finds its operands.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using Words = std::vector<uint32_t>;
using Values = std::vector<float>;

struct Format {
  const char* name;
  int fraction_bits, least_exponent, depth;
};

constexpr Format kBf16{"bf16", 7, -126, 16}, kF16{"f16", 10, -14, 16}, kTf32{"tf32", 10, -126, 8};

/// d = a * b' + c, row-major; a and b have `format.depth` columns, and only values that the format holds.
struct Problem {
  Format format;
  Values a, b, c;
};

/// Word `index` of a row-major matrix in `format`.
uint32_t word_of(const Values& values, int index, const Format& format) {
  if (format.depth == 8) return std::bit_cast<uint32_t>(values[index]);
  const auto narrow = [&](float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (format.fraction_bits == 7) return bits >> 16;
    return (bits >> 16 & 0x8000) | (std::bit_cast<uint32_t>(value * 0x1p-112F) >> 13 & 0x7fff);
  };
  return narrow(values[2 * index]) | narrow(values[2 * index + 1]) << 16;
}

/// The bits of a 16 x 8 result, after `repeats` instructions.
Words run_mma(const Problem& problem, int repeats = 1) {
  const auto& [format, a, b, c] = problem;
  Words data(12 * 32);
  const auto place = [](int lane, int i) { return (lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2; };
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      data[12 * lane + i] = std::bit_cast<uint32_t>(c[place(lane, i)]);
      data[12 * lane + 4 + i] = word_of(a, (lane / 4 + i % 2 * 8) * 8 + i / 2 * 4 + lane % 4, format);
      if (i < 2) data[12 * lane + 8 + i] = word_of(b, lane / 4 * 8 + i * 4 + lane % 4, format);
    }
  }
  const std::string body = fmt::format(
      "mad.wide.u32 %d0, %t, 48, %data; ld.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0];"
      "ld.v4.b32 {{%r4, %r5, %r6, %r7}}, [%d0+16]; ld.v2.b32 {{%r8, %r9}}, [%d0+32]; mov.b32 %r10, {2};"
      "again: mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32 {{%r0, %r1, %r2, %r3}}, {{%r4, %r5, %r6, %r7}},"
      "{{%r8, %r9}}, {{%r0, %r1, %r2, %r3}}; sub.u32 %r10, %r10, 1; setp.ne.u32 %p0, %r10, 0; @%p0 bra again;"
      "st.v4.b32 [%d0], {{%r0, %r1, %r2, %r3}};",
      format.depth, format.name, repeats);
  data = transformed(module_around(body), 32, data);
  Words result(c.size());
  for (int i = 0; i < 128; ++i) result[place(i / 4, i % 4)] = data[i / 4 * 12 + i % 4];
  return result;
}

/// c plus the products of the first elements of a row and a column; the rest are zero.
float dot(const char* architecture, const Format& format, const Values& row, const Values& column, float c,
          int repeats = 1) {
  const Machine machine({{"ARCH", architecture}}, 1);
  Problem problem{format, row, column, Values(128, c)};
  problem.a.resize(16 * format.depth);
  problem.b.resize(8 * format.depth);
  return std::bit_cast<float>(run_mma(problem, repeats)[0]);
}

/// One step of the hardware, written as its description reads.
float fused_step(const Format& format, const float* a, const float* b, int count, float c, int fraction_bits) {
  std::vector<double> terms = {c};
  int largest = std::max(c == 0 ? -126 : std::ilogb(c), -126);
  double plain = c;
  for (int k = 0; k < count; ++k) plain += terms.emplace_back(double{a[k]} * b[k]);
  if (!std::isfinite(plain)) return std::isnan(plain) ? std::bit_cast<float>(0x7fffffff) : static_cast<float>(plain);
  const auto exponent = [&](float x) { return std::max(std::ilogb(x), format.least_exponent); };
  for (int k = 0; k < count; ++k) {
    if (a[k] != 0 && b[k] != 0) largest = std::max(largest, exponent(a[k]) + exponent(b[k]));
  }
  const double unit = std::ldexp(1.0, largest - fraction_bits);
  double sum = 0;
  for (const double term : terms) sum += std::trunc(term / unit) * unit;
  if (std::abs(sum) >= 0x1p128) return sum > 0 ? INFINITY : -INFINITY;
  const auto nearest = static_cast<float>(sum);
  return std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
}

Words expected_of(const Problem& problem, bool hopper) {
  const auto& [format, a, b, c] = problem;
  const int depth = format.depth, run = hopper ? depth : depth / 2;
  const size_t columns = b.size() / depth;
  Words result;
  for (size_t i = 0; i < c.size(); ++i) {
    float sum = c[i];
    for (int k = 0; k < depth; k += run)
      sum = fused_step(format, &a[i / columns * depth + k], &b[i % columns * depth + k], run, sum, hopper ? 25 : 24);
    result.push_back(std::bit_cast<uint32_t>(sum));
  }
  return result;
}

/// Values of `format` with exponents from `low` to `high`, as far as it has them. One in eight is zero.
Values random_values(std::mt19937& random, size_t count, const Format& format, int low, int high) {
  Values values(count);
  for (float& value : values) {
    const int exponent = std::min(low + static_cast<int>(random() % (high - low + 1)), 1 - format.least_exponent);
    uint32_t significand = random() % (1 << format.fraction_bits);
    if (exponent >= format.least_exponent) significand += 1 << format.fraction_bits;
    value =
        std::ldexp(static_cast<float>(significand), std::max(exponent, format.least_exponent) - format.fraction_bits);
    value *= random() % 8 == 0 ? 0.0F : random() % 2 == 0 ? 1.0F : -1.0F;
  }
  return values;
}

constexpr Format kF32{"f32", 23, -126, 0};

TEST_CASE("tensor cores cut each term below the largest exponent, and then the sum") {
  for (const Format& format : {kBf16, kF16, kTf32}) {
    CAPTURE(format.name);
    const auto four_of = [&](const char* architecture, float term, float c) {
      return dot(architecture, format, Values(4, 0x1p-13F), Values(4, term * 0x1p13F), c);
    };
    CHECK(four_of("sm_80", 0x1p-24F, 1) == 1 + 0x1p-22F);
    CHECK(four_of("sm_80", 0x1p-25F, 1) == 1);
    CHECK(four_of("sm_90", 0x1p-25F, 1) == 1 + 0x1p-23F);
    CHECK(four_of("sm_90", -0x1p-26F, 1) == 1);
    // The sum is 1 + 1.75 units in the last place.
    CHECK(dot("sm_90", format, {0x1p-13F}, {0x7p-12F}, 1) == 1 + 0x1p-23F);
    CHECK(dot("sm_90", format, {0x1p-13F}, {-0x7p-12F}, -1) == -1 - 0x1p-23F);
    // Products are not normalised: 1.5 * 1.5 has the exponent 0, and 2.25 * 1 has 1.
    CHECK(dot("sm_90", format, {1.5, 0x1p-13F, -1.5}, {1.5, 0x1p-12F, 1.5}, 0) == 0x1p-25F);
    CHECK(dot("sm_90", format, {2.25, 0x1p-13F, -1.5}, {1, 0x1p-12F, 1.5}, 0) == 0);

    // Ampere has cancelled the large terms when it comes to the second half of k. Hopper takes all at once.
    Values row(format.depth), column(format.depth, 1);
    row[0] = -1;
    row.back() = column.back() = 0x1p-14F;
    CHECK(dot("sm_80", format, row, column, 1) == 0x1p-28F);
    CHECK(dot("sm_90", format, row, column, 1) == 0);

    // The largest sum for its exponent, which has more than 31 bits.
    const Values most(format.depth, 2 - 0x1p-7F);
    CHECK(dot("sm_90", format, most, most, 1.75) == format.depth * most[0] * most[0] + 1.75F);
  }
}

TEST_CASE("a long sum of positive terms shrinks by what the cuts predict") {
  // From 2^20 on, a term keeps multiples of 1/32 on Hopper and 1/16 on Ampere, and a sum multiples of 1/8.
  const Values row(16, 1 + 7.0F / 128), column(16, 1);
  CHECK(dot("sm_90", kBf16, row, column, 0x1p20F, 1000) == 0x1p20F + 16000 * (1 + 4.0F / 128));
  CHECK(dot("sm_80", kBf16, row, column, 0x1p20F, 1000) == 0x1p20F + 16000);
  // Here the terms are kept, but each sum loses the 3/32 that rounding would make 1/8.
  CHECK(dot("sm_90", kBf16, {1 + 3.0F / 32}, {1}, 0x1p20F, 1000) == 0x1p20F + 1000);
}

TEST_CASE("mma has the bits of a plain twin, from subnormals to overflow") {
  std::mt19937 random(11);  // NOLINT(bugprone-random-generator-seed)
  for (const bool hopper : {false, true}) {
    const Machine machine({{"ARCH", hopper ? "sm_90" : "sm_80"}}, 1);
    for (const Format& format : {kBf16, kF16, kTf32}) {
      for (const auto& [low, high] :
           {std::pair{0, 0}, {-3, 3}, {-20, 10}, {-56, -49}, {-75, -60}, {-130, 20}, {46, 51}, {58, 64}}) {
        Problem problem{format, random_values(random, 16 * format.depth, format, low, high),
                        random_values(random, 8 * format.depth, format, low, high),
                        random_values(random, 128, kF32, 2 * low, 2 * high + 2)};
        std::fill_n(problem.a.begin(), format.depth, 0.0F);
        problem.a[3 * format.depth] = problem.c[40] = INFINITY;
        problem.b[5] = problem.c[50] = NAN;
        CAPTURE(hopper, format.name, low, high);
        CHECK(run_mma(problem) == expected_of(problem, hopper));
      }
    }
  }
}

TEST_CASE("an f16 sum is rounded to nearest") {
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  // 2048 + 8 * 0.4375 lies between 2050 and 2052.
  const std::string body =
      "mov.b32 %r1, 0x37003700; mov.b32 %r2, 0x3c003c00; mov.b32 %r3, 0x68006800;"
      "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r4}, {%r1, %r1}, {%r2}, {%r3, %r3}; st.b32 [%own], %r0;";
  CHECK(transformed(module_around(body), 32, Words(32)) == Words(32, 0x68026802));
}

/// An operand of wgmma in one of the manual's canonical layouts, at `start` in the shared variable `tile`.
struct Layout {
  uint32_t start, swizzle;
  bool transposed;

  uint32_t width() const { return std::max(swizzle, 16U); }
  uint32_t leading() const { return swizzle == 0 ? 128 : 16 * swizzle; }
  uint32_t stride() const { return swizzle == 0 ? 256 : 8 * swizzle; }

  /// Of the two bytes that are `k`th in a row.
  uint32_t offset(uint32_t row, uint32_t k) const {
    uint32_t at = row / 8 * stride() + row % 8 * width() + k / 8 * (swizzle == 0 ? leading() : 16) + k % 8 * 2;
    if (transposed) {
      const auto [along_rows, along_k] = swizzle == 0 ? std::pair{stride(), leading()} : std::pair{leading(), stride()};
      at = 2 * row / width() * along_rows + 2 * row % width() + k / 8 * along_k + k % 8 * width();
    }
    return start + (at ^ (at / 128 % (width() / 16) * 16));
  }

  void place(const Values& values, const Format& format, Words& memory) const {
    for (uint32_t i = 0; i < values.size() / format.depth * 16; ++i) {
      const uint16_t half = word_of(values, i / 2, format) >> i % 2 * 16;
      std::memcpy(reinterpret_cast<char*>(memory.data()) + offset(i / 16, i % 16), &half, 2);
    }
  }

  std::string descriptor(const char* name) const {
    const uint64_t mode = swizzle == 0 ? 0 : 8 - std::countr_zero(swizzle);
    return fmt::format("mov.u64 {0}, tile; shr.u64 {0}, {0}, 4; add.u64 {0}, {0}, {1};", name,
                       mode << 62 | uint64_t{stride()} << 28 | leading() << 12 | start >> 4);
  }
};

/// The bits of c - a * b', of 64 rows.
Words run_wgmma(const Problem& problem, const Layout& a, const Layout& b) {
  constexpr int kShared = 32768;
  const Format& format = problem.format;
  const int columns = static_cast<int>(problem.c.size() / 64);
  Words data(kShared / 4);
  a.place(problem.a, format, data);
  b.place(problem.b, format, data);
  for (const float value : problem.c) data.push_back(std::bit_cast<uint32_t>(value));

  std::string sums, loads, stores;
  for (int i = 0; i < columns / 2; ++i) {
    const int offset = kShared + 4 * (i / 2 % 2 * 8 * columns + i / 4 * 8 + i % 2);
    sums += fmt::format("{}%s{}", i == 0 ? "" : ",", i);
    loads += fmt::format("ld.b32 %s{}, [%d0+{}];", i, offset);
    stores += fmt::format("st.b32 [%d0+{}], %s{};", offset, i);
  }
  const std::string body = fmt::format(
      "{{ .reg .b32 %s<128>; .shared .align 1024 .b8 tile[32768]; mov.u32 %r0, tile; shl.b32 %r1, %t, 4;"
      "copy: cvt.u64.u32 %d0, %r1; add.u64 %d0, %d0, %data; add.u32 %r2, %r0, %r1;"
      "cp.async.cg.shared.global [%r2], [%d0], 16; add.u32 %r1, %r1, 2048; setp.lt.u32 %p0, %r1, 32768; @%p0 bra copy;"
      "cp.async.wait_all; fence.proxy.async; bar.sync 0;"
      "shr.u32 %r0, %t, 5; bfe.u32 %r1, %t, 2, 3; mad.lo.u32 %r0, %r0, 16, %r1; and.b32 %r1, %t, 3;"
      "mad.wide.u32 %d0, %r0, {0}, %data; mad.wide.u32 %d0, %r1, 8, %d0; {1} {2} {3} wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n{4}k{5}.f32.{6}.{6} {{{7}}}, %d1, %d2, 1, -1, 1{8};"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {9} }}",
      4 * columns, loads, a.descriptor("%d1"), b.descriptor("%d2"), columns, format.depth, format.name, sums,
      format.depth == 8 ? "" : fmt::format(", {:d}, {:d}", a.transposed, b.transposed), stores);
  data = transformed(module_around(body, "sm_90a"), 128, data);
  return {data.begin() + kShared / 4, data.end()};
}

TEST_CASE("wgmma has the twin's bits for every n, with either operand transposed and in every swizzle") {
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  std::mt19937 random(12);  // NOLINT(bugprone-random-generator-seed)
  for (uint32_t i = 0; i < 32; ++i) {
    const size_t columns = 8 * (i + 1);
    const bool transposes_a = i / 4 % 2 == 0, transposes_b = i / 8 % 2 == 1;
    const Format& format = i / 4 == 1 ? kTf32 : i % 3 == 0 ? kF16 : kBf16;
    const uint32_t swizzle = i % 4 == 0 ? 0 : 16 << i % 4;
    Problem problem{format, random_values(random, 64 * format.depth, format, -4, 4),
                    random_values(random, columns * format.depth, format, -4, 4),
                    random_values(random, 64 * columns, kF32, -8, 8)};
    const Words result = run_wgmma(problem, {0, swizzle, transposes_a}, {8192, swizzle, transposes_b});
    for (float& value : problem.a) value = -value;
    CAPTURE(columns, format.name, swizzle, transposes_a, transposes_b);
    CHECK((result == expected_of(problem, true)));
  }
}

}  // namespace
}  // namespace autosp::testing
