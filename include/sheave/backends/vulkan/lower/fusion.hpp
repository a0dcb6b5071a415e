#pragma once

// Removes tasks: those whose results nothing reads, maps that fit into a neighbour's formula, and copies of what is
// not needed again.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "sheave/backends/vulkan/lower/task.hpp"

namespace sheave::gpu {

/// The buffers that are read after the last task.
using buffer_set = std::set<std::uint32_t>;

namespace detail {

inline void drop_marked(std::vector<task>& tasks, const std::vector<bool>& marked) {
  std::vector<task> kept;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (!marked[i]) kept.push_back(std::move(tasks[i]));
  }
  tasks = std::move(kept);
}

inline bool fits_its_shader(task& t) {
  const auto count = [&t](auto wanted) {
    return static_cast<std::size_t>(std::count_if(t.ending.terms.begin(), t.ending.terms.end(), wanted));
  };
  return 1 + own_inputs(t.kind) + t.operands().size() <= slot_count &&
         count([](const formula::term& x) { return x.op != opcode::none; }) <= max_instructions &&
         count([](const formula::term& x) { return x.op == opcode::none && x.leaf.from == source::literal; }) <=
             max_literals &&
         (t.kind == shader::map || !(t.output.integer || t.ending.uses(opcode::floor, opcode::count)));
}

/// Restates a map over another domain. `here` and `there` are one buffer's elements, as each domain sees them.
inline bool change_domain(task& t, const tensor& here, const tensor& there) {
  if (here == there) return true;
  const ints order = here.layout.dim_order();
  const ints new_order = there.layout.dim_order();
  const sizes shape = there.permuted(new_order).shape();
  std::vector<tensor*> all = t.operands();
  all.push_back(&t.output);
  return std::all_of(all.begin(), all.end(), [&](tensor* each) {
    const std::optional<tensor> moved = each->permuted(order).as_shape(shape);
    if (moved) *each = moved->permuted(inverse_order(new_order));
    return moved.has_value();
  });
}

/// One task for both, whose domains are the same. The second reads the first's output only in its formula.
inline task composed(const task& first, const task& second) {
  task both = first.kind != shader::map ? first : second;
  if (first.ending.uses(opcode::checked_index, opcode::checked_index)) both.name = first.name;
  both.output = second.output;
  both.ending = first.ending;
  std::vector<std::size_t> renamed;
  for (formula::term t : second.ending.terms) {
    for (std::size_t& input : t.inputs) input = renamed[input];
    const bool link = t.leaf.has_buffer() && t.leaf.buffer == first.output.buffer;
    renamed.push_back(link ? first.ending.result : both.ending.add(std::move(t)));
  }
  both.ending.result = renamed[second.ending.result];
  return both;
}

/// Nothing unless `second` reads each element that `first` writes exactly once, and a shader can do both.
inline std::optional<task> fused(const task& first, task second) {
  const std::uint32_t link = first.output.buffer;
  const auto is_link = [link](const tensor& t) { return t.has_buffer() && t.buffer == link; };
  std::vector<tensor*> reads = second.operands();
  std::erase_if(reads, [&](const tensor* t) { return !is_link(*t); });
  if ((first.kind != shader::map && second.kind != shader::map) || reads.size() != 1 ||
      std::any_of(second.inputs.begin(), second.inputs.end(), is_link))
    return {};
  const tensor read = *reads[0];
  if (!read.is_packed() || !first.output.is_packed() || product(read.shape()) != product(first.output.shape()))
    return {};
  std::optional<task> both;
  if (task moved = first; first.kind == shader::map && change_domain(moved, first.output, read)) {
    both = composed(moved, second);
  } else if (second.kind == shader::map && change_domain(second, read, first.output)) {
    both = composed(first, second);
  }
  return both && fits_its_shader(*both) ? both : std::nullopt;
}

/// The tensor that a task copies, unless it changes the elements or their places.
inline const tensor* verbatim_source(const task_graph& g, const task& t) {
  const tensor& from = t.ending.terms.front().leaf;
  const bool plain =
      t.kind == shader::map && t.ending.terms.size() == 1 && from.is_packed() && from.layout == t.output.layout;
  const auto is_whole = [&](const tensor& x) { return product(x.shape()) == product(g.buffers[x.buffer].shape); };
  return plain && is_whole(from) && is_whole(t.output) ? &from : nullptr;
}

}  // namespace detail

