#include "steppe/distributed/init.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "backends/cuda/backend.h"
#include "base/fail.h"
#include "base/machine.h"
#include "ops/collectives.h"
#include "runtime/collectives.h"
#include "steppe/base/threads.h"
#include "steppe/ops/collectives.h"
#include "steppe/random/random.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace steppe::distributed {
namespace {

/// The same in all the containers that share a kernel, and so its cores.
std::string host_identity() {
  std::string identity;
  if (std::ifstream("/proc/sys/kernel/random/boot_id") >> identity) return identity;
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

/// For each of the host's cores, '1' if this process may use it.
std::string allowed_cores() {
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) {
    std::string cores;
    for (int core = 0; core < CPU_SETSIZE; ++core) cores += CPU_ISSET(core, &mask) ? '1' : '0';
    return cores.substr(0, cores.rfind('1') + 1);
  }
#endif
  std::string cores(machine().cores, '1');
  return cores;
}

/// Each core is divided among the ranks that may run on it. A container's quota shrinks all shares.
int share_of_cores(const std::vector<std::string>& hosts) {
  const std::vector<std::string> masks = gather_texts(allowed_cores());
  const std::string& own = masks[rank()];
  double share = 0;
  for (size_t core = 0; core < own.size(); ++core) {
    if (own[core] != '1') continue;
    int users = 0;
    for (size_t other = 0; other < masks.size(); ++other) {
      users +=
          hosts[other] == hosts[rank()] && core < masks[other].size() && masks[other][core] == '1';
    }
    share += 1.0 / users;
  }
  share *= machine().cores / static_cast<double>(std::ranges::count(own, '1'));
  return std::max(1, static_cast<int>(share + 1e-6));
}

}  // namespace

void init(std::unique_ptr<Communicator> communicator) {
  if (is_tracing()) fail<TraceError>("distributed.init", "this cannot be done inside jit");
  connect(std::move(communicator));

  const std::vector<std::string> hosts = gather_texts(host_identity());
  cuda::set_local_rank(
      static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank(), hosts[rank()])));
  const int share = share_of_cores(hosts);
  const char* chosen = std::getenv("STEPPE_NUM_THREADS");
  if ((chosen == nullptr || *chosen == '\0') && num_threads() == machine().cores) {
    set_num_threads(share);
  }

  const random::State own = random::get_state();
  const Array state(std::vector{static_cast<int64_t>(own.seed), own.counter});
  const std::vector<int64_t> shared = broadcast(state).to_vector<int64_t>();
  random::set_state({static_cast<uint64_t>(shared[0]), shared[1]});
}

void leave() { disconnect(); }

}  // namespace steppe::distributed
