#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "sheave/formats/flat/writer.hpp"
#include "sheave/formats/pte/method_plan.hpp"
#include "sheave/runtime/arena.hpp"

namespace sheave::pte {

/// Lays out a .pte, and then streams it: weights go from their recipes to the sink one at a time. It borrows the
/// methods and the weights.
class writer {
 public:
  writer(std::span<const method_plan> methods, const weight_store& weights) {
    std::vector<flat::table_ref> method_tables;
    for (const method_plan& method : methods) method_tables.push_back(write_method(method));
    std::vector<flat::table_ref> named;
    for (const weight_store::entry& entry : weights.entries()) {
      named.push_back(flat_.table({schema::named_segment::key(entry.key),
                                   schema::named_segment::segment(add_segment(entry.size, entry.write))}));
    }
    std::vector<flat::table_ref> segment_tables;
    for (segment& each : segments_) {
      each.offset = runtime::align_up(segment_bytes_, segment_alignment);
      if (each.size != 0) segment_bytes_ = each.offset + each.size;
      segment_tables.push_back(
          flat_.table({schema::segment::offset(each.size != 0 ? each.offset : 0), schema::segment::size(each.size)}));
    }
    using schema::program;
    const std::array states{packed_table(state_segment)};
    head_ = flat_.finish(flat_.table({program::methods(method_tables), program::segments(segment_tables),
                                      program::constants(packed_table(constant_segment)),
                                      program::initial_states(states), program::named_data(named)}),
                         identifier);
    splice_header();
  }

  [[nodiscard]] std::uint64_t size() const { return head_.size() + segment_bytes_; }

  void write(byte_sink& sink) const {
    sink.expect(size());
    sink.write(head_);
    counting_sink counted(sink);
    for (const segment& each : segments_) {
      for (const piece& part : each.pieces) {
        if (part.size == 0) continue;
        counted.pad_to(each.offset + part.offset);
        part.write(counted);
        require(counted.position == each.offset + part.offset + part.size,
                "a backend wrote a weight of another size than the ", part.size, " bytes that it announced");
      }
    }
  }

 private:
  static constexpr std::uint64_t segment_alignment = 128;
  static constexpr std::uint32_t constant_segment = 0;
  static constexpr std::uint32_t state_segment = 1;

  struct piece {
    std::uint64_t offset;
    std::uint64_t size;
    byte_recipe write;
  };

  struct segment {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::vector<piece> pieces = {};
    std::unordered_map<std::string, std::uint32_t> indices = {};
  };

  struct counting_sink final : byte_sink {
    explicit counting_sink(byte_sink& to) : inner(to) {}

    void write(std::span<const std::byte> bytes) override {
      position += bytes.size();
      inner.write(bytes);
    }

    void pad_to(std::uint64_t wanted) {
      static constexpr std::array<std::byte, segment_alignment> zeros{};
      write(std::span(zeros).first(wanted - position));
    }

    byte_sink& inner;
    std::uint64_t position = 0;
  };

  std::uint32_t add_segment(std::uint64_t size, byte_recipe write) {
    segments_.push_back({.size = size, .pieces = {{0, size, std::move(write)}}});
    return static_cast<std::uint32_t>(segments_.size() - 1);
  }

  /// Its data index, which counts from 1.
  std::uint32_t add_tensor(std::uint32_t to, const constant& data) {
    segment& packed = segments_[to];
    const auto [known, is_new] =
        packed.indices.try_emplace(data.identity(), static_cast<std::uint32_t>(packed.pieces.size() + 1));
    if (is_new) {
      // The format asks for 16 bytes; a tensor that fills a cache line also starts on one.
      const std::uint64_t offset =
          runtime::align_up(packed.size, data.bytes() >= runtime::arena_alignment ? runtime::arena_alignment : 16);
      packed.pieces.push_back({offset, data.bytes(), [data](byte_sink& sink) { sink.write(data.read().bytes); }});
      packed.size = std::max(packed.size, offset + data.bytes());
    }
    return known->second;
  }

  flat::table_ref packed_table(std::uint32_t index) {
    std::vector<std::uint64_t> offsets{0};
    for (const piece& part : segments_[index].pieces) offsets.push_back(part.offset);
    return flat_.table({schema::packed_segment::segment(index), schema::packed_segment::offsets(offsets)});
  }

  flat::table_ref write_tensor(const tensor_slot& source, const method_plan& method) {
    using schema::placement, schema::tensor;
    const std::vector<std::int32_t> sizes(source.sizes.begin(), source.sizes.end());
    std::vector<std::uint8_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    const std::uint64_t offset = source.buffer ? method.buffers[*source.buffer].offset : 0;
    const flat::table_ref place =
        source.buffer ? flat_.table({placement::buffer(1), placement::offset_low(static_cast<std::uint32_t>(offset)),
                                     placement::offset_high(static_cast<std::uint32_t>(offset >> 32))})
                      : flat::table_ref{};
    // ExecuTorch cannot load a constant from a segment that has no bytes.
    const bool has_data = source.data && source.data->bytes() != 0;
    const flat::table_ref extra =
        source.is_state ? flat_.table({schema::tensor_extra::name(source.name)}) : flat::table_ref{};
    return flat_.table(
        {tensor::dtype(static_cast<std::uint8_t>(source.element)), tensor::sizes(sizes), tensor::dim_order(order),
         tensor::data_index(has_data ? add_tensor(source.buffer ? state_segment : constant_segment, *source.data) : 0),
         tensor::placement(place),
         tensor::dynamism(source.dynamic ? schema::dynamism::bounded : schema::dynamism::fixed), tensor::extra(extra)});
  }

