#include "backends/cuda/libraries.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "backends/cuda/backend.h"
#include "base/fail.h"
#include "base/process_wide.h"

namespace steppe::cuda {
namespace {

// Kernels may then take 32 KB of arguments.
constexpr int kOldestDriver = 12010;
constexpr int kNewestMajor = 13;

struct Folders {
  std::vector<std::string> added;
};

int driver_version() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  return version;
}

void* open(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

/// NVRTC opens its second half by name alone, so outside the loader's path that has to come first.
void open_builtins(const std::string& folder, int major) {
  for (int minor = 0; minor < 20; ++minor) {
    open(fmt::format("{}libnvrtc-builtins.so.{}.{}", folder, major, minor));
  }
}

/// In the order in which to try them. The first stands for the loader's path.
std::vector<std::string> library_folders() {
  std::vector<std::string> folders = {""};
  for (const ProcessWide<Folders> known; const std::string& folder : known->added) {
    folders.push_back(folder + "/");
  }
  const char* toolkit = std::getenv("CUDA_HOME");
  folders.push_back(fmt::format("{}/lib64/", toolkit != nullptr ? toolkit : "/usr/local/cuda"));
  return folders;
}

int newest_major() { return std::min(driver_version() / 1000, kNewestMajor); }

[[noreturn]] void fail_missing(std::string_view name, int version) {
  fail<DeviceError>("cuda",
                    "lib{}.so.{} was not found; install it from NVIDIA, or NVIDIA's Python "
                    "packages with pip install 'steppe[cuda{}]'",
                    name, version,
                    newest_major() == kNewestMajor ? "" : fmt::to_string(newest_major()));
}

/// The newest release of a toolkit library that the driver can run.
void* open_toolkit_library(std::string_view name) {
  const int newest = newest_major();
  for (const std::string& folder : library_folders()) {
    for (int major = newest; major >= kOldestDriver / 1000; --major) {
      void* library = open(fmt::format("{}lib{}.so.{}", folder, name, major));
      if (library == nullptr) continue;
      if (name == "nvrtc" && !folder.empty()) open_builtins(folder, major);
      return library;
    }
  }
  fail_missing(name, newest);
}

void* open_nccl_library() {
  for (const std::string& folder : library_folders()) {
    if (void* library = open(folder + "libnccl.so.2")) return library;
  }
  fail_missing("nccl", 2);
}

template <class Function>
void look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) {
    fail<DeviceError>("cuda", "NVIDIA's libraries are too old to have {}; update them", name);
  }
}

}  // namespace

#define STEPPE_LOOK_UP(name, parameters) look_up(library, #name, table.name);

const api::Driver& driver() {
  static const api::Driver loaded = [] {
    void* library = open("libcuda.so.1");
    if (library == nullptr) {
      fail<DeviceError>("cuda",
                        "there is no NVIDIA driver: libcuda.so.1 was not found; install one, or "
                        "use the device cpu");
    }
    api::Driver table;
    int version = 0;
    look_up(library, "cuDriverGetVersion", table.cuDriverGetVersion);
    table.cuDriverGetVersion(&version);
    if (version < kOldestDriver) {
      fail<DeviceError>(
          "cuda", "the NVIDIA driver must support CUDA {}.{} or later, not {}.{}; update it",
          kOldestDriver / 1000, kOldestDriver % 1000 / 10, version / 1000, version % 1000 / 10);
    }
    STEPPE_CUDA_DRIVER(STEPPE_LOOK_UP)
    return table;
  }();
  return loaded;
}

const api::Nvrtc& nvrtc() {
  static const api::Nvrtc loaded = [] {
    void* library = open_toolkit_library("nvrtc");
    api::Nvrtc table;
    STEPPE_CUDA_NVRTC(STEPPE_LOOK_UP)
    return table;
  }();
  return loaded;
}

const api::Blas& blas() {
  static const api::Blas loaded = [] {
    void* library = open_toolkit_library("cublasLt");
    api::Blas table;
    STEPPE_CUDA_BLAS(STEPPE_LOOK_UP)
    return table;
  }();
  return loaded;
}

const api::Nccl& nccl() {
  static const api::Nccl loaded = [] {
    void* library = open_nccl_library();
    api::Nccl table;
    STEPPE_CUDA_NCCL(STEPPE_LOOK_UP)
    look_up(library, "ncclGetErrorString", table.ncclGetErrorString);
    return table;
  }();
  return loaded;
}

void set_library_folders(std::vector<std::string> folders) {
  ProcessWide<Folders>()->added = std::move(folders);
}

}  // namespace steppe::cuda
