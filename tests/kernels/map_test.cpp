#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include <doctest/doctest.h>

#include "sheave/kernels/portable/creation.hpp"
#include "sheave/kernels/portable/pointwise.hpp"
#include "sheave/kernels/portable/reduction.hpp"
#include "sheave/kernels/portable/sorting.hpp"

#include "instruction_sets.hpp"

using namespace sheave;
namespace fn = kernels::fn;

namespace {

using small_target = runtime::embedded_target<f32, i64>;

/// Edge values, and numbers of every magnitude and both signs. The count is no multiple of any register's width.
std::vector<float> sample_floats(unsigned seed) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> numbers{0.0F, -0.0F, 1, -1, 2, -3, 0.5F, 1e-42F, 3e38F, infinity, -infinity, std::nanf("")};
  std::minstd_rand random(seed);
  while (numbers.size() < 4001) {
    const int reach = numbers.size() % 2 == 0 ? 4 : 40;
    const int exponent = std::uniform_int_distribution(-reach, reach)(random);
    numbers.push_back(std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random), exponent));
  }
  std::rotate(numbers.begin(), numbers.begin() + seed, numbers.begin() + 12);
  return numbers;
}

/// Compares the vectorized form with the C library's, in double.
template <class Function>
void check_against_library(double tolerance = 6e-7) {
  testing::on_every_instruction_set([tolerance] {
    for (unsigned turn = 0; turn < (Function::arity == 2 ? 12 : 1); ++turn) {
      const std::vector<float> x = sample_floats(0);
      const std::vector<float> y = sample_floats(turn);
      std::vector<float> got(x.size());
      const float* const inputs[] = {x.data(), y.data()};
      kernels::map_run<runtime::hosted_target, Function>(got.data(), inputs, std::ssize(x));
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double operands[] = {x[i], y[i]};
        const double* const wide[] = {operands, operands + 1};
        double exact = 0;
        kernels::map_run<runtime::hosted_target, Function>(&exact, wide, 1);
        const bool same = got[i] == static_cast<float>(exact) || (std::isnan(got[i]) && std::isnan(exact));
        if (same || std::abs(got[i] - exact) <= tolerance * std::abs(exact) + 1e-44) continue;
        FAIL("f(", x[i], ", ", y[i], ") is ", got[i], " instead of ", exact);
      }
    }
  });
}

template <class T>
struct owned {
  std::vector<index_t> shape;
  std::vector<T> elements = std::vector<T>(static_cast<std::size_t>(runtime::product(shape)));
  runtime::tensor view{elements.data(), shape, dtype_of<T>};
};

}  // namespace

TEST_CASE_TEMPLATE("vectorized functions are within a few units in the last place", Function, fn::acos_of, fn::acosh_of,
                   fn::asin_of, fn::asinh_of, fn::atan2_of, fn::atanh_of, fn::ceil_of, fn::cos_of, fn::cosh_of,
                   fn::expm1_of, fn::log1p_of, fn::sin_of, fn::sinh_of, fn::tan_of, fn::power, fn::power_of_two,
                   fn::erfinv_of) {
  check_against_library<Function>();
}

TEST_CASE_TEMPLATE("vectorized functions that models round are exact", Function, fn::log_of, fn::log2_of, fn::log10_of,
                   fn::nearbyint_of, fn::floor_of, fn::trunc_of, fn::truncated_remainder) {
  check_against_library<Function>(0);
}

TEST_CASE("erfc keeps its relative accuracy in the tail") { check_against_library<fn::erfc_of>(1e-5); }

TEST_CASE("lgamma keeps its relative accuracy at its zeros") { check_against_library<fn::lgamma_of>(1e-6); }

TEST_CASE("every way to narrow a float to a half rounds alike") {
  std::vector<float> x = sample_floats(0);
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    x.push_back((float16{bits}.widen() + float16{static_cast<std::uint16_t>(bits + 1)}.widen()) / 2);
  }
  testing::on_every_instruction_set([&x] {
    std::vector<float16> got(x.size());
    kernels::store_elements<runtime::hosted_target>(got.data(), f16, x.data(), std::ssize(x));
    CHECK(std::ranges::equal(got, x, [](float16 half, float wide) { return half.bits == float16::from(wide).bits; }));
  });
}

