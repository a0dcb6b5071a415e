#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/sort.hpp"

namespace sheave::portable {

struct sort {
  static constexpr std::string_view name = "aten::sort.values";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool descending, tensor& values,
                    tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    return kernels::sort_lines<Target>(host, self, along, along.length, descending, values, indices);
  }
};

struct topk {
  static constexpr std::string_view name = "aten::topk.values";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t k, std::int64_t dim, bool largest,
                    unused /*sorted*/, tensor& values, tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    if (k < 0 || k > along.length) {
      return runtime::fail(runtime::errc::invalid_argument, "cannot take {} of {} elements", k, along.length);
    }
    return kernels::sort_lines<Target>(host, self, along, self.rank() == 0 ? 1 : static_cast<index_t>(k), largest,
                                       values, indices);
  }
};

struct searchsorted {
  static constexpr std::string_view name = "aten::searchsorted.Tensor_out";

  template <class Target>
  static status run(context& host, const tensor& sequence, const tensor& self, unused /*out_int32*/, bool right,
                    std::optional<std::string_view> side, const tensor* sorter, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&sequence, &self, &out}));
    const bool shared = sequence.rank() == 1;
    if (sequence.rank() == 0 ||
        (!shared && (sequence.rank() != self.rank() ||
                     !std::equal(self.sizes.begin(), self.sizes.end() - 1, sequence.sizes.begin())))) {
      return runtime::invalid("the sequences do not match the values");
    }
    if (sorter != nullptr && (sorter->type != i64 || sorter->numel() != sequence.numel())) {
      return runtime::invalid("the sorter does not match the sequences");
    }
    SHEAVE_TRY(out.resize(self.sizes));
    right = right || side == "right";
    const dtype common = promotion().tensor(sequence.type, 1).tensor(self.type, self.rank()).result();
    const index_t sharing = shared ? self.numel() : self.sizes.back();
    const index_t length = sequence.sizes.back();
    return kernels::with_compute_type<Target>(common, [&]<class T>(T) {
      kernels::parallel_for<Target>(host.threads, self.numel(), 16, [&](index_t first, index_t last) {
        for (index_t count = 0; first < last; first += count) {
          count = std::min({kernels::block_size<Target>, last - first, sharing - first % sharing});
          T x[kernels::block_size<Target>];
          std::int64_t places[kernels::block_size<Target>];
          kernels::load_elements<Target>(x, kernels::element_at(self, first), self.type, count);
          if (self.type != common) kernels::round_elements<Target>(x, common, count);
          const index_t origin = first / sharing * length;
          const std::int64_t* order = sorter != nullptr ? sorter->as<std::int64_t>() + origin : nullptr;
          kernels::with_reader<Target, T>(sequence, [&](const auto read) {
            bisect<Target>(x, count, length, right, places, [=](index_t place) {
              if (order != nullptr) place = static_cast<index_t>(std::clamp<std::int64_t>(order[place], 0, length - 1));
              return read(origin + place);
            });
          });
          kernels::store_elements<Target>(kernels::element_at(out, first), out.type, places, count);
        }
      });
      return status{};
    });
  }

 private:
  /// A block of searches take their steps by turns, so that none waits on its loads.
  template <class Target, class T, class Bound>
  static void bisect(const T* x, index_t count, index_t length, bool right, std::int64_t* lows, const Bound& bound_at) {
    index_t spans[kernels::block_size<Target>];
    std::fill_n(lows, count, 0);
    std::fill_n(spans, count, length);
    for (index_t longest = length; longest > 0; longest /= 2) {
      for (index_t i = 0; i < count; ++i) {
        const index_t half = spans[i] / 2;
        const T bound = bound_at(std::min(static_cast<index_t>(lows[i]) + half, length - 1));
        const index_t beyond = -static_cast<index_t>(right ? !(bound > x[i]) : !(bound >= x[i]));
        const index_t rest = spans[i] - half;
        const index_t probed = std::min<index_t>(rest, 1);
        lows[i] += (half + probed) & beyond;
        spans[i] = half + ((rest - probed - half) & beyond);
      }
    }
  }
};

using sorting_kernels = kernel_list<sort, topk, searchsorted>;

}  // namespace sheave::portable
