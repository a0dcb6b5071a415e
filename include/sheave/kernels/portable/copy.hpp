#pragma once

// Joining, padding, rearranging and overwriting.

#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/kernels/map.hpp"
#include "sheave/kernels/portable/view.hpp"

namespace sheave::portable {

struct copy_ {
  static constexpr std::string_view name = "aten::copy_";

  template <class Target>
  static status run(context& host, tensor& self, const tensor& src, unused /*non_blocking*/) {
    SHEAVE_TRY(self.resize(self.sizes));
    region from = src;
    if (!from.broadcast_to(self.sizes)) return bad_shapes();
    const bool in_place = self.data == src.data && self.type == src.type && self.numel() == src.numel();
    return in_place ? status{} : kernels::copy_region<Target>(host, self, from);
  }
};

struct copy {
  static constexpr std::string_view name = "aten::copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, unused /*non_blocking*/, tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return copy_::run<Target>(host, out, src, {});
  }
};

struct slice_scatter {
  static constexpr std::string_view name = "aten::slice_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, std::int64_t dim,
                    std::optional<std::int64_t> start, std::optional<std::int64_t> end, std::int64_t step,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    region part = out;
    SHEAVE_TRY(detail::take_slice(part, dim, start, end, step));
    return kernels::copy_region<Target>(host, part, src);
  }
};

struct select_scatter {
  static constexpr std::string_view name = "aten::select_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, std::int64_t dim, std::int64_t index,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    region part = out;
    SHEAVE_TRY(detail::take_position(part, dim, index));
    return kernels::copy_region<Target>(host, part, src);
  }
};

struct cat {
  static constexpr std::string_view name = "aten::cat.out";

  template <class Target>
  static status run(context& host, runtime::tensor_list tensors, std::int64_t dim, tensor& out) {
    const auto counts = [](const tensor* part) { return part->rank() != 1 || part->sizes[0] != 0; };
    const auto model = std::find_if(tensors.begin(), tensors.end(), counts);
    if (model == tensors.end()) return out.resize(dims{0});
    dims shape = (*model)->sizes;
    if (!wrap(dim, shape.size())) return bad_dimension();
    std::int64_t length = 0;
    for (const tensor* part : tensors) {
      if (!counts(part)) continue;
      if (part->rank() != shape.size()) return bad_shapes();
      length += part->sizes[dim];
    }
    shape[dim] = as_size(length);
    SHEAVE_TRY(out.resize(shape));
    index_t first = 0;
    for (const tensor* part : tensors) {
      if (!counts(part)) continue;
      region place = out;
      place.narrow(dim, std::exchange(first, first + part->sizes[dim]), part->sizes[dim]);
      SHEAVE_TRY(kernels::copy_region<Target>(host, place, *part));
    }
    return {};
  }
};

struct stack {
  static constexpr std::string_view name = "aten::stack.out";

  template <class Target>
  static status run(context& host, runtime::tensor_list tensors, std::int64_t dim, tensor& out) {
    if (tensors.empty()) return bad_shapes();
    if (tensors[0]->rank() == max_rank || !wrap(dim, tensors[0]->rank() + 1)) return bad_dimension();
    SHEAVE_TRY(out.resize(with_new_dimension(tensors[0]->sizes, dim, std::ssize(tensors))));
    for (index_t i = 0; i < std::ssize(tensors); ++i) {
      region place = out;
      place.select(dim, i);
      SHEAVE_TRY(kernels::copy_region<Target>(host, place, *tensors[i]));
    }
    return {};
  }
};

struct flip {
  static constexpr std::string_view name = "aten::flip.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list dim, tensor& out) {
    const std::int32_t flipped = dimension_set(dim, self.rank());
    if (flipped < 0) return bad_dimension();
    region mirror = self;
    for (std::size_t d = 0; d < self.rank(); ++d) {
      if ((flipped >> d & 1) != 0) mirror.narrow(d, self.sizes[d] - 1, self.sizes[d], -1);
    }
    return assign<Target>(host, out, mirror);
  }
};

struct roll {
  static constexpr std::string_view name = "aten::roll.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list shifts, int_list dim, tensor& out) {
    if (shifts.size() != std::max<std::size_t>(dim.size(), 1)) return invalid("each dimension needs one shift");
    SHEAVE_TRY(out.resize(self.sizes));
    if (out.numel() == 0) return {};
    const dims shape = dim.empty() ? dims{self.numel()} : dims(sizes_or_one(self));
    std::array<index_t, max_rank> turns{};
    for (std::size_t i = 0; i < shifts.size(); ++i) {
      std::int64_t d = dim.empty() ? 0 : dim[i];
      if (!wrap(d, shape.size())) return bad_dimension();
      turns[d] = static_cast<index_t>((turns[d] + shifts[i] % shape[d] + shape[d]) % shape[d]);
    }
    return kernels::copy_segments<Target>(host, region(out, shape), region(self, shape), [&](std::size_t d) {
      return kernels::segments{{{0, turns[d], shape[d] - turns[d]}, {turns[d], shape[d] - turns[d], 0}, {}}};
    });
  }
};

struct repeat {
  static constexpr std::string_view name = "aten::repeat.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list repeats, tensor& out) {
    if (repeats.size() < self.rank() || repeats.size() > max_rank) return bad_shapes();
    const dims strides = kernels::dense_strides(self.sizes);
    dims shape;
    region tiles(self, {});
    for (std::size_t back = repeats.size(); back > 0; --back) {
      const index_t count = as_size(repeats[repeats.size() - back]);
      const index_t size = back <= self.rank() ? self.sizes[self.rank() - back] : 1;
      if (count < 0) return bad_shapes();
      shape.push_back(as_size(std::int64_t{count} * size));
      if (count != 1) tiles.push_back(count, 0);
      if (size != 1) tiles.push_back(size, strides[self.rank() - back]);
    }
    SHEAVE_TRY(out.resize(shape));
    if (out.numel() == 0) return {};
    if (tiles.numel() != out.numel()) return invalid("too many dimensions are repeated");
    return kernels::copy_region<Target>(host, region(out, tiles.sizes), tiles);
  }
};

