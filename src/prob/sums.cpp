// Many densities are linear in something made from the data: Bernoulli's chooses between two
// logarithms by it, Poisson's multiplies one by it. Summed over an event, for every observation and
// every enumerated value, such a density is a few matrix products.

#include <algorithm>

#include "ops/primitives.h"
#include "prob/tables.h"
#include "steppe/control/control.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/reduction.h"
#include "transforms/assertions.h"

namespace steppe::prob {
namespace {

constexpr size_t kMaxPieces = 12;

/// `where(gate & site_gate, weight * leaf, 0)`, perhaps negated. Neither `gate` nor `weight`
/// depends on a site.
struct Piece {
  std::optional<Table> gate = {};
  std::optional<Table> site_gate = {};
  std::optional<Table> weight = {};
  bool negated = false;
  Table leaf = {};
};

Piece negated(Piece piece) {
  piece.negated = !piece.negated;
  return piece;
}

Piece gated(Piece piece, const Table& gate) {
  std::optional<Table>& own = gate.has_sites() ? piece.site_gate : piece.gate;
  own = own ? Table::apply(Op::And, bool_, {*own, gate}) : gate;
  return piece;
}

Piece weighted(Piece piece, const Table& weight) {
  piece.weight = piece.weight ? *piece.weight * weight : weight;
  return piece;
}

Table where_true(const std::optional<Table>& gate, const Table& x) {
  return gate ? Table::apply(Op::Select, x.dtype(), {*gate, x, Table(scalar(0, x.dtype()))}) : x;
}

/// Writes `x`, within what `outer` has so far, as a sum of pieces. False if it is not one.
bool expand(const Table& x, Piece outer, std::vector<Piece>& pieces) {
  if (x.pending() == nullptr) {
    if (literal_of(x) == 0.0 && !outer.weight) return true;
    outer.leaf = x;
    if (outer.site_gate && !x.has_sites()) {
      outer = weighted(outer, x);
      outer.leaf = Table(scalar(1, x.dtype()));
    }
    outer.leaf = where_true(outer.site_gate, outer.leaf);
    pieces.push_back(std::move(outer));
    return pieces.size() <= kMaxPieces && pieces.back().leaf.pending() == nullptr;
  }
  const std::vector<Table>& operands = x.pending()->operands;
  switch (x.pending()->operation.op) {
    case Op::Cast:
      return operands[0].dtype() == float64 && expand(operands[0], outer, pieces);
    case Op::Add:
      return expand(operands[0], outer, pieces) && expand(operands[1], outer, pieces);
    case Op::Subtract:
      return expand(operands[0], outer, pieces) && expand(operands[1], negated(outer), pieces);
    case Op::Negative:
      return expand(operands[0], negated(outer), pieces);
    case Op::Select: {
      const Table& gate = operands[0];
      return gate.pending() == nullptr && expand(operands[1], gated(outer, gate), pieces) &&
             expand(operands[2], gated(outer, Table::apply(Op::Not, bool_, {gate})), pieces);
    }
    case Op::Multiply: {
      const size_t data = operands[0].has_sites() ? 1 : 0;
      const Table& rest = operands[1 - data];
      // Multiplying out a difference could lose what is small beside its terms.
      const bool is_simple = rest.pending() == nullptr || rest.pending()->is_choice;
      return !operands[data].has_sites() && is_simple &&
             expand(rest, weighted(outer, operands[data]), pieces);
    }
    default:
      return false;
  }
}

/// The axes of a table, hidden ones first, by the part that they play in a matrix product.
struct Groups {
  AxisList both;
  AxisList rows;
  AxisList columns;
  AxisList inner;

