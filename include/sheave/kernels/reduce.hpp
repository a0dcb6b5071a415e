#pragma once

// The strided reduction. Dimensions are sorted into kept and reduced axes; whichever holds the innermost one is
// vectorized. Long sums are split in a fixed tree, so they stay accurate and do not depend on the number of threads.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>

#include "sheave/kernels/arithmetic_functions.hpp"
#include "sheave/kernels/lines.hpp"

namespace sheave::kernels {

/// Combines `Term::of(x)` over elements, or `Term::of(x, center)` with one center for each result.
template <class T>
struct reducer {
  struct job {
    T* results;
    const T* elements;
    index_t rows, columns;
    const T* centers;
    T identity;
  };

  /// Sets one result for each of the adjacent rows.
  void (*fold_rows)(const job&);
  /// Adds the rows to one result for each column.
  void (*fold_columns)(const job&, index_t row_stride);
  T (*combine)(const T&, const T&);
};

namespace detail {

template <class Term, class V, class Center>
SHEAVE_INLINE inline V term_of(const V& x, const Center& center) {
  if constexpr (Term::arity == 2) {
    return Term::of(x, V(center()));
  } else {
    return Term::of(x);
  }
}

template <class Combine, index_t Distance, class Isa>
SHEAVE_INLINE inline float across_lanes(const simd::floats<Isa>& x) {
  if constexpr (Distance == 0) {
    return x.raw[0];
  } else {
    return across_lanes<Combine, Distance / 2>(Combine::of(x, x.template swapped<Distance>()));
  }
}

template <class Target, class Combine, class Term, class T>
void fold_rows(const typename reducer<T>::job& given) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    simd::dispatch<Target>([&given]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const auto job = given;
      for (index_t row = 0; row < job.rows; ++row) {
        vector total = job.identity;
        simd::for_each_vector<Isa>(job.columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const vector x = vector::load(job.elements + row * job.columns + i, count);
          total = Combine::of(total, term_of<Term>(x, [&] { return job.centers[row]; }).padded(count, job.identity));
        });
        job.results[row] = across_lanes<Combine, Isa::lanes / 2>(total);
      }
    });
  } else {
    for (index_t row = 0; row < given.rows; ++row) {
      const auto term = [&, elements = given.elements + row * given.columns](index_t i) {
        return term_of<Term>(elements[i], [&] { return given.centers[row]; });
      };
      T total = given.identity;
      index_t done = 0;
      // Several totals do not wait on each other.
      if (constexpr index_t group = 8; Target::tuned_for_speed && given.columns >= 2 * group) {
        T totals[group];
        std::fill_n(totals, group, total);
        for (; done + group <= given.columns; done += group) {
          SHEAVE_UNROLL for (index_t i = 0; i < group; ++i) totals[i] = Combine::of(totals[i], term(done + i));
        }
        SHEAVE_UNROLL for (index_t i = 0; i < group; ++i) total = Combine::of(total, totals[i]);
      }
      for (; done < given.columns; ++done) total = Combine::of(total, term(done));
      given.results[row] = total;
    }
  }
}

template <class Target, class Combine, class Term, class T>
void fold_columns(const typename reducer<T>::job& given, index_t row_stride) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    simd::dispatch<Target>([&given, row_stride]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const auto job = given;
      simd::for_each_vector<Isa>(job.columns, [&](index_t i, auto count) SHEAVE_INLINE {
        const auto center = [&]() SHEAVE_INLINE { return vector::load(job.centers + i, count); };
        const auto term = [&](index_t row) SHEAVE_INLINE {
          return term_of<Term>(vector::load(job.elements + row * row_stride + i, count), center);
        };
        vector even = job.rows % 2 != 0 ? term(0) : job.identity;
        vector odd = job.identity;
        for (index_t row = job.rows % 2; row < job.rows; row += 2) {
          even = Combine::of(even, term(row));
          odd = Combine::of(odd, term(row + 1));
        }
        Combine::of(vector::load(job.results + i, count), Combine::of(even, odd)).store(job.results + i, count);
      });
    });
  } else {
    for (index_t row = 0; row < given.rows; ++row) {
      for (index_t i = 0; i < given.columns; ++i) {
        const T term = term_of<Term>(given.elements[row * row_stride + i], [&] { return given.centers[i]; });
        given.results[i] = Combine::of(given.results[i], term);
      }
    }
  }
}

}  // namespace detail

template <class Target, class T, class Combine, class Term = unchanged>
inline constexpr reducer<T> reducer_of{&detail::fold_rows<Target, Combine, Term, T>,
                                       &detail::fold_columns<Target, Combine, Term, T>, &Combine::template of<T>};

/// Which elements of a tensor go into which result.
class reduction {
 public:
  /// Resizes `out`. No `dims`, or an empty list, reduces them all.
  [[gnu::noinline]] runtime::status plan(const runtime::tensor& self, std::optional<runtime::int_list> dims,
                                         bool keepdim, runtime::tensor& out) {
    std::uint32_t chosen = !dims || dims->empty() ? ~0U : 0;
    for (const std::int64_t given : dims.value_or(runtime::int_list{})) {
      std::size_t dim = 0;
      SHEAVE_TRY(find_dim(given, self.rank(), dim));
      chosen |= 1U << dim;
    }
    index_t shape[max_rank];
    std::size_t rank = 0;
    index_t stride = 1;
    for (std::size_t dim = self.rank(); dim-- > 0; stride *= self.sizes[dim]) {
      const bool reduced = (chosen >> dim & 1U) != 0;
      (reduced ? reduced_ : kept_).wrap({self.sizes[dim], stride});
      if (!reduced || keepdim) shape[max_rank - ++rank] = reduced ? 1 : self.sizes[dim];
    }
    self_ = &self;
    return out.resize({shape + max_rank - rank, rank});
  }