/// Trades channels for resolution, or back.
template <fixed_string Name, bool Spreads>
struct pixel_exchange {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t factor, tensor& out) {
    if (self.rank() < 3 || factor < 1 || factor > 1 << 15) return bad_shapes();
    const auto r = static_cast<index_t>(factor);
    const shape_view last = self.sizes.last(3);
    if (Spreads ? last[0] % (r * r) != 0 : last[1] % r != 0 || last[2] % r != 0) return bad_shapes();
    dims shape = self.sizes.first(self.rank() - 3);
    shape.push_back(Spreads ? last[0] / (r * r) : as_size(last[0] * factor * factor));
    for (const index_t size : last.last(2)) shape.push_back(Spreads ? as_size(size * factor) : size / r);
    SHEAVE_TRY(out.resize(shape));
    if (out.numel() == 0) return {};
    const shape_view plane = (Spreads ? self : out).sizes.last(2);
    const index_t planes = out.numel() / (plane[0] * plane[1] * r * r);
    const region deep(Spreads ? self : out, dims{planes, r, r, plane[0], plane[1]});
    region wide(Spreads ? out : self, dims{planes, plane[0], r, plane[1], r});
    wide.permute(dims{0, 2, 4, 1, 3});
    return kernels::copy_region<Target>(host, Spreads ? wide : deep, Spreads ? deep : wide);
  }
};

using pixel_shuffle = pixel_exchange<"pixel_shuffle", true>;
using pixel_unshuffle = pixel_exchange<"pixel_unshuffle", false>;

namespace detail {

enum class border : std::uint8_t { constant, reflect, replicate };

/// The border before the input, the input and the border after it, each cut to what lies in the output.
inline kernels::segments padded_segments(border mode, std::int64_t size, std::int64_t before, std::int64_t padded) {
  const auto piece = [=](std::int64_t start, std::int64_t end, std::int64_t source, index_t step) {
    const std::int64_t first = kernels::larger(start, 0);
    const std::int64_t length = kernels::smaller(end, padded) - first;
    if (length <= 0 || (step != 1 && mode == border::constant)) return kernels::segment{};
    return kernels::segment{as_size(first), as_size(length), as_size(source + (first - start) * step), step};
  };
  const bool reflects = mode == border::reflect;
  return {piece(0, before, reflects ? before : 0, reflects ? -1 : 0), piece(before, before + size, 0, 1),
          piece(before + size, padded, size - (reflects ? 2 : 1), reflects ? -1 : 0)};
}

template <class Target>
status pad(context& host, const tensor& self, int_list padding, border mode, number filler, tensor& out) {
  if (padding.size() % 2 != 0 || padding.size() > 2 * self.rank()) return invalid("the padding does not fit the rank");
  const auto side = [&](std::size_t dim, std::size_t end) {
    const std::size_t position = 2 * (self.rank() - 1 - dim) + end;
    return position < padding.size() ? padding[position] : 0;
  };
  dims shape = self.sizes;
  for (std::size_t dim = self.rank() - padding.size() / 2; dim < self.rank(); ++dim) {
    const std::int64_t reach = mode == border::reflect ? kernels::larger(side(dim, 0), side(dim, 1)) : 0;
    if (!is_moderate(side(dim, 0)) || !is_moderate(side(dim, 1)) ||
        (mode != border::constant && kernels::larger(reach, 0) >= shape[dim]))
      return invalid("the padding is too large for the input");
    shape[dim] = as_size(shape[dim] + side(dim, 0) + side(dim, 1));
  }
  SHEAVE_TRY(out.resize(shape));
  if (mode == border::constant) SHEAVE_TRY(kernels::fill<Target>(out, filler));
  return kernels::copy_segments<Target>(host, out, self, [&](std::size_t dim) {
    return padded_segments(mode, self.sizes[dim], side(dim, 0), shape[dim]);
  });
}

}  // namespace detail

struct constant_pad_nd {
  static constexpr std::string_view name = "aten::constant_pad_nd.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list pad, number value, tensor& out) {
    return detail::pad<Target>(host, self, pad, detail::border::constant, value, out);
  }
};

template <fixed_string Name, detail::border Mode>
struct edge_pad {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list padding, tensor& out) {
    return detail::pad<Target>(host, self, padding, Mode, {}, out);
  }
};

using reflection_pad1d = edge_pad<"reflection_pad1d", detail::border::reflect>;
using reflection_pad2d = edge_pad<"reflection_pad2d", detail::border::reflect>;
using reflection_pad3d = edge_pad<"reflection_pad3d", detail::border::reflect>;
using replication_pad1d = edge_pad<"replication_pad1d", detail::border::replicate>;
using replication_pad2d = edge_pad<"replication_pad2d", detail::border::replicate>;
using replication_pad3d = edge_pad<"replication_pad3d", detail::border::replicate>;

using copy_kernels = kernel_list<copy_, copy, slice_scatter, select_scatter, cat, stack, flip, roll, repeat,
                                 pixel_shuffle, pixel_unshuffle, constant_pad_nd, reflection_pad1d, reflection_pad2d,
                                 reflection_pad3d, replication_pad1d, replication_pad2d, replication_pad3d>;

}  // namespace sheave::portable
