#include <map>
#include <numeric>
#include <set>

#include <pthread.h>

#include "sheave/divergence.hpp"
#include "sheave/formats/pte/summary.hpp"
#include "sheave/ops/composite/activation.hpp"
#include "sheave/ops/composite/norm.hpp"
#include "sheave/ops/composite/product.hpp"
#include "sheave/passes/hooks.hpp"

#include "support/graphs.hpp"
#include "support/simulated_backend.hpp"

using namespace testing;

namespace {

using a = simulated<"A">;
using b_backend = simulated<"B">;
using wants_linear = op_partitioner<b_backend, aten::linear>;

static_assert(preserves<wants_linear, aten::linear> && !preserves<wants_linear, aten::silu>);
static_assert(!preserves<op_partitioner<a, aten::sin>, aten::sin>, "a Core ATen op needs no preserving");
static_assert(contains<preserve_ops<aten::linear, op_list<aten::silu>>::ops, aten::silu>);

/// "A(linear) B(sin sin) | cos": the delegates in order, and then the portable ops.
std::string placement(const program& lowered) {
  std::vector<std::string> parts;
  for (const pte::compiled_delegate& each : lowered.methods[0].delegates) {
    std::vector<std::string_view> names;
    for (const auto& [op, count] : each.ops()) names.insert(names.end(), count, split(op, '.')[1]);
    parts.push_back(concat(each.backend, '(', join(names, " "), ')'));
  }
  parts.emplace_back("|");
  for (const pte::instruction& step : lowered.methods[0].instructions) {
    if (step.op != nullptr) parts.emplace_back(split(step.op->name, '.')[1]);
  }
  return join(parts, " ");
}

graph layer(bool constant_weight = true) {
  graph g;
  builder b(g);
  const value x = b.input(f32, {2, 4});
  b.outputs(
      {b(aten::silu{b(aten::linear{x, constant_weight ? weight(b, {3, 4}) : b.input(f32, {3, 4}), weight(b, {3})})})});
  return g;
}

template <class... Stages>
std::string placed(graph g = layer()) {
  return placement(pipeline<Stages..., hooks<verify_graph>>::lower(std::move(g)));
}

struct picky {
  static constexpr std::string_view name = "A";
  using builder = a::builder;
};

/// Stands for an ATen op that nobody has written a decomposition for.
template <fixed_string Name>
struct stranger {
  static constexpr std::string_view name = Name;
  static constexpr std::string_view kernel = "aten::stranger.out";
  value self;
  SHEAVE_ARGUMENTS(self)
  [[nodiscard]] tensor_type infer() const { return self.type(); }
};

template <class... Ops>
graph chain_of() {
  graph g;
  builder b(g);
  value x = b.input(f32, {2});
  ((x = b(Ops{x})), ...);
  b.outputs({x});
  return g;
}

/// A backend's own pass: `x + t * 0` is `x`.
struct drop_zero_terms {
  static void run(graph& g) {
    for (const auto sum : nodes_of<aten::add>(g)) {
      const auto term = sum->other.producer().as<aten::mul>();
      if (term && term->other.is_constant() && term->other.data().to_vector<float>()[0] == 0) g.replace(sum, sum->self);
    }
    remove_dead_code::run(g);
  }
};

struct drop_an_output {
  static void run(graph& g) { g.set_outputs({}); }
};

/// Keeps each weight in the store, as a real backend does.
struct storing {
  static constexpr std::string_view name = "A";
  struct builder {
    explicit builder(partition& unit) : weights(unit.weights) {}
    static std::vector<std::byte> finish() { return {}; }
    weight_store& weights;
  };
};

}  // namespace

template <>
struct sheave::lowering<picky, aten::linear> {
  using supports = all_of<dtype_in<f32>, constant_operand<"weight">>;
  static void emit(node<aten::linear> /*n*/, picky::builder& /*b*/) {}
};

template <>
struct sheave::lowering<storing, aten::linear> {
  static void emit(node<aten::linear> n, storing::builder& b) { b.weights.add(n->weight.data()); }
};

template <>
struct sheave::lowering<storing, aten::cos> {
  static void emit(node<aten::cos> /*n*/, storing::builder& /*b*/) {}
};

TEST_CASE("an op that an earlier partitioner does not claim reaches a later one whole") {
  CHECK(placed<partitioners<op_partitioner<a, aten::sin>, wants_linear>>() == "B(linear) | sigmoid mul");
  CHECK(placed<partitioners<op_partitioner<a, aten::sigmoid>, op_partitioner<b_backend, aten::silu>>>() ==
        "B(silu) | addmm");
}