TEST_CASE_TEMPLATE("sorts order patterned lines, whether or not they fit on the stack", Target, small_target,
                   runtime::hosted_target) {
  runtime::context host;
  constexpr index_t length = 5000;
  for (const index_t period : {1, 2, 7, 2500, 5000}) {
    owned<std::int64_t> x{{length}};
    for (index_t i = 0; i < length; ++i) x.elements[i] = std::abs(i % period - period / 2) << (period % 3 * 20);
    std::vector<std::int64_t> wanted(length);
    std::iota(wanted.begin(), wanted.end(), 0);
    std::ranges::sort(wanted, {}, [&x](std::int64_t i) { return std::pair(x.elements[i], i); });
    for (const index_t k : {5000, 3000, 1024, 33, 1}) {
      owned<std::int64_t> values{{k}};
      owned<std::int64_t> positions{{k}};
      REQUIRE(portable::topk::run<Target>(host, x.view, k, 0, false, {}, values.view, positions.view).ok());
      wanted.resize(static_cast<std::size_t>(k));
      CHECK(positions.elements == wanted);
    }
  }
}

TEST_CASE("a result may take the memory of an operand") {
  runtime::context host;
  owned<float> x{{20, 3}};
  const owned<float> row{{3}, {1, 2, 3}};
  std::iota(x.elements.begin(), x.elements.end(), 0.0F);
  REQUIRE(portable::scaled_sum<"sub.out", -1>::run<small_target>(host, x.view, row.view, 2, x.view).ok());
  for (int i = 0; i < 60; ++i) CHECK(x.elements[i] == static_cast<float>(i - 2 * (i % 3 + 1)));
}

TEST_CASE("integer arithmetic wraps where C++ would leave it undefined") {
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  CHECK(fn::floored_quotient::of<std::int64_t>(lowest, -1) == lowest);
  CHECK(fn::floored_remainder::of<std::int64_t>(lowest, -1) == 0);
  CHECK(fn::magnitude::of(lowest) == lowest);
  CHECK(fn::shifted_left::of<std::int64_t>(1, 64) == 0);
  CHECK(fn::shifted_right::of<std::int64_t>(-8, -1) == -1);
  CHECK(fn::power::of<std::int64_t>(2, 63) == lowest);
}

TEST_CASE("kernels refuse arguments that would take them out of bounds") {
  using sum = portable::over_dims<"sum.IntList_out", portable::reducing::sum>;
  using plus = portable::scaled_sum<"add.out", 1>;
  runtime::context host;
  owned<float> x{{2, 3}};
  owned<float> other{{2, 3}};
  owned<float> pair{{2}};
  owned<double> doubles{{2, 3}};
  owned<std::int64_t> positions{{2, 3}};
  const std::int64_t dims[] = {1, 0, 2};
  CHECK(sum::run<small_target>(host, x.view, runtime::int_list{dims, 1}, false, pair.view).ok());
  CHECK_FALSE(sum::run<small_target>(host, x.view, runtime::int_list{dims + 1, 1}, false, pair.view).ok());
  CHECK_FALSE(sum::run<small_target>(host, x.view, runtime::int_list{dims + 2, 1}, false, pair.view).ok());
  CHECK_FALSE(plus::run<small_target>(host, x.view, pair.view, 1, other.view).ok());
  CHECK_FALSE(plus::run<small_target>(host, x.view, x.view, 1, pair.view).ok());
  CHECK_FALSE(plus::run<small_target>(host, x.view, doubles.view, 1, other.view).ok());
  CHECK(portable::topk::run<small_target>(host, x.view, 3, 1, true, {}, other.view, positions.view).ok());
  CHECK_FALSE(portable::topk::run<small_target>(host, x.view, 4, 1, true, {}, other.view, positions.view).ok());
  CHECK_FALSE(portable::sort::run<small_target>(host, positions.view, 1, true, other.view, positions.view).ok());
  CHECK_FALSE(portable::arange::run<small_target>(host, 0, 2, 0, pair.view).ok());
  CHECK_FALSE(portable::arange::run<small_target>(host, 0, 3, 1, pair.view).ok());
}

TEST_CASE("a seed makes random numbers repeat") {
  const auto first_of = [](std::uint32_t seed) {
    kernels::seed_random(seed);
    return kernels::random_stream().bits(0);
  };
  CHECK(first_of(7) == first_of(7));
  CHECK(first_of(7) != first_of(8));
}
