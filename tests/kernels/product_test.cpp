#include <random>
#include <vector>

#include <doctest/doctest.h>

#include "sheave/kernels/product/direct_convolution.hpp"
#include "sheave/runtime/thread_pool.hpp"

#include "instruction_sets.hpp"

namespace {

using namespace sheave;
using namespace sheave::kernels;
using runtime::hosted_target;
using testing::on_every_instruction_set;
using testing::whole_numbers;
using firmware = runtime::embedded_target<f32>;

template <class Target, class T>
void check_products() {
  runtime::thread_pool pool(2);
  std::minstd_rand random(1);
  for (int round = 0; round < 40; ++round) {
    const auto size = [&](unsigned limit) { return static_cast<index_t>(random() % (round % 4 == 0 ? limit : 20)); };
    const index_t m = size(170), n = size(150), k = size(200);
    const auto a = whole_numbers<T>(2 * m * k, 1), b = whole_numbers<T>(k * n, 2), bias = whole_numbers<T>(n, 3);
    std::vector<T> out(2 * m * n);
    using input = matrices<const T>;
    const product_operands<T> operands{random() % 2 ? input{a.data(), k, 1, m * k} : input{a.data(), 1, m, m * k},
                                       random() % 2 ? input{b.data(), n, 1} : input{b.data(), 1, k},
                                       {out.data(), n, 1, m * n},
                                       {bias.data(), 0, 1},
                                       2,
                                       3};
    matrix_product<Target>(pool, {2, m, n, k}, operands);
    index_t wrong = 0;
    for (index_t i = 0; i < 2 * m * n; ++i) {
      double sum = 0;
      for (index_t j = 0; j < k; ++j) {
        sum += convert<double>(*operands.a.at(i / n / m, i / n % m, j)) * convert<double>(*operands.b.at(0, j, i % n));
      }
      wrong += convert<double>(out[i]) != convert<double>(convert<T>(2 * sum + 3 * convert<double>(bias[i % n])));
    }
    REQUIRE_MESSAGE(wrong == 0, m, " x ", k, " x ", n);
  }
}

/// Visits every pair of a window position and a tap, from the side that has the windows.
std::vector<float> convolve_by_definition(const convolution_sizes& sizes, const float* in, const float* weight) {
  const auto& [deep, high, wide] = sizes.axes;
  const index_t inputs = high.input * wide.input, outputs = high.output * wide.output;
  const index_t taps = high.kernel * wide.kernel, ins = sizes.input_channels, outs = sizes.output_channels;
  const bool flipped = sizes.transposed;
  const index_t width = flipped ? wide.input : wide.output, far_width = flipped ? wide.output : wide.input;
  std::vector<float> out(sizes.batches * sizes.groups * outs * outputs);
  for (index_t n = 0; n < sizes.batches * sizes.groups * outs * ins; ++n) {
    const index_t image = n / ins / outs, o = n / ins % outs, i = n % ins;
    const float* filter = weight + (image % sizes.groups * outs * ins + (flipped ? i * outs + o : o * ins + i)) * taps;
    for (index_t step = 0; step < (flipped ? inputs : outputs) * taps; ++step) {
      const index_t near = step / taps, tap = step % taps;
      const index_t y = near / width * high.stride - high.padding + tap / wide.kernel * high.dilation;
      const index_t x = near % width * wide.stride - wide.padding + tap % wide.kernel * wide.dilation;
      if (y < 0 || x < 0 || y >= (flipped ? high.output : high.input) || x >= far_width) continue;
      const index_t far = y * far_width + x;
      out[(image * outs + o) * outputs + (flipped ? far : near)] +=
          filter[tap] * in[(image * ins + i) * inputs + (flipped ? near : far)];
    }
  }
  return out;
}

template <class Target>
void check_convolutions() {
  std::minstd_rand random(2);
  const auto up_to = [&](unsigned limit) { return static_cast<index_t>(random() % limit + 1); };
  for (int round = 0; round < 60; ++round) {
    convolution_sizes sizes{up_to(2), up_to(2), up_to(20), up_to(9), {}, round % 2 == 1};
    index_t inputs = sizes.batches * sizes.groups * sizes.input_channels;
    index_t weights = sizes.groups * sizes.input_channels * sizes.output_channels;
    for (const int dim : {1, 2}) {
      sizes.axes[dim] = {up_to(12), up_to(12), up_to(4), up_to(4), up_to(3) - 1, up_to(3)};
      inputs *= sizes.axes[dim].input;
      weights *= sizes.axes[dim].kernel;
    }
    const auto in = whole_numbers<float>(inputs, 1), weight = whole_numbers<float>(weights, 2);
    const auto wanted = convolve_by_definition(sizes, in.data(), weight.data());
    std::vector<float> out(wanted.size(), 99);
    direct_convolution<Target, float>({}, sizes, in.data(), weight.data(), nullptr, out.data());
    REQUIRE(out == wanted);
  }
}

TEST_CASE("products of any layout and element type are exact on whole numbers") {
  on_every_instruction_set(check_products<hosted_target, float>);
  check_products<hosted_target, bfloat16>();
  on_every_instruction_set(check_products<hosted_target, double>);
  on_every_instruction_set(check_products<hosted_target, std::int8_t>);
  check_products<firmware, float>();
}

TEST_CASE("direct convolution follows the definition") {
  on_every_instruction_set(check_convolutions<hosted_target>);
  check_convolutions<firmware>();
}

}  // namespace
