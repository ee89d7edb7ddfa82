#include "runtime/plan.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/print.h"

namespace steppe {
namespace {

class PlanPrinter {
 public:
  PlanPrinter(const Plan& plan, size_t depth)
      : plan_(plan), graph_(plan.graph), printed_(plan.graph.size()), depth_(depth) {}

  std::string print() && {
    const SizeTable& sizes = graph_.sizes();
    if (depth_ == 0) print_sizes();
    for (const NodeId input : graph_.inputs) print_with_operands(input);

    auto region = plan_.regions.begin();
    for (uint32_t at = 0; at < plan_.steps.size(); ++at) {
      const bool before_region = region != plan_.regions.end();
      if (before_region && at == region->begin) {
        const Shape& extent = graph_.list(region->extent);
        const std::string rows = extent.size() > 1 ? " by " + sizes.describe(extent[1]) : "";
        open((region->by_columns ? "tile columns " : "tile ") + sizes.describe(extent[0]) + rows);
      }
      if (at == plan_.first_commit) open("commit");
      print_step(plan_.steps[at]);
      if (before_region && at + 1 == region->end) {
        close();
        ++region;
      }
    }
    if (plan_.first_commit < plan_.steps.size()) close();

    std::string returned = "return";
    for (const NodeId output : graph_.outputs) {
      print_with_operands(output);
      returned += fmt::format(" %{}", output);
    }
    line(returned);
    return std::move(text_);
  }

 private:
  void line(const std::string& content) { text_.append(2 * depth_, ' ').append(content) += '\n'; }
  void open(const std::string& title) {
    line(title + " {");
    ++depth_;
  }
  void close() {
    --depth_;
    line("}");
  }

  void print_sizes() {
    const SizeTable& sizes = graph_.sizes();
    for (size_t i = 0; i < sizes.symbol_count(); ++i) {
      line(fmt::format("size {} = {}", sizes.describe(sizes.symbol(i)), sizes.origin(i)));
    }
    for (const std::string& guard : sizes.describe_guards()) line("guard " + guard);
  }

  void print_bodies(const Step& step) {
    for (const Plan& body : plan_.bodies[graph_.param(step.root, 0)]) {
      const auto& tile = body.loop_tile;
      open(tile ? "body, tiled by " + graph_.sizes().describe(body.graph.list(tile->extent)[0])
                : "body");
      text_ += PlanPrinter(body, depth_).print();
      close();
    }
    for (const Operand& output : plan_.outputs(step)) print_with_operands(output.node);
  }

  void print_step(const Step& step) {
    for (const Operand& input : plan_.inputs(step)) print_with_operands(input.node);
    const bool fused = step.program != kNone && operation_count(plan_.programs[step.program]) > 1;
    if (fused) open("fused");
    if (step.program != kNone) {
      for (const Operand& output : plan_.outputs(step)) print_with_operands(output.node);
    }
    print_with_operands(step.root);
    if (fused) close();
    if (is_control(graph_.op(step.root))) print_bodies(step);
  }

  static size_t operation_count(const BlockProgram& program) {
    return program.instructions.size() + (program.reduction || !program.joined.empty() ? 1 : 0);
  }

  /// Prints `root` after whatever it needs that has not been printed.
  void print_with_operands(NodeId root) {
    std::vector<NodeId> found;
    const auto visit = [&](NodeId id) {
      if (!printed_[id]) found.push_back(id);
      printed_[id] = true;
    };
    visit(root);
    for (size_t next = 0; next < found.size();) {
      for (const NodeId operand : graph_.operands(found[next++])) visit(operand);
    }
    std::ranges::sort(found);
    for (const NodeId id : found) line(describe_node(graph_, id));
  }

  const Plan& plan_;
  const Graph& graph_;
  std::vector<bool> printed_;
  std::string text_;
  size_t depth_;
};

}  // namespace

std::string describe(const Plan& plan) { return PlanPrinter(plan, 0).print(); }

}  // namespace steppe
