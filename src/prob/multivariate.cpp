// The distributions over vectors and matrices.

#include <numbers>

#include "ops/primitives.h"
#include "ops/promotion.h"
#include "prob/bijections.h"
#include "prob/draws.h"
#include "prob/vectors.h"
#include "steppe/ops/linalg.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"
#include "steppe/prob/distributions.h"
#include "steppe/random/random.h"

namespace steppe::prob {
namespace {

using Family = Distribution::Family;
using primitive::transposed;
using std::numbers::pi;

DType own_type(const Term& parameter) { return parameter.widen({}).value_or(default_float()); }

DType common_type(const Term& parameter, const Array& value) {
  return Term(value).widen(parameter.widen({})).value_or(default_float());
}

/// `operation(matrices, columns)`, for vectors. Leading axes that only they have become columns.
Array as_columns(const Array& matrices, const Array& vectors,
                 Array (*operation)(const Array&, const Array&)) {
  const int extra = std::max(vectors.ndim() + 1 - matrices.ndim(), 0);
  const Shape leading = sizes_between(vectors.shape(), 0, extra);
  const Array rows =
      primitive::reshape(vectors, joined({product(leading)}, sizes_from(vectors.shape(), extra)));
  const Array columns = operation(matrices, primitive::move_axis(rows, 0, rows.ndim() - 1));
  return primitive::reshape(primitive::move_axis(columns, columns.ndim() - 1, 0),
                            joined(leading, drop_trailing(columns.shape(), 1)));
}

class DirichletFamily final : public Family {
 public:
  explicit DirichletFamily(const Array& concentration)
      : Family(drop_trailing(shape_of(concentration), 1), {shape_of(concentration).back()}),
        concentration_("Dirichlet", "concentration", concentration, Range::Positive) {}

  std::string name() const override { return "Dirichlet"; }
  Constraint support() const override { return constraints::simplex(); }
  bool has_rsample() const override { return true; }

  Array log_prob(const Array& value) const override {
    const Array alpha = concentration_.checked(float64).array();
    const Array powers = log_of_power(astype(value, float64), alpha - 1).array();
    return astype((lgamma(sum(alpha, -1)) - sum(lgamma(alpha), -1)) + sum(powers, -1),
                  common_type(concentration_.given(), value));
  }

  Array sample(const Shape& batch) const override {
    const Array logarithms =
        log_gamma_draw(concentration_.checked(float64), joined(batch, event_shape())).array();
    const Array parts = exp(logarithms - max(stop_gradient(logarithms), -1, true));
    return clip(astype(parts / sum(parts, -1, true), dtype()), smallest_positive(dtype()), {});
  }

  Array mean() const override { return alpha() / total(); }
  Array variance() const override {
    return mean() * ((total() - alpha()) / total()) / (total() + 1);
  }
  Array parameter(std::string_view name) const override {
    return name == "concentration" ? concentration_.given().array(dtype()) : Array();
  }

 private:
  static const Shape& shape_of(const Array& concentration) {
    if (concentration.ndim() == 0 || concentration.shape(-1) == 0) {
      fail("Dirichlet", "the last axis must list at least one part: {}", concentration.shape());
    }
    return concentration.shape();
  }

  DType dtype() const { return own_type(concentration_.given()); }
  Array alpha() const { return concentration_.checked(dtype()).array(); }
  Array total() const { return sum(alpha(), -1, true); }

  Parameter concentration_;
};

class MultivariateNormalFamily final : public Family {
 public:
  static constexpr std::string_view kName = "MultivariateNormal";
  enum class Form : uint8_t { Covariance, Precision, ScaleTril };

  static std::shared_ptr<const Family> of(const Array& loc, const Array& matrix, Form form) {
    const std::string_view name = name_of(form);
    if (matrix.ndim() < 2 || matrix.shape(-1) != matrix.shape(-2) ||
        (loc.ndim() > 0 && loc.shape(-1) != matrix.shape(-1))) {
      fail(kName, "{} must end in a square matrix with a row for each element of loc: {} and {}",
           name, matrix.shape(), loc.shape());
    }
    const Constraint allowed =
        form == Form::ScaleTril ? constraints::lower_cholesky() : constraints::positive_definite();
    if (is_at_hand(matrix) && !all(allowed.check(matrix)).item<bool>()) {
      fail(kName, "{} must be {}", name, allowed.description());
    }
    const Shape shape = broadcast_shapes(kName, loc.shape(), drop_trailing(matrix.shape(), 1));
    return std::make_shared<MultivariateNormalFamily>(shape, Term::of(loc), matrix, form);
  }

  MultivariateNormalFamily(const Shape& shape, Term loc, Array matrix, Form form)
      : Family(drop_trailing(shape, 1), {shape.back()}),
        loc_(std::move(loc)),
        matrix_(std::move(matrix)),
        form_(form) {}

  std::string name() const override { return std::string(kName); }
  Constraint support() const override { return constraints::real_vector(); }
  bool has_rsample() const override { return true; }

  Array log_prob(const Array& value) const override {
    const DType dtype = Term(value).widen(given_type()).value_or(default_float());
    const DType working = working_type(dtype);
    const Array lower = factor(working);
    const Array offsets = (astype(value, working) - loc_.in(working)).array();
    const bool inverted = form_ == Form::Precision;
    const Array whitened =
        inverted ? times_vectors(transposed(lower), offsets) : solve_for_vectors(lower, offsets);
    const Array logarithms = log(diagonals(lower));
    const Array constant = sum((inverted ? logarithms : -logarithms) - 0.5 * std::log(2 * pi), -1);
    return astype(constant - 0.5 * sum(square(whitened), -1), dtype);
  }

