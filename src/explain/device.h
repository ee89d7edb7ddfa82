#pragma once

#include <optional>
#include <string>
#include <vector>

#include "explain/recording.h"
#include "runtime/plan.h"

// What a profile knows of a GPU.
namespace steppe::profiling {

/// Of the GPU that this process has used, if any and if it still works.
std::optional<MachineLimits::Gpu> gpu_limits(bool measure);

/// Says in `key` which of a GPU's units does a step, or that the host has to take part.
void place_on_gpu(WorkKey& key, const Plan& plan, const Step& step);

double least_seconds_on(const MachineLimits::Gpu& gpu, const WorkKey& key, const Work& work);

/// What went through the host, by line, and how a profile changes a program on a GPU.
std::vector<std::string> gpu_caveats(const Recording& recording);
/// The same trips, as findings.
std::vector<Report::Finding> host_trips(const Recording& recording);

}  // namespace steppe::profiling