  flat::table_ref write_slot(const slot& source, const method_plan& method) {
    using schema::value;
    using tag = schema::value_tag;
    const auto tagged = [this](tag kind, flat::table_ref content) {
      return flat_.table({value::tag(kind), value::content(content)});
    };
    const auto plain = [&](tag kind, const flat::entry& content) { return tagged(kind, flat_.table({content})); };
    if (const auto* tensor = std::get_if<tensor_slot>(&source))
      return tagged(tag::tensor, write_tensor(*tensor, method));
    if (const auto* text = std::get_if<std::string>(&source)) return plain(tag::string, value::string(*text));
    if (const auto* list = std::get_if<int_list_slot>(&source))
      return plain(tag::int_list, value::ints(ints(list->items.begin(), list->items.end())));
    if (const auto* list = std::get_if<std::vector<double>>(&source))
      return plain(tag::double_list, value::doubles(*list));
    if (const auto* list = std::get_if<tensor_list_slot>(&source))
      return plain(list->optional ? tag::optional_tensor_list : tag::tensor_list, value::tensors(list->items));
    const auto* x = std::get_if<number>(&source);
    if (x == nullptr) return plain(tag::none, {});
    if (x->kind() == category::boolean) return plain(tag::boolean, value::boolean(x->as<bool>()));
    return x->is_floating() ? plain(tag::real, value::real(x->as<double>()))
                            : plain(tag::integer, value::integer(x->bits()));
  }

  flat::table_ref write_delegate(const compiled_delegate& source) {
    compile_options options = source.options;
    options[std::string(backend_spec)] = source.backend;
    options[std::string(tag_spec)] = source.tag;
    for (const auto& [op, count] : source.ops()) options[std::string(ops_spec)] += concat(op, ' ', count, '\n');
    std::vector<flat::table_ref> specs;
    for (const auto& [key, content] : options)
      specs.push_back(flat_.table({schema::spec::key(key), schema::spec::content(std::as_bytes(std::span(content)))}));
    const std::uint32_t index =
        add_segment(source.blob.size(), [&source](byte_sink& sink) { sink.write(source.blob); });
    const flat::table_ref blob =
        flat_.table({schema::blob_location::in_segment(true), schema::blob_location::index(index)});
    return flat_.table(
        {schema::delegate::backend(source.runtime_name), schema::delegate::blob(blob), schema::delegate::specs(specs)});
  }

  flat::table_ref write_method(const method_plan& source) {
    std::vector<flat::table_ref> slots;
    for (const slot& each : source.slots) slots.push_back(write_slot(each, source));
    std::vector<flat::table_ref> delegates;
    for (const compiled_delegate& each : source.delegates) delegates.push_back(write_delegate(each));

    std::vector<flat::table_ref> kernels;
    std::map<std::string_view, std::size_t> kernel_indices;
    const auto index_of = [&](std::string_view kernel) {
      const auto [known, is_new] = kernel_indices.try_emplace(kernel, kernels.size());
      const std::size_t dot = std::min(kernel.find('.'), kernel.size());
      if (is_new)
        kernels.push_back(flat_.table({schema::kernel::name(kernel.substr(0, dot)),
                                       schema::kernel::overload(kernel.substr(std::min(dot + 1, kernel.size())))}));
      return known->second;
    };
    std::vector<flat::table_ref> steps;
    for (const instruction& step : source.instructions) {
      using wire = schema::instruction;
      const auto target =
          static_cast<std::int32_t>(step.kind == schema::instruction_tag::kernel ? index_of(step.kernel) : step.target);
      const flat::table_ref content =
          step.kind == schema::instruction_tag::jump_if_false
              ? flat_.table({wire::subject(step.arguments.front()), wire::destination(target)})
              : flat_.table({wire::subject(target), wire::arguments(step.arguments)});
      steps.push_back(flat_.table({wire::tag(step.kind), wire::content(content)}));
    }

    using schema::chain, schema::method;
    const std::array chains{
        flat_.table({chain::inputs(source.inputs), chain::outputs(source.outputs), chain::instructions(steps)})};
    const std::array<std::int64_t, 2> buffer_sizes{
        0, static_cast<std::int64_t>(std::max<std::uint64_t>(source.arena_bytes, 16))};
    const calling_convention& convention = source.convention;
    return flat_.table({method::name(convention.method),
                        method::nesting(flat_.table({schema::nesting::inputs(convention.input_tree),
                                                     schema::nesting::outputs(convention.output_tree)})),
                        method::values(slots), method::inputs(source.inputs), method::outputs(source.outputs),
                        method::chains(chains), method::kernels(kernels), method::delegates(delegates),
                        method::buffer_sizes(buffer_sizes)});
  }

  /// The header goes into the finished FlatBuffer. Its offsets are relative, so only the root's has to grow.
  void splice_header() {
    extended_header header;
    header.flatbuffer_size = head_.size() + sizeof header;
    header.segment_base = runtime::align_up(header.flatbuffer_size, segment_alignment);
    header.segment_bytes = segment_bytes_;
    const auto bytes = std::as_bytes(std::span(&header, 1));
    head_.insert(head_.begin() + extended_header::position, bytes.begin(), bytes.end());
    flatbuffers::WriteScalar(
        head_.data(), static_cast<std::uint32_t>(flatbuffers::ReadScalar<std::uint32_t>(head_.data()) + sizeof header));
    head_.resize(header.segment_base);
  }

  flat::writer flat_;
  std::vector<segment> segments_{2};
  std::uint64_t segment_bytes_ = 0;
  std::vector<std::byte> head_;
};

}  // namespace sheave::pte
