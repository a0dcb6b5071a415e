#pragma once

// Finds the weights of a 3x3 convolution for `multiply_row`, whatever their dtype and however narrow their groups.

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "sheave/kernels/tuned/convolution.hpp"
#include "sheave/kernels/tuned/winograd_row.hpp"

namespace sheave::kernels::tuned::winograd {

/// The weights between some input channels and some panels of a strip, as (panel, tap) pieces of floats.
struct filter {
  /// Counted within the bundle.
  index_t first_channel;
  index_t depth;
  index_t first_panel;
  index_t panels;
  const float* taps;
  index_t tap_stride;
  /// Whether an earlier filter has begun these panels' sums.
  bool continues;
  /// The first piece of the filter that follows.
  const std::byte* next;
};

/// Groups that are computed together: one, or as many narrow ones as make a strip.
class bundle {
 public:
  static constexpr index_t room_floats = 9 * pass_channels * strip_width;

  /// Zero if the groups are too narrow to gain, and cannot be joined.
  static index_t groups_in_each(const convolution& job) {
    const index_t channels = job.group_channels();
    const index_t columns = job.weights.columns;
    const bool fill_panels = channels % panel_width == 0 && columns % panel_width == 0;
    const bool share_panels = channels == columns && panel_width % channels == 0 && job.in.channels % panel_width == 0;
    if (job.groups > 1 && (fill_panels || share_panels) && pass_channels % channels == 0) {
      return std::max<index_t>(strip_width / std::max(channels, columns), 1);
    }
    return channels >= panel_width && columns >= panel_width && channels * columns >= 512 ? 1 : 0;
  }

  bundle(const convolution& job, index_t number)
      : job(job),
        first_group(number * groups_in_each(job)),
        groups(std::min(groups_in_each(job), job.groups - first_group)) {}

  [[nodiscard]] index_t first_channel() const { return first_group * job.group_channels(); }
  [[nodiscard]] index_t channels() const { return groups * job.group_channels(); }
  [[nodiscard]] index_t first_column() const { return first_group * job.weights.columns; }
  [[nodiscard]] index_t columns() const { return groups * job.weights.columns; }
  [[nodiscard]] index_t tap_bytes() const { return job.weights.bytes_of(job.group_channels() * panel_width); }

  /// Calls `visit(filter)` on all that a strip of the bundle's columns needs. Each may lie in `room`.
  template <class Visit>
  void for_each_filter(index_t column, index_t count, float* room, const Visit& visit) const {
    const index_t depth = job.group_channels();
    const index_t width = job.weights.columns;
    if (groups == 1) {
      for (index_t k = 0; k < depth; k += pass_channels) visit(of_group(0, k, column, count, room));
    } else if (width >= panel_width) {
      for (index_t group = 0; group < groups; ++group) visit(of_group(group, 0, 0, width, room));
    } else {
      for (index_t panel = 0; panel < count / panel_width; ++panel) visit(of_narrow_groups(panel, room));
    }
  }

  const convolution& job;
  index_t first_group;
  index_t groups;

 private:
  [[nodiscard]] filter of_group(index_t group, index_t k, index_t column, index_t count, float* room) const {
    const packed_weights weights = job.weights.group(first_group + group);
    const index_t channels = job.group_channels();
    const index_t depth = std::min(pass_channels, channels - k);
    const index_t panels = ceil_div(count, panel_width);
    for (index_t piece = 1; weights.type != f32 && piece < 9 * panels; ++piece) {
      static_cast<void>(
          weights.floats_at(piece * channels + k, column, depth * panel_width, room + piece * pass_floats));
    }
    return {.first_channel = group * channels + k,
            .depth = depth,
            .first_panel = group * panels,
            .panels = panels,
            .taps = weights.floats_at(k, column, depth * panel_width, room),
            .tap_stride = weights.type == f32 ? channels * panel_width : pass_floats,
            .continues = k > 0,
            .next = k + depth < channels ? weights.at(k + depth, column) : weights.after(column, count).data()};
  }

  /// Lays the groups along the diagonal of one panel. Each was packed as a panel of its own, filled up with zeros, so a
  /// row that is read from a little earlier has its weights in place.
  [[nodiscard]] filter of_narrow_groups(index_t panel, float* room) const {
    constexpr index_t piece = panel_width * panel_width;
    const index_t width = job.weights.columns;
    const index_t sharing = panel_width / width;
    const packed_weights weights = job.weights.group(first_group + panel * sharing);
    const float* from = weights.floats_at(0, 0, 9 * piece, room + 9 * piece);
    for (index_t shift = 0; shift < panel_width; shift += width) {
      for (index_t tap = 0; tap < 9; ++tap, from += width * panel_width) {
        for (index_t row = 0; row < width; ++row) {
          std::memcpy(room + tap * piece + (shift + row) * panel_width, from + row * panel_width - shift,
                      panel_width * sizeof(float));
        }
      }
    }
    return {panel * panel_width, panel_width, panel, 1, room, piece, false, weights.group(sharing).at(0, 0)};
  }
};

}  // namespace sheave::kernels::tuned::winograd
