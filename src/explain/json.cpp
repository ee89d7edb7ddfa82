// A report for other programs: as data, and as a trace.

#include <nlohmann/json.hpp>

#include "explain/words.h"

namespace steppe {
namespace {

using Json = nlohmann::json;

/// A source file need not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

void put(Json& object, const Report::Location& where) {
  object["file"] = where.file;
  object["line"] = where.line;
  object["text"] = where.text;
}

void put(Json& object, const Report::Cost& cost) {
  object["forward"] = cost.forward;
  object["backward"] = cost.backward;
  object["least"] = cost.least;
  object["flops"] = cost.flops;
  object["bytes"] = cost.bytes;
  object["uncounted"] = cost.uncounted;
}

void put(Json& object, const Report::Finding& finding) {
  put(object, finding.where);
  object["cause"] = finding.cause;
  object["seconds"] = finding.seconds;
  object["evidence"] = finding.evidence;
  object["remedy"] = finding.remedy;
}

void put(Json& object, const Report::Line& line) {
  put(object, line.where);
  put(object, line.cost);
  object["outside"] = line.outside;
  object["compiling"] = line.compiling;
  object["operation"] = line.operation;
}

void put(Json& object, const Report::Module& module) {
  put(object, module.cost);
  object["name"] = module.name;
}

void put(Json& object, const Report::Holder& holder) {
  put(object, holder.where);
  object["what"] = holder.what;
  object["bytes"] = holder.bytes;
}

void put(Json& object, const MachineLimits::Gpu& gpu) {
  object["name"] = gpu.name;
  object["memory_bytes"] = gpu.memory_bytes;
  object["peak_flops"] = gpu.peak_flops;
  object["peak_float64_flops"] = gpu.peak_float64_flops;
  object["peak_half_flops"] = gpu.peak_half_flops;
  object["memory_bandwidth"] = gpu.memory_bandwidth;
}

void put(Json& object, const MachineLimits& machine) {
  object["instruction_set"] = machine.instruction_set;
  object["threads"] = machine.threads;
  object["cores"] = machine.cores;
  object["quota"] = machine.quota ? Json(*machine.quota) : Json();
  object["memory_bytes"] = machine.memory_bytes;
  object["peak_flops"] = machine.peak_flops;
  object["cache_bandwidth"] = machine.cache_bandwidth;
  object["memory_bandwidth"] = machine.memory_bandwidth;
  object["was_busy"] = machine.was_busy;
  object["gpu"] = Json();
  if (machine.gpu) put(object["gpu"], *machine.gpu);
}

void put(Json& object, const Report::Event& event) {
  object["name"] = event.where.empty() ? event.name : event.name + " at " + event.where;
  object["cat"] = event.category;
  object["ph"] = "X";
  object["ts"] = event.start * 1e6;
  object["dur"] = event.seconds * 1e6;
  object["pid"] = 1;
  object["tid"] = event.category == "gpu" ? 2 : 1;
}

template <class Item>
Json list_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) put(list.emplace_back(), item);
  return list;
}

}  // namespace

std::string Report::json() const {
  Json object;
  object["verdict"] = verdict;
  object["seconds"] = seconds;
  object["own_seconds"] = own_seconds();
  for (const auto& [name, part] : profiling::parts_of(split))
    object["split"][std::string(name)] = part;
  put(object["total"], total);
  object["compiles"] = compiles;
  object["caveats"] = caveats;
  object["findings"] = list_of(findings);
  object["lines"] = list_of(lines);
  object["modules"] = list_of(modules);
  object["peak_bytes"] = peak_bytes;
  object["holders"] = list_of(holders);
  put(object["machine"], machine);
  return dump(object, 2);
}

std::string Report::trace() const {
  Json object;
  object["traceEvents"] = list_of(timeline);
  return dump(object, -1);
}

}  // namespace steppe
