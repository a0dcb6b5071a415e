// Programs that no exporter would write, put together table by table.

#include <cmath>

#include "sheave/formats/flat/writer.hpp"
#include "sheave/formats/pte/summary.hpp"
#include "sheave/runner.hpp"

#include "cli/runtimes.hpp"
#include "support/graphs.hpp"

using namespace testing;

namespace {

namespace schema = pte::schema;
using tables = std::vector<flat::table_ref>;
using indices = std::vector<std::int32_t>;

class forged_program {
 public:
  std::int32_t none() { return add(schema::value_tag::none, {}); }

  /// Of floats: a constant, or one that gets its memory while the method runs.
  std::int32_t tensor(bool constant, const indices& shape = {2}) {
    return add(schema::value_tag::tensor,
               out_.table({schema::tensor::dtype(static_cast<std::uint8_t>(f32)), schema::tensor::sizes(shape),
                           schema::tensor::data_index(constant ? 1 : 0)}));
  }

  std::int32_t list_of_one() {
    const std::int32_t one = add(schema::value_tag::integer, out_.table({schema::value::integer(1)}));
    return add(schema::value_tag::int_list, out_.table({schema::value::ints(std::vector<std::int64_t>{one})}));
  }

  std::int32_t empty_list() { return add(schema::value_tag::optional_tensor_list, {}); }
  std::int32_t flag() { return add(schema::value_tag::boolean, {}); }

  void move(std::int32_t from, std::int32_t to) {
    step(schema::instruction_tag::move, {schema::instruction::subject(from), schema::instruction::destination(to)});
  }

  void call(std::string_view kernel, const indices& arguments) {
    step(schema::instruction_tag::kernel, {schema::instruction::subject(static_cast<std::int32_t>(kernels_.size())),
                                           schema::instruction::arguments(arguments)});
    kernels_.push_back(out_.table({schema::kernel::name(kernel)}));
  }

  /// Its one method is listed `listings` times.
  shared_bytes finish(std::int64_t arena_bytes = 0, std::size_t listings = 1) {
    const flat::table_ref method = out_.table(
        {schema::method::outputs(outputs), schema::method::values(values_), schema::method::kernels(kernels_),
         schema::method::chains(tables{out_.table({schema::chain::instructions(steps_)})}),
         schema::method::buffer_sizes(std::vector<std::int64_t>{0, arena_bytes})});
    const tables constants(2, out_.table({schema::inline_data::bytes(std::vector<std::byte>(8))}));
    const flat::table_ref root =
        out_.table({schema::program::methods(tables(listings, method)), schema::program::inline_constants(constants)});
    return shared_bytes::copy_of(out_.finish(root, pte::identifier));
  }

  indices outputs;

 private:
  std::int32_t add(schema::value_tag kind, flat::table_ref content) {
    values_.push_back(out_.table({schema::value::tag(kind), schema::value::content(content)}));
    return static_cast<std::int32_t>(values_.size() - 1);
  }

  void step(schema::instruction_tag kind, std::initializer_list<flat::entry> fields) {
    steps_.push_back(out_.table({schema::instruction::tag(kind), schema::instruction::content(out_.table(fields))}));
  }

  flat::writer out_;
  tables values_, kernels_, steps_;
};

std::string refusal_to_run(const shared_bytes& program, runtime::environment host = {}) {
  host.kernels = cli::portable_kernels::table();
  return refusal([&] { runner(program, host)({}); });
}

}  // namespace

TEST_CASE("a kernel that works in place does not write through a view of a constant") {
  for (const bool indexed : {false, true}) {
    forged_program forged;
    const std::int32_t view = forged.tensor(false);
    const std::int32_t source = forged.tensor(false);
    forged.move(forged.tensor(true), view);
    if (indexed) forged.call("aten::index_put_", {view, forged.empty_list(), source, forged.flag()});
    if (!indexed) forged.call("aten::copy_", {view, source, forged.none()});
    CHECK(says(refusal_to_run(forged.finish()), "a constant is written to"));
  }
}

TEST_CASE("pooling an empty tensor does not walk its other dimensions") {
  forged_program forged;
  forged.outputs = {forged.tensor(false, {1, 1, 1, 1})};
  forged.call("aten::_adaptive_avg_pool3d.out",
              {forged.tensor(true, {1, 1 << 24, 1 << 24, 0}), forged.list_of_one(), forged.outputs[0]});
  runner model(forged.finish(), {cli::portable_kernels::table()});
  CHECK(std::isnan(elements_of<float>(model({})[0])[0]));
}

TEST_CASE("an arena beyond the host's limit is refused") {
  for (const std::int64_t bytes : {std::int64_t{1} << 40, INT64_MAX, std::int64_t{-1}})
    CHECK(says(refusal_to_run(forged_program().finish(bytes)), "and the limit is 274877906944"));
  CHECK(says(refusal_to_run(forged_program().finish(5000), {.max_arena_bytes = 4096}), "and the limit is 4096"));
  CHECK(says(refusal_to_run(forged_program().finish(4000), {.max_arena_bytes = 4096}), "nothing was thrown"));
}

TEST_CASE("describing a program takes time in proportion to its size") {
  forged_program forged;
  for (int value = 0; value < 2000; ++value) forged.none();
  const shared_bytes program = forged.finish(0, 2000);
  CHECK(says(refusal([&] { pte::summarize(program.bytes); }), "its tables repeat"));
}