TEST_CASE("a partitioner that accepts every piece claims an op that it never named") {
  using pieces = op_partitioner<a, aten::addmm, aten::sigmoid, aten::mul>;
  CHECK(placed<partitioners<pieces, wants_linear>>() == "A(addmm mul sigmoid) |");
  CHECK(placed<partitioners<without_expansion<pieces>, wants_linear>>() == "B(linear) A(mul sigmoid) |");
}

TEST_CASE("a partitioner takes some pieces only if its policy says so, or nobody wants the whole") {
  using half = op_partitioner<a, aten::sigmoid>;
  using whole = op_partitioner<b_backend, aten::silu, aten::mul>;
  CHECK(placed<partitioners<half, whole>>() == "B(silu) | addmm");
  CHECK(placed<partitioners<taking_pieces<half>, whole>>() == "A(sigmoid) B(mul) | addmm");
  CHECK(placed<partitioners<half>>() == "A(sigmoid) | addmm mul");
}

TEST_CASE("a refused instance of a preserved op moves on with its reason, and is decomposed at last") {
  using first = op_partitioner<picky, aten::linear>;
  CHECK(placed<partitioners<first, wants_linear>>() == "A(linear) | sigmoid mul");
  CHECK(placed<partitioners<first, wants_linear>>(layer(false)) == "B(linear) | sigmoid mul");
  const program alone = pipeline<partitioners<first>>::lower(layer(false));
  CHECK(placement(alone) == "| permute addmm sigmoid mul");
  CHECK(says(alone.decisions.front().reason, "the weight is constant"));
}

TEST_CASE("only_if keeps an op from a partitioner whole and in pieces") {
  using able = op_partitioner<a, aten::linear, aten::silu, aten::sigmoid, aten::mul>;
  CHECK(placed<partitioners<only_if<able, not_<op_is<aten::silu>>>, op_partitioner<b_backend, aten::silu>>>() ==
        "A(linear) B(silu) |");
  CHECK(placed<partitioners<only_if<able, not_<op_is<aten::silu>>>>>() == "A(linear) | sigmoid mul");
}

TEST_CASE("predicates compose, and say why they refuse") {
  const graph g = layer();
  const node_ref linear = *g.begin();
  CHECK(
      all_of<op_is<aten::linear>, static_shapes, rank_in<2>, rank_at_most<2>, not_<with_trait<trait::view>>>{}(linear));
  CHECK(says(any_of<dtype_in<f16, bf16>, constant_operand<"input">>{}(linear).reason(),
             "float16 or bfloat16, and %0 is float32[2, 4]; or it needs that the input is constant"));
  CHECK(says(not_<all_of<static_shapes, rank_in<2>>>{}(linear).reason(),
             "every shape is static and the result has rank 2"));
  using wide = satisfies<[](node<aten::linear> n) { return n->weight.size(0) == 64; }, "it has 64 outputs">;
  CHECK(says(wide{}(linear).reason(), "it has 64 outputs"));
}

TEST_CASE("the user's preserved ops stay whole, with partitioners or without") {
  CHECK(placed<preserve_ops<aten::linear>>() == "| linear sigmoid mul");
  CHECK(placed<partitioners<op_partitioner<a, aten::addmm, aten::mul, aten::sigmoid>>, preserve_ops<aten::linear>>() ==
        "A(mul sigmoid) | linear");
  CHECK(placed<partitioners<wants_linear>, preserve_ops<aten::linear, aten::silu>>() == "B(linear) | silu");
  CHECK(placed<preserve_ops<aten::silu>, allow_undecomposed<aten::silu, aten::linear>>() == "| addmm silu");
}

TEST_CASE("what remains is verified as Core ATen, but for exceptions and custom ops") {
  using first = stranger<"aten.first.default">;
  using second = stranger<"aten.second.default">;
  CHECK(says(refusal([] { placed<>(chain_of<first, second>()); }), "aten.first.default, aten.second.default"));
  CHECK(says(refusal([] { placed<allow_undecomposed<first>>(chain_of<first, second>()); }),
             "decomposition: aten.second.default;"));
  CHECK(placed<allow_undecomposed<first>>(chain_of<first, stranger<"mine.custom.default">>()) == "| first custom");
}

TEST_CASE("a path that leaves a partition cannot come back to it") {
  graph g;
  builder b(g);
  const value left = b(aten::sin{b.input(f32, {2})});
  const value right = b(aten::sin{b.input(f32, {2})});
  b.outputs({b(aten::mul{left, b(aten::cos{right})}), b(aten::mul{right, b(aten::cos{left})})});
  CHECK(placed<partitioners<op_partitioner<a, aten::sin, aten::mul>>>(std::move(g)) ==
        "A(sin sin) A(mul mul) | cos cos");
}