  /// The order in which a product leaves them in memory.
  AxisList order() const {
    AxisList all;
    for (const AxisList* group : {&both, &rows, &columns, &inner})
      all.append(group->begin(), group->end());
    return all;
  }
};

/// `left` and `right` have equally many axes. An axis that neither varies along counts as a column.
Groups group_axes(const Array& left, const Array& right, const AxisList& summed) {
  Groups groups;
  for (int i = 0; i < left.ndim(); ++i) {
    AxisList& kept = is_one(left.shape(i))    ? groups.columns
                     : is_one(right.shape(i)) ? groups.rows
                                              : groups.both;
    (contains(summed, i) ? groups.inner : kept).push_back(i);
  }
  return groups;
}

/// The sum of `left * right` over the inner axes, on which they broadcast to `whole`.
Array contract(const Array& left, const Array& right, const Shape& whole, const Groups& groups) {
  // Merges the axes of each group. Those of the last have size 1.
  const auto as_matrices = [&](const Array& x, std::initializer_list<const AxisList*> lists) {
    Shape shape = x.shape();
    for (const int i : groups.inner) shape[i] = whole[i];
    AxisList order;
    Shape sizes;
    for (const AxisList* list : lists) {
      order.append(list->begin(), list->end());
      sizes.push_back(1);
      for (const int i : *list) sizes.back() = sizes.back() * shape[i];
    }
    return primitive::reshape(primitive::transpose(primitive::broadcast(x, shape), order),
                              sizes_between(sizes, groups.both.empty() ? 1 : 0, 3));
  };
  const auto& [both, rows, columns, inner] = groups;
  // Bools are converted once they have been moved.
  const Array values =
      primitive::matmul(as_matrices(left, {&both, &rows, &inner, &columns}),
                        as_matrices(right, {&both, &inner, &columns, &rows}), right.dtype());
  Shape shape;
  for (const int i : groups.order())
    shape.push_back(contains(inner, i) ? 1 : (contains(columns, i) ? right : left).shape(i));
  return primitive::transpose(primitive::reshape(values, shape), inverse_of(groups.order()));
}

}  // namespace

std::optional<Table> sum_as_products(const Table& x, const AxisList& axes) {
  const DType dtype = x.dtype();
  std::vector<Piece> pieces;
  if ((dtype != float32 && dtype != float64) || !expand(x, {}, pieces) || pieces.empty())
    return std::nullopt;

  Shape whole = joined(counts_of(x.axes()), x.extent());
  Shape reduced = whole;
  AxisList summed;
  for (const int axis : axes) {
    summed.push_back(x.hidden() + axis);
    whole[summed.back()] = x.shape()[axis];
    reduced[summed.back()] = 1;
  }
  const auto aligned = [&](const Table& y) { return y.aligned(x.axes(), x.rank()); };
  const auto plain_sum = [&](const Array& y) {
    Shape shape = y.shape();
    for (const int i : summed) shape[i] = whole[i];
    return primitive::reduce(Op::Sum, primitive::broadcast(y, shape), summed);
  };

  std::vector<std::pair<Array, bool>> sums;
  AxisList layout;
  Array all_finite = true;
  for (const auto& [gate, site_gate, weight, negated, leaf] : pieces) {
    if (!leaf.has_sites() || (!gate && !weight)) {
      const Table part = where_true(gate, weight ? *weight * leaf : leaf);
      sums.emplace_back(plain_sum(aligned(part)), negated);
      continue;
    }
    // A product would make NaN of an infinity that is not chosen.
    Array right = aligned(leaf);
    all_finite = all_finite & all(isfinite(right));
    Array left = aligned(weight ? where_true(gate, *weight) : *gate);
    if (weight && site_gate) {
      all_finite = all_finite & (all(isfinite(left)) | ~any(site_gate->values()));
      left = where(isfinite(left), left, 0);
    }
    right = where(isfinite(right), right, 0);
    const Groups groups = group_axes(left, right, summed);
    layout = groups.order();
    sums.emplace_back(contract(left, right, whole, groups), negated);
  }
  // All is added up in the order of a product's result, so that none of them has to be moved.
  const auto laid_out = [&](const Array& y) { return primitive::transpose(y, layout); };
  Array total;
  for (const auto& [sum, negated] : sums) {
    const Array part = negated ? -laid_out(sum) : laid_out(sum);
    total = total.defined() ? total + part : part;
  }
  if (!layout.empty()) {
    // Where an infinity is chosen, the sum is not finite, and is found the slow way.
    const auto none = [&](const Arrays& /*none*/) {
      return Arrays{laid_out(zeros(reduced, dtype))};
    };
    const auto some = [&](const Arrays& /*none*/) {
      const Array sum = plain_sum(x.recomputed());
      return Arrays{laid_out(where(isfinite(sum), 0, sum))};
    };
    total += stop_gradient(cond(for_all_examples(all_finite), none, some)[0]);
  }
  total =
      primitive::broadcast(primitive::transpose(astype(total, dtype), inverse_of(layout)), reduced);
  return Table(total, x.axes(), sizes_from(reduced, x.hidden()));
}

}  // namespace steppe::prob
