#pragma once

#include <cstdio>
#include <cstdlib>

#include "backends/cuda/api.h"

namespace standin {

namespace api = steppe::cuda::api;
using api::Address, api::Handle, api::Status;
using api::Algorithm, api::Heuristic, api::PoolProperties, api::UniqueId, api::Uuid;

// Values of CUresult.
inline constexpr Status kInvalidValue = 1;
inline constexpr Status kInvalidDevice = 101;
inline constexpr Status kInvalidImage = 200;
inline constexpr Status kInvalidContext = 201;
inline constexpr Status kInvalidHandle = 400;
inline constexpr Status kIllegalState = 401;
inline constexpr Status kNotFound = 500;
inline constexpr Status kNotReady = 600;
inline constexpr Status kIllegalAddress = 700;
inline constexpr Status kMisalignedAddress = 716;
inline constexpr Status kLaunchFailed = 719;
inline constexpr Status kNotSupported = 801;
inline constexpr Status kCaptureUnsupported = 900;
inline constexpr Status kCaptureInvalidated = 901;
inline constexpr Status kCaptureImplicit = 906;
inline constexpr Status kCaptureWrongThread = 908;

/// Why a call fails. The reason is empty for failures that a correct caller may meet.
struct Failure {
  Status status = 0;
  char reason[512] = {};

  explicit Failure(Status code = 0) : status(code) {}
  template <class... Values>
  Failure(Status code, const char* format, Values... values) : status(code) {
    if constexpr (sizeof...(values) == 0) {
      std::snprintf(reason, sizeof reason, "%s", format);
    } else {
      std::snprintf(reason, sizeof reason, format, values...);
    }
  }
};

template <class... Values>
void require(bool holds, Status status, const char* format, Values... values) {
  if (!holds) throw Failure(status, format, values...);
}

/// Runs the body of an exported function, and turns a Failure into a message and a status.
template <class Body>
Status reporting(const char* function, const Body& body) {
  try {
    body();
    return 0;
  } catch (const Failure& failure) {
    if (failure.reason[0]) std::fprintf(stderr, "[stand-in] %s: %s\n", function, failure.reason);
    return failure.status;
  }
}

/// The number in an environment variable.
inline long long setting(const char* name, long long otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtoll(text, nullptr, 10) : otherwise;
}

}  // namespace standin

// Holds each definition to the signature that the backend calls.
// NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list brings its own.
#define STANDIN_DECLARE(name, parameters) extern "C" Status name parameters;
