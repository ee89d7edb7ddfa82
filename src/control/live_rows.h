#pragma once

#include "steppe/control/control.h"

namespace steppe {

/// `scan`, but that row `r` of the carries takes step `t` only if `live[t, r]`, and has zeros for
/// its ys otherwise. The body must treat rows apart. On each step the live rows must
/// come first, and the others then cost nothing.
Scanned scan_live_rows(const ScanBody& body, const Arrays& carry, const Arrays& xs,
                       const Array& live, bool reverse);

}  // namespace steppe