inline void remove_dead_tasks(task_graph& g, buffer_set live) {
  std::vector<bool> dead(g.tasks.size());
  for (std::size_t i = g.tasks.size(); i-- > 0;) {
    const task& t = g.tasks[i];
    dead[i] = product(t.output.shape()) == 0 ||
              (!live.contains(t.output.buffer) && g.buffers[t.output.buffer].kind != blob::role::state);
    if (dead[i]) continue;
    for (const std::uint32_t buffer : t.reads()) live.insert(buffer);
  }
  detail::drop_marked(g.tasks, dead);
}

/// Each task takes in the producers that only it reads. Those then run later, which is safe: a buffer is complete
/// before it is read, and states are written last, by tasks that take in nothing.
inline void fuse_tasks(task_graph& g, const buffer_set& kept) {
  std::vector<int> readers(g.buffers.size());
  std::vector<std::vector<std::size_t>> writers(g.buffers.size());
  const auto count_reads = [&readers](const task& t, int change) {
    for (const std::uint32_t buffer : t.reads()) readers[buffer] += change;
  };
  for (std::size_t i = 0; i < g.tasks.size(); ++i) {
    count_reads(g.tasks[i], 1);
    if (g.buffers[g.tasks[i].output.buffer].kind != blob::role::state) writers[g.tasks[i].output.buffer].push_back(i);
  }
  std::vector<bool> absorbed(g.tasks.size());
  const auto absorb_one = [&](task& reader) {
    std::vector<std::size_t> candidates;
    for (const std::uint32_t buffer : reader.reads()) {
      if (readers[buffer] == 1 && writers[buffer].size() == 1 && !kept.contains(buffer))
        candidates.push_back(writers[buffer].front());
    }
    // Maps first, as they may be what else reads a product. Then the latest, which the others can run beside.
    const auto rank = [&g](std::size_t i) { return std::pair{g.tasks[i].kind == shader::map, i}; };
    sort_stably(candidates.begin(), candidates.end(), [&](std::size_t a, std::size_t b) { return rank(a) > rank(b); });
    for (const std::size_t candidate : candidates) {
      std::optional<task> both = detail::fused(g.tasks[candidate], reader);
      if (!both) continue;
      count_reads(g.tasks[candidate], -1);
      count_reads(reader, -1);
      count_reads(reader = std::move(*both), 1);
      absorbed[candidate] = true;
      return true;
    }
    return false;
  };
  for (task& t : g.tasks) {
    while (g.buffers[t.output.buffer].kind != blob::role::state && absorb_one(t)) {
    }
  }
  detail::drop_marked(g.tasks, absorbed);
}

/// Lets a copy be its source, where that is not read again. A state allows this only if the copy ends up as its next
/// value, which is how a key-value cache is updated in place. Returns what each buffer has become.
inline std::vector<std::uint32_t> elide_copies(task_graph& g, const buffer_set& kept) {
  std::vector<std::uint32_t> merged(g.buffers.size());
  std::iota(merged.begin(), merged.end(), 0);
  const auto root = [&merged](std::uint32_t buffer) {
    while (merged[buffer] != buffer) buffer = merged[buffer];
    return buffer;
  };
  std::vector<std::size_t> first_write(g.buffers.size(), g.tasks.size());
  for (std::size_t i = g.tasks.size(); i-- > 0;) first_write[g.tasks[i].output.buffer] = i;

  buffer_set read_later = kept;
  std::vector<bool> elided(g.tasks.size());
  for (std::size_t i = g.tasks.size(); i-- > 0;) {
    const std::uint32_t to = g.tasks[i].output.buffer;
    const tensor* from = detail::verbatim_source(g, g.tasks[i]);
    if (from != nullptr && first_write[to] == i && g.buffers[to].kind == blob::role::intermediate &&
        !read_later.contains(from->buffer)) {
      const blob::role kind = g.buffers[from->buffer].kind;
      const std::size_t update = first_write[from->buffer];
      const tensor* next =
          kind == blob::role::state && update < g.tasks.size() ? detail::verbatim_source(g, g.tasks[update]) : nullptr;
      if (next != nullptr && root(next->buffer) == to) elided[update] = elided[i] = true;
      if (kind == blob::role::intermediate) elided[i] = true;
      if (elided[i]) merged[to] = from->buffer;
    }
    for (const std::uint32_t buffer : g.tasks[i].reads()) read_later.insert(buffer);
  }
  detail::drop_marked(g.tasks, elided);
  for (std::uint32_t buffer = 0; buffer < merged.size(); ++buffer) merged[buffer] = root(buffer);
  for (task& t : g.tasks) {
    std::vector<tensor*> all = t.operands();
    for (tensor& input : t.inputs) all.push_back(&input);
    all.push_back(&t.output);
    for (tensor* each : all) each->buffer = each->has_buffer() ? merged[each->buffer] : 0;
  }
  return merged;
}

}  // namespace sheave::gpu
