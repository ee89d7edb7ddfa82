// The library `steppe::mpi`, which alone links MPI. Python has its own twin of this, on mpi4py.

#include <mpi.h>
#include <unistd.h>

#include <cstdlib>

#include "base/fail.h"
#include "ops/collectives.h"
#include "runtime/collectives.h"
#include "steppe/distributed/init.h"

namespace steppe::distributed {
namespace {

MPI_Datatype mpi_type(DType dtype) {
  if (is_floating(dtype)) return dtype == float32 ? MPI_FLOAT : MPI_DOUBLE;
  if (dtype == uint8) return MPI_UINT8_T;
  if (dtype == uint32) return MPI_UINT32_T;
  return dtype == int32 ? MPI_INT32_T : MPI_INT64_T;
}

MPI_Op mpi_op(Reduction reduction) {
  if (reduction == Reduction::Sum) return MPI_SUM;
  return reduction == Reduction::Max ? MPI_MAX : MPI_MIN;
}

/// An error in MPI ends the job, by its default handler.
class MpiCommunicator final : public Communicator {
 public:
  // A copy, so that the program's own messages never meet ours.
  MpiCommunicator() { MPI_Comm_dup(MPI_COMM_WORLD, &comm_); }

  int rank() const override { return ask(MPI_Comm_rank); }
  int size() const override { return ask(MPI_Comm_size); }

  void start_all_reduce(std::byte* data, int count, DType dtype, Reduction reduction) override {
    MPI_Iallreduce(MPI_IN_PLACE, data, count, mpi_type(dtype), mpi_op(reduction), comm_, &request_);
  }
  void start_broadcast(std::byte* data, int bytes, int root) override {
    MPI_Ibcast(data, bytes, MPI_BYTE, root, comm_, &request_);
  }
  void start_all_gather(std::byte* data, int bytes) override {
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, bytes, MPI_BYTE, comm_, &request_);
  }
  void start_all_to_all(const std::byte* from, std::byte* to, int bytes) override {
    MPI_Ialltoall(from, bytes, MPI_BYTE, to, bytes, MPI_BYTE, comm_, &request_);
  }
  bool test() override {
    int complete = 0;
    MPI_Test(&request_, &complete, MPI_STATUS_IGNORE);
    return complete != 0;
  }

 private:
  int ask(int (*question)(MPI_Comm, int*)) const {
    int answer = 0;
    question(comm_, &answer);
    return answer;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

/// MPI_Finalize deletes the attributes of MPI_COMM_SELF first, whoever calls it.
void leave_when_finalized() {
  const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    leave();
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

void finalize_at_exit() {
  static const pid_t process = getpid();
  std::atexit([] {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0 && getpid() == process) MPI_Finalize();
  });
}

}  // namespace

void init() {
  constexpr std::string_view kName = "distributed.init";
  int initialized = 0;
  MPI_Initialized(&initialized);
  const bool launched = launched_processes() > 1 || std::getenv("PMIX_RANK") != nullptr;
  if (place().connected || (initialized == 0 && !launched)) return;
  int level = 0;
  if (initialized == 0) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    finalize_at_exit();
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) {
    fail<Error>(kName, "MPI must allow calls from any thread; start it with MPI_Init_thread");
  }
  auto communicator = std::make_unique<MpiCommunicator>();
  if (communicator->size() < launched_processes()) {
    fail<Error>(kName,
                "{} processes were started, but MPI sees {}; use the launcher of the MPI "
                "that the program links, or srun --mpi=pmix",
                launched_processes(), communicator->size());
  }
  leave_when_finalized();
  init(std::move(communicator));
}

}  // namespace steppe::distributed
