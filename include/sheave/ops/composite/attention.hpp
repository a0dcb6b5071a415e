#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/norm.hpp"
#include "sheave/ops/composite/product.hpp"

namespace sheave::aten {

struct scaled_dot_product_attention {
  static constexpr std::string_view name = "aten.scaled_dot_product_attention.default";
  static constexpr std::string_view kernel = "aten::scaled_dot_product_attention.out";

  sheave::value query, key, value;
  optional_value attn_mask = {};
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<scalar> scale = {};
  bool enable_gqa = false;
  SHEAVE_ARGUMENTS(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)

  /// What the scores are multiplied by.
  [[nodiscard]] scalar factor() const {
    return scale ? *scale : apply(arithmetic::power, larger(query.size(-1), 1), -0.5);
  }

  [[nodiscard]] tensor_type infer() const {
    require(std::min({query.rank(), key.rank(), value.rank()}) >= (enable_gqa ? 3 : 2) &&
                may_equal(query.size(-1), key.size(-1)) && may_equal(key.size(-2), value.size(-2)),
            "the query ", query.shape(), ", key ", key.shape(), " and value ", value.shape(), " do not fit each other");
    require(is_floating(query.element()), "the query must be floating-point, not ", query.element());
    require(dropout_p == 0, "dropout is for training: export the model in eval mode");
    detail::require_dtype(key, query.element(), "the key");
    detail::require_dtype(value, query.element(), "the value");
    sizes batch = detail::leading(query.shape(), 2);
    for (const sheave::value x : {key, value}) {
      require(!enable_gqa || may_equal(modulo(query.size(-3), x.size(-3)), 0), "the heads of ", x.shape(),
              " cannot serve those of ", query.shape());
      batch = broadcast(batch, detail::leading(enable_gqa ? detail::with_size(x.shape(), -3, 1) : x.shape(), 2));
    }
    if (attn_mask) {
      require(attn_mask.element() == boolean || is_floating(attn_mask.element()), "the mask must be bool or float");
      detail::require_assignable(attn_mask.shape(), followed_by(batch, {query.size(-2), key.size(-2)}));
    }
    return {query.element(), followed_by(batch, {query.size(-2), value.size(-1)})};
  }

  using scoring_ops = op_list<to_copy, view, permute, matmul, mul, add, where, arange, le>;

  /// The scaled and masked logits.
  [[nodiscard]] sheave::value scores(emitting<scoring_ops> b) const {
    const sheave::value keys = b(permute{widen(b, key), detail::last_two_swapped(key.rank())});
    sheave::value logits = per_head(b, b(mul{widen(b, query), factor()}), keys);
    // Masks are added, as PyTorch adds them, and become floats while they are still small.
    const auto add_mask = [&](sheave::value mask) {
      const dtype element = logits.element();
      if (mask.element() == boolean)
        mask = b(where{mask, b.number(0, element), b.number(detail::minus_infinity, element)});
      logits = b(add{logits, cast(b, mask, element)});
    };
    if (is_causal)
      add_mask(b(le{b(arange{0, key.size(-2)}), b(view{b(arange{0, query.size(-2)}), {query.size(-2), 1}})}));
    if (attn_mask) add_mask(attn_mask);
    return logits;
  }

  [[nodiscard]] sheave::value decompose(emitting<scoring_ops, softmax_core, amax, eq> b) const {
    const sheave::value logits = scores(b);
    const sheave::value mixed = per_head(b, b(softmax_core{logits, -1}), widen(b, value));
    return cast(b, attn_mask ? detail::zero_where_masked(b, mixed, logits, -1) : mixed, query.element());
  }

 private:
  /// The heads of a group become more rows of one product, so the head that they share is not copied.
  [[nodiscard]] sheave::value per_head(emitting<view, matmul> b, sheave::value rows, sheave::value shared) const {
    if (!enable_gqa || rows.size(-3) == shared.size(-3)) return b(matmul{rows, shared});
    const sym_int group = floor_div(rows.size(-3), shared.size(-3));
    const auto with_heads = [&](sheave::value x, sym_int heads, sym_int length) {
      return b(view{x, followed_by(detail::leading(x.shape(), 3), {heads, length, x.size(-1)})});
    };
    const sheave::value grouped = b(matmul{with_heads(rows, shared.size(-3), group * rows.size(-2)), shared});
    return with_heads(grouped, rows.size(-3), rows.size(-2));
  }
};

/// Its second result is the logarithm of each row's softmax denominator.
struct scaled_dot_product_flash_attention_for_cpu {
  static constexpr std::string_view name = "aten._scaled_dot_product_flash_attention_for_cpu.default";

  sheave::value query, key, value;
  double dropout_p = 0;
  bool is_causal = false;
  optional_value attn_mask = {};
  std::optional<scalar> scale = {};
  SHEAVE_ARGUMENTS(query, key, value, dropout_p, is_causal, attn_mask, scale)

  [[nodiscard]] std::array<sheave::value, 2> decompose(
      emitting<scaled_dot_product_attention, scaled_dot_product_attention::scoring_ops, amax, eq, log_softmax_core, sub>
          b) const {
    const scaled_dot_product_attention attention{query, key, value, attn_mask, dropout_p, is_causal, scale, true};
    const sheave::value logits = attention.scores(b);
    const sheave::value gap = b(sub{b(amax{logits, {-1}, true}), b(amax{b(log_softmax_core{logits, -1}), {-1}, true})});
    return {b(attention), b(view{detail::zero_where_masked(b, gap, logits, -1), detail::leading(logits.shape(), 1)})};
  }
};

using attention_ops = op_list<scaled_dot_product_attention, scaled_dot_product_flash_attention_for_cpu>;

}  // namespace sheave::aten