TEST_CASE("a chain of constants waits for its reader") {
  graph g;
  builder b(g);
  const value table = b(aten::sin{weight(b, {2})});
  b.outputs({b(aten::mul{b(aten::cos{b(aten::sin{b.input(f32, {2})})}), table})});
  CHECK(placed<partitioners<op_partitioner<a, aten::sin, aten::mul>>>(std::move(g)) == "A(sin) A(mul sin) | cos");
}

TEST_CASE("a delegate keeps a tensor and 28 symbolic integers that its backend folds away") {
  constexpr std::size_t count = 28;
  graph g;
  builder b(g);
  const value x = b.input(f32, {3});
  value term = b.input(f32, {3});
  std::vector<host_tensor> inputs{host_tensor::of<float>({3}, {1, 2, 3}), sample({3})};
  for (std::size_t i = 0; i < count; ++i) {
    term = b(aten::add_scalar{term, b.input(f32, {b.dimension(concat('s', i), 1, 8)}).size(0)});
    inputs.push_back(sample({static_cast<index_t>(i % 8 + 1)}));
  }
  b.outputs({b(aten::add{b(aten::mul{x, 2}), b(aten::mul{term, 0})})});
  using folding = op_partitioner<simulated<"A", drop_zero_terms>, aten::add, aten::add_scalar, aten::mul>;
  const program lowered = pipeline<partitioners<folding>>::lower(std::move(g));
  REQUIRE(lowered.methods[0].delegates.size() == 1);
  const std::vector<std::byte>& blob = lowered.methods[0].delegates[0].blob;
  const pte::method_summary inside = pte::summarize(blob)[0];
  CHECK(inside.inputs.size() == 2);
  CHECK(inside.kernels == pte::name_counts{{"aten::mul.out", 1}});

  simulator machine;
  check_close(machine.run(lowered, inputs), {host_tensor::of<float>({3}, {2, 4, 6})});
  CHECK(machine.a.integers_received == count);
}

TEST_CASE("a backend cannot change its partition's signature") {
  using meddling = op_partitioner<simulated<"A", drop_an_output>, aten::linear>;
  CHECK(says(refusal([] { placed<partitioners<meddling>>(); }), "frozen"));
}

TEST_CASE("a weight is stored once, however many delegates and methods use it") {
  const constant shared = constant::of({64, 64}, noise(64 * 64, 1));
  std::vector<graph> methods(2);
  methods[1].convention().method = "again";
  for (graph& g : methods) {
    builder b(g);
    b.outputs({b(
        aten::linear{b(aten::sin{b(aten::linear{b.input(f32, {1, 64}), b.constant(shared)})}), b.constant(shared)})});
  }
  const program lowered = pipeline<partitioners<op_partitioner<storing, aten::linear>>>::lower(std::move(methods));
  CHECK(lowered.methods[0].delegates.size() + lowered.methods[1].delegates.size() == 4);
  CHECK(lowered.methods[0].inputs.size() == 1);
  CHECK(lowered.weights.entries().size() == 1);
  CHECK(lowered.bytes().bytes.size() < 2 * shared.bytes());
}

namespace {

using known_ops = op_list<aten::linear, aten::silu, aten::hardswish, aten::softmax, aten::layer_norm, aten::matmul,
                          aten::addmm, aten::mm, aten::permute, aten::sigmoid, aten::mul, aten::add, aten::div,
                          aten::clamp, aten::sin, aten::cumsum, aten::native_layer_norm, aten::view>;

graph random_graph(std::uint32_t seed) {
  std::mt19937 bits(seed);
  graph g;
  builder b(g);
  values pool{b.input(f32, {4, 4}), b.input(f32, {4, 4}), weight(b, {4, 4}, seed)};
  for (std::size_t size = 3 + bits() % 20; g.size() < size;) {
    const value x = pool[bits() % pool.size()];
    const value y = pool[pool.size() - 1 - bits() % 3];
    const std::array<std::function<value()>, 10> choices{[&] { return b(aten::linear{y, x, weight(b, {4}, seed)}); },
                                                         [&] { return b(aten::silu{y}); },
                                                         [&] { return b(aten::hardswish{x}); },
                                                         [&] { return b(aten::softmax{y, 1}); },
                                                         [&] { return b(aten::layer_norm{y, {4}, {}, {}, 0.1}); },
                                                         [&] { return b(aten::matmul{b(aten::sin{x}), y}); },
                                                         [&] { return b(aten::add{x, y}); },
                                                         [&] { return b(aten::mul{b(aten::sigmoid{x}), y}); },
                                                         [&] { return b(aten::cumsum{y, 0}); },
                                                         [&] { return b(aten::permute{x, {1, 0}}); }};
    pool.push_back(choices[bits() % choices.size()]());
  }
  b.outputs({pool.back(), pool[bits() % pool.size()]});
  return g;
}

/// Knows Core ATen and a random preserve set, and supports a random set. Notes any other op that it is shown.
any_partitioner random_partitioner(std::string_view name, std::mt19937& bits,
                                   std::vector<std::string_view>& strangers) {
  any_partitioner made = op_partitioner<a>{};
  made.name = name;
  made.traits.expands = static_cast<expansion>(bits() % 3);
  std::set<op_id> supported;
  for (const op_info* op : table_of<known_ops>) {
    if (bits() % 2 == 0) made.preserved.push_back(op->id);
    if (bits() % 5 < 3) supported.insert(op->id);
  }
  const auto note = [preserved = made.preserved, &strangers](node_ref n) {
    if (!n.has(trait::core) && std::count(preserved.begin(), preserved.end(), n.info().id) == 0)
      strangers.push_back(n.info().name);
  };
  made.accepts = [=](node_ref n) {
    return note(n), verdict::provided(supported.contains(n.info().id), "not supported");
  };
  made.compile = [=, &strangers](partition& unit) {
    for (const node_ref n : unit.body) {
      if (note(n); !supported.contains(n.info().id)) strangers.push_back(n.info().name);
    }
    return compile_nested(unit);
  };
  return made;
}

}  // namespace