  [[nodiscard]] index_t terms() const { return reduced_.numel(); }

  /// Calls `visit(first, count)` on ranges of results, each at most a block long.
  template <class Target, class Visit>
  void for_each_block(runtime::context& host, const Visit& visit) const {
    parallel_for<Target>(host.threads, kept_.numel(), terms(), [&visit](index_t first, index_t last) {
      for (; first < last; first += block_size<Target>) visit(first, std::min(block_size<Target>, last - first));
    });
  }

  /// Computes such a range.
  template <class Target, class T>
  [[gnu::noinline]] void fold(runtime::context& host, const reducer<T>& with, T identity, T* results, index_t first,
                              index_t count, const T* centers = nullptr) const {
    const folding<Target, T> task{*this, with, identity, self_->type == dtype_of<T>};
    std::fill_n(results, count, identity);
    if (terms() == 0) return;
    if (centers == nullptr) centers = results;  // Never read, but offsets are added to it.
    const bool by_rows = reduced_.innermost().stride == 1;
    if (Target::tuned_for_speed && by_rows && reduced_.count() == 1 && terms() <= task.leaf())
      return task.adjacent_rows(results, first, count, centers);
    axis_cursor at(kept_, first);
    for (index_t done = 0; done < count; at.next_row()) {
      const index_t run = std::min(count - done, at.left_in_row());
      if (!by_rows) task.columns(results + done, at.offset(), run, centers + done);
      for (index_t i = 0; by_rows && i < run; ++i) {
        results[done + i] = task.whole_row(host, at.offset() + i * kept_.innermost().stride, centers + done + i);
      }
      done += run;
    }
  }

 private:
  template <class Target, class T>
  struct folding {
    const reduction& plan;
    const reducer<T>& with;
    T identity;
    bool native;

    [[nodiscard]] index_t leaf() const { return block_size<Target> * (native ? 8 : 1); }

    const T* view(T* buffer, index_t offset, index_t count) const {
      return view_elements<Target>(buffer, element_at(*plan.self_, offset), plan.self_->type, count);
    }

    /// Short rows are converted many at a time.
    void adjacent_rows(T* results, index_t first, index_t count, const T* centers) const {
      T buffer[block_size<Target>];
      const index_t terms = plan.terms();
      const index_t together = native ? count : block_size<Target> / terms;
      for (index_t done = 0; done < count; done += together) {
        const index_t rows = std::min(together, count - done);
        with.fold_rows({results + done, view(buffer, (first + done) * terms, rows * terms), rows, terms, centers + done,
                        identity});
      }
    }

    /// A lone result is all that there is to share among threads.
    T whole_row(runtime::context& host, index_t origin, const T* center) const {
      const index_t terms = plan.terms();
      if (!Target::tuned_for_speed || plan.kept_.numel() > 1 || terms < elements_per_thread) {
        return row(origin, 0, terms, center);
      }
      constexpr index_t parts = 16;
      const index_t share = terms / parts;
      T partial[parts];
      parallel_for<Target>(host.threads, parts, share, [&](index_t first, index_t last) {
        for (index_t i = first; i < last; ++i) {
          partial[i] = row(origin, i * share, i + 1 == parts ? terms : (i + 1) * share, center);
        }
      });
      return std::accumulate(partial, partial + parts, identity, with.combine);
    }

    T row(index_t origin, index_t first, index_t last, const T* center) const {
      if (last - first <= leaf()) return short_row(origin, first, last, center);
      const index_t middle = first + (last - first + leaf()) / (2 * leaf()) * leaf();
      return with.combine(row(origin, first, middle, center), row(origin, middle, last, center));
    }

    /// Apart from `row`, so that its buffer is not on the stack once for each level.
    [[gnu::noinline]] T short_row(index_t origin, index_t first, index_t last, const T* center) const {
      T buffer[block_size<Target>];
      T total = identity;
      for (axis_cursor at(plan.reduced_, first); first < last; at.next_row()) {
        const index_t run = std::min(last - first, at.left_in_row());
        T partial;
        with.fold_rows({&partial, view(buffer, origin + at.offset(), run), 1, run, center, identity});
        total = with.combine(total, partial);
        first += run;
      }
      return total;
    }

    /// Rows are added a few at a time, and every so often their total is set aside.
    void columns(T* results, index_t origin, index_t count, const T* centers) const {
      constexpr index_t steps_per_total = 128;
      const index_t stride = plan.reduced_.innermost().stride;
      T buffer[block_size<Target>];
      T earlier[block_size<Target>];
      std::fill_n(earlier, count, identity);
      axis_cursor at(plan.reduced_, 0);
      index_t steps = 0;
      for (index_t done = 0, terms = plan.terms(); done < terms; at.next_row()) {
        for (index_t i = 0, rows = 0; i < at.left_in_row(); i += rows, done += rows) {
          rows = native ? std::min<index_t>(at.left_in_row() - i, 16) : 1;
          const T* elements = view(buffer, origin + at.offset() + i * stride, count);
          with.fold_columns({results, elements, rows, count, centers, identity}, stride);
          if (++steps % steps_per_total != 0) continue;
          std::transform(earlier, earlier + count, results, earlier, with.combine);
          std::fill_n(results, count, identity);
        }
      }
      if (steps >= steps_per_total) std::transform(earlier, earlier + count, results, results, with.combine);
    }
  };

  const runtime::tensor* self_ = nullptr;
  axes kept_, reduced_;
};

}  // namespace sheave::kernels