  Array sample(const Shape& batch) const override {
    const Array noise = random::normal(joined(batch, event_shape()), dtype());
    return (loc_.in(dtype()) + times_vectors(scale_tril(), noise)).array();
  }

  Array mean() const override { return loc_.array(dtype()); }
  Array variance() const override { return sum(square(scale_tril()), -1); }

  Array parameter(std::string_view name) const override {
    if (name == "loc") return mean();
    if (name == name_of(form_)) return astype(matrix_, dtype());
    if (name == name_of(Form::ScaleTril)) return scale_tril();
    if (name == name_of(Form::Covariance)) return matmul(scale_tril(), transposed(scale_tril()));
    return name == name_of(Form::Precision) ? cho_solve(scale_tril(), identity()) : Array();
  }

 private:
  static std::string_view name_of(Form form) {
    if (form == Form::ScaleTril) return "scale_tril";
    return form == Form::Covariance ? "covariance_matrix" : "precision_matrix";
  }

  std::optional<DType> given_type() const { return loc_.widen(Term(matrix_).widen({})); }
  DType dtype() const { return given_type().value_or(default_float()); }
  Array identity() const { return eye(event_shape()[0], {}, 0, dtype()); }

  /// The Cholesky factor of whichever matrix was given. Only its lower triangle counts.
  Array factor(DType dtype) const {
    const Array matrix = astype(matrix_, dtype);
    return form_ == Form::ScaleTril ? matrix : cholesky(matrix);
  }

  Array scale_tril() const {
    if (form_ != Form::Precision) return tril(factor(dtype()));
    // With its axes reversed, the precision's factor is the transpose of the inverse of this one.
    const Array reversed = cholesky(flip(astype(matrix_, dtype()), {-2, -1}), true);
    return solve_triangular(flip(reversed, {-2, -1}), identity(), true);
  }

  Term loc_;
  Array matrix_;
  Form form_;
};

/// Lewandowski, Kurowicka and Joe's onion method shows the rows to be independent: row i is a
/// direction, and its last entry's square is Beta(`shapes`[i], i / 2).
class LkjCholeskyFamily final : public Family {
 public:
  LkjCholeskyFamily(Size dim, const Array& concentration)
      : Family(concentration.shape(), {dim, dim}),
        concentration_("LKJCholesky", "concentration", concentration, Range::Positive) {
    if (dim < 1) fail("LKJCholesky", "dim must be at least 1, not {}", dim);
  }

  std::string name() const override { return "LKJCholesky"; }
  Constraint support() const override { return constraints::corr_cholesky(); }
  bool has_rsample() const override { return true; }

  Array log_prob(const Array& value) const override {
    const Array shape = shapes();
    const Array log_volumes = half_rows() * std::log(pi) + lgamma(shape) - lgamma(first_shape());
    const Array powers = 2 * shape - 2;
    return astype(sum(powers * log(astype(diagonals(value), float64)) - log_volumes, -1),
                  common_type(concentration_.given(), value));
  }

  Array sample(const Shape& batch) const override {
    const Array normals = random::normal(joined(batch, event_shape()), float64);
    const Array gammas = log_gamma_draw(shapes(), joined(batch, {dim()})).array();
    const Array last = clip(exp(0.5 * (gammas + std::numbers::ln2)), 1e-30, {});
    const Array rows = where(eye(dim(), {}, 0, bool_), expand_dims(last, -1), tril(normals));
    return astype(rows / sqrt(sum(square(rows), -1, true)), own_type(concentration_.given()));
  }

  Array parameter(std::string_view name) const override {
    const Term& given = concentration_.given();
    return name == "concentration" ? given.array(own_type(given)) : Array();
  }

 private:
  Size dim() const { return event_shape()[0]; }
  Array half_rows() const { return 0.5 * arange(dim(), float64); }
  Array first_shape() const {
    return with_trailing_axes(concentration_.checked(float64).array(float64), 1) +
           0.5 * astype(dim() - 1, float64);
  }
  Array shapes() const { return first_shape() - half_rows(); }

  Parameter concentration_;
};

using Form = MultivariateNormalFamily::Form;

}  // namespace

Array times_vectors(const Array& matrices, const Array& vectors) {
  return as_columns(matrices, vectors, matmul);
}

Array solve_for_vectors(const Array& lower_matrices, const Array& vectors) {
  return as_columns(lower_matrices, vectors,
                    [](const Array& a, const Array& b) { return solve_triangular(a, b, true); });
}

Dirichlet::Dirichlet(const Array& concentration)
    : Distribution(std::make_shared<DirichletFamily>(concentration)) {}
MultivariateNormal::MultivariateNormal(const Array& loc, const Array& covariance_matrix)
    : Distribution(MultivariateNormalFamily::of(loc, covariance_matrix, Form::Covariance)) {}
MultivariateNormal::MultivariateNormal(const Array& loc, const Precision& precision_matrix)
    : Distribution(MultivariateNormalFamily::of(loc, precision_matrix.values, Form::Precision)) {}
MultivariateNormal::MultivariateNormal(const Array& loc, const ScaleTril& scale_tril)
    : Distribution(MultivariateNormalFamily::of(loc, scale_tril.values, Form::ScaleTril)) {}
LKJCholesky::LKJCholesky(Size dim, const Array& concentration)
    : Distribution(std::make_shared<LkjCholeskyFamily>(dim, concentration)) {}

}  // namespace steppe::prob
