#pragma once

#include "runtime/placement.h"
#include "steppe/prob/sites.h"

namespace steppe::prob {

/// Finds where a model's data are, which is where its parameters belong: on the GPU if, while this
/// lives, a site's value is there or anything is computed there.
class DeviceFinder final : public Handler {
 public:
  void after(const Site& site) override {
    saw_gpu_ |= site.value.defined() && site.value.device() != Device::Cpu;
  }

  Device device() const {
    return saw_gpu_ || accelerator_turns() != turns_ ? Device::Cuda : Device::Cpu;
  }

 private:
  uint64_t turns_ = accelerator_turns();
  bool saw_gpu_ = false;
};

}  // namespace steppe::prob