TEST_CASE("any graph, support sets, preserve sets and order give an acyclic program with the same results") {
  simulator machine;
  const std::vector<host_tensor> inputs{sample({4, 4}, 1), sample({4, 4}, 2)};
  std::size_t delegates = 0;
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 bits(seed);
    std::vector<std::string_view> strangers;
    pipeline<chosen_partitioners, hooks<verify_graph>> lowerer;
    std::vector<any_partitioner>& list = lowerer.get<chosen_partitioners>().list;
    for (const std::string_view name : {"A", "B", "C"}) list.push_back(random_partitioner(name, bits, strangers));
    std::shuffle(list.begin(), list.end(), bits);
    // The verifier finds a cycle as a use before its definition.
    const program lowered = lowerer(random_graph(seed));
    CHECK(join(strangers).empty());
    check_close(machine.run(lowered, inputs), machine.run(pipeline<>::lower(random_graph(seed)), inputs));
    delegates += lowered.methods[0].delegates.size();
  }
  CHECK(delegates > 900);
}

TEST_CASE("a long chain lowers on a small stack") {
  const auto lower = [](void* delegates) -> void* {
    graph g;
    builder b(g);
    value x = b.input(f32, {2});
    while (g.size() < 6000) x = b(aten::in_place<aten::relu>{b(aten::view{b(aten::cos{b(aten::silu{x})}), {2}})});
    b.outputs({x});
    using compiler = pipeline<partitioners<op_partitioner<storing, aten::cos>>>;
    *static_cast<std::size_t*>(delegates) = compiler::lower(std::move(g)).methods[0].delegates.size();
    return nullptr;
  };
  pthread_attr_t small{};
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  pthread_t thread{};
  std::size_t delegates = 0;
  REQUIRE(pthread_create(&thread, &small, lower, &delegates) == 0);
  pthread_join(thread, nullptr);
  CHECK(delegates == 1500);
}

namespace {

/// A backend's pass with a fault: it drops a `neg`, either always or only when fusing it with its one reader.
template <bool OnlyFused>
struct lose_negation {
  static void run(graph& g) {
    for (const auto n : nodes_of<aten::neg>(g)) {
      if (!OnlyFused || n.result().only_user()) g.replace(n, n->self);
    }
  }
};

template <class... Stages>
call_tensors evaluate(graph g) {
  return {simulator{}.run(pipeline<Stages...>::lower(std::move(g)), {sample({2})})};
}

template <class Passes>
std::optional<divergence> compare_with_portable() {
  using faulty = partitioners<op_partitioner<simulated<"A", Passes>, aten::sin, aten::neg, aten::exp>>;
  return find_divergence(chain_of<aten::sin, aten::sin, aten::neg, aten::exp, aten::sin>(), evaluate<faulty>,
                         evaluate<>);
}

}  // namespace

TEST_CASE("the first node where a backend goes wrong is named") {
  CHECK_FALSE(compare_with_portable<passes<>>());
  const divergence plain = compare_with_portable<lose_negation<false>>().value();
  CHECK(plain.node == "aten.neg.default (node neg_2)");
  CHECK_FALSE(plain.only_when_fused);
  const divergence fused = compare_with_portable<lose_negation<true>>().value();
  CHECK(fused.node == plain.node);
  CHECK(fused.only_when_fused);
}
