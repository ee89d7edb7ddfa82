#pragma once

#include "runtime/binding.h"

namespace steppe {

struct BoundControl;
struct Frame;

/// A product in a scan's body that no carry waits for, and that is made for several turns at once.
struct BatchedProduct {
  enum class Kind : uint8_t {
    /// A sequence times a weight, made ahead of its turns.
    Early,
    /// Anything times a weight, which is only stacked.
    Late,
    /// A term of one of the loop's sums.
    Summed,
  };

  Kind kind;
  uint32_t step;
  /// Which of the loop's operands is the sequence, or which of its results the product.
  uint32_t index;
  /// In a worker's memory: room for the rows of the left operand, and for those of the result or,
  /// if it is summed, of the right operand.
  int64_t left_offset = 0;
  int64_t other_offset = 0;
  /// For a late one, room to note where each turn's rows belong.
  int64_t places_offset = 0;

  bool is_term_of(uint32_t result) const { return kind == Kind::Summed && index == result; }
};

/// Fills `bound.batched` with those that pay, once the loop's tiles are known.
void choose_batched_products(const Plan& body, const Control& control, BoundControl& bound);

/// Runs the batched products for one pass of a tile through a loop.
class ProductBatches {
 public:
  /// `inputs` are the loop's.
  ProductBatches(const Frame& frame, const Control& control, const BoundControl& bound,
                 Views inputs, int64_t tile);

  /// Says where a result that is a sum is kept, in case its terms are batched.
  void sum_into(uint32_t result, const View& total);
  bool sums(uint32_t result) const;

  void begin_turn(int64_t turn) { turn_ = turn; }
  /// Does a step's work, now or later. False if it is not one of these products.
  bool take(const Step& step, Views operands) {
    return step.program == kNone && !batches_.empty() && take_product(step, operands);
  }
  /// Does all that was left for later.
  void finish();

 private:
  struct Batch {
    BatchedProduct product;
    /// The rows that are waiting; for an early product, those of each turn that is ready.
    int64_t rows = 0;
    /// The turns that are ready, or waiting.
    int64_t turns = 0;
    int64_t first_turn = 0;
    View total = {};
  };

  bool take_product(const Step& step, Views operands);
  void take_early(Batch& batch, Views operands);
  void put_off(Batch& batch, Views operands);
  void settle(Batch& batch);
  void times_weight(const BatchedProduct& product, int64_t rows) const;
  View operand(const BatchedProduct& product, int which) const;

  const Frame& frame_;
  const Control& control_;
  const BoundControl& bound_;
  Views inputs_;
  int64_t tile_rows_;
  int64_t turn_ = 0;
  SmallVector<Batch, 4> batches_;
};

}  // namespace steppe
