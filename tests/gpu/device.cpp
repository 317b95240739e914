// A "cuda" device for the CPU build of torch. Values are computed at once, on the CPU. Only time is modelled: each
// stream is a queue that runs behind the host, on the real clock. No thread plays the device, since a loaded machine
// would delay it. Instead, a launch works out when it will end, and a wait sleeps until then.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace {

using at::Tensor;
using c10::Device;
using c10::IntArrayRef;
using c10::Stream;
using c10::StreamId;

constexpr double LATENCY_S = 4e-6;
constexpr double SMALL_KERNEL_S = 2e-6;
// A launch blocks the host while this many are pending on its stream.
constexpr size_t QUEUE_DEPTH = 1024;
// CUDA stages a copy of up to this size from pageable memory without waiting for the stream.
constexpr size_t STAGED_BYTES = 64 << 10;
// Far slower than a real bus, so that a copy which takes the device long takes the host's memcpy no time.
constexpr double PAGEABLE_BYTES_PER_S = 100e6;
constexpr double PINNED_BYTES_PER_S = 400e6;
// The size from which a fragmented allocator finds no block.
constexpr size_t LARGE_BYTES = 1 << 20;
// CUDA spins through a wait, which would starve the other tests of a core. Only this much of the end is spun.
constexpr double SPIN_S = 100e-6;
constexpr size_t MOST_RANKS = 8;
constexpr size_t MOST_COLLECTIVES = 1 << 16;
constexpr double UNKNOWN = std::numeric_limits<double>::infinity();

const Device GPU(c10::kCUDA, 0);

// A moment on the device: `earliest`, or `after_s` past the end of a collective, whichever is later. The host runs
// ahead of collectives that other ranks have yet to reach, so it cannot always be a plain number. Collective 0 is a
// placeholder that ended long ago.
struct Moment {
  size_t collective = 0;
  double earliest = 0;
  double after_s = 0;
};

// When a rank reaches a collective, as a Moment that counts from the one before. The ranks share these in a file.
struct Arrival {
  std::atomic<double> earliest, after_s;
};

struct Queue {
  Moment end;
  std::deque<Moment> pending;
};

struct Interval {
  Moment begin, end;
  bool is_collective;
};

// It is never held through a wait, so any thread can query a stream while another waits for it.
std::recursive_mutex mutex;
using Lock = std::lock_guard<std::recursive_mutex>;

std::map<StreamId, Queue> queues;
std::vector<Interval> history;
std::vector<Moment> marks;
std::map<const char*, size_t> pinned_blocks;
std::vector<double> collective_ends{0}, collective_lengths{0};
Arrival* arrivals;
size_t own_rank, world_size;

std::atomic<double> product_s{SMALL_KERNEL_S}, retry_s{0};
std::atomic<long> synchronisations{0}, violations{0}, retries{0};
std::atomic<StreamId> last_stream{0};
std::optional<StreamId> capturing;
double captured_s;

thread_local StreamId current_stream = 0;
// The CPU fallback makes copies and reads of its own, which the real operator would not.
thread_local int fallback_depth = 0;

// ---- Time ----

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

// UNKNOWN until every rank has queued the collective that the moment follows.
double resolve(Moment moment) {
  Lock lock(mutex);
  while (collective_ends.size() <= moment.collective) {
    size_t next = collective_ends.size();
    double begin = 0;
    for (size_t rank = 0; rank < world_size; rank++) {
      Arrival& arrival = arrivals[next * MOST_RANKS + rank];
      if (arrival.earliest == 0) return UNKNOWN;
      begin = std::max({begin, arrival.earliest.load(), collective_ends.back() + arrival.after_s});
    }
    collective_ends.push_back(begin + collective_lengths[next]);
  }
  return std::max(moment.earliest, collective_ends[moment.collective] + moment.after_s);
}

bool has_passed(Moment moment) { return resolve(moment) <= now(); }

void wait_for(Moment moment) {
  for (double left; (left = resolve(moment) - now()) > 0;) {
    if (left == UNKNOWN) {
      sleep_for(5 * SPIN_S);
    } else if (left > SPIN_S) {
      sleep_for(left - SPIN_S);
    }
  }
}

Moment later(Moment first, Moment second) {
  if (first.collective > second.collective) std::swap(first, second);
  if (first.collective == second.collective) {
    second.after_s = std::max(first.after_s, second.after_s);
    second.earliest = std::max(first.earliest, second.earliest);
  } else {
    TORCH_CHECK(resolve(first) != UNKNOWN, "The stand-in cannot join streams that are behind different collectives");
    second.earliest = std::max(resolve(first), second.earliest);
  }
  return second;
}

// ---- Streams ----

Moment end_of(StreamId stream) {
  Lock lock(mutex);
  return queues[stream].end;
}

// When something that is queued now would begin.
Moment next_start(StreamId stream) {
  Moment start = end_of(stream);
  start.earliest = std::max(start.earliest, now() + LATENCY_S);
  return start;
}

// Real CUDA fails the call or spoils the graph. Counting lets a test see one that the caller would have swallowed.
std::atomic<int> waiting_threads{0};
std::atomic<bool> waits_hold_queries_up{false};

void forbid_in_capture() {
  Lock lock(mutex);
  if (capturing) violations++;
}

void wait_for_room(StreamId stream) {
  Moment oldest;
  {
    Lock lock(mutex);
    auto& pending = queues[stream].pending;
    if (pending.size() < QUEUE_DEPTH) return;
    oldest = pending.front();
    pending.pop_front();
  }
  wait_for(oldest);
}

Moment enqueue(StreamId stream, double seconds) {
  wait_for_room(stream);
  Lock lock(mutex);
  if (capturing == stream) {
    captured_s += seconds;
    return {};
  }
  Moment begin = next_start(stream);
  Moment end{begin.collective, begin.earliest + seconds, begin.after_s + seconds};
  if (seconds > 0) history.push_back({begin, end, false});
  queues[stream].pending.push_back(end);
  return queues[stream].end = end;
}

void launch(double seconds) {
  // CUDA reads it once, as it starts.
  static const bool blocking = [] {
    const char* value = getenv("CUDA_LAUNCH_BLOCKING");
    return value && std::string(value) == "1";
  }();
  Moment end = enqueue(current_stream, seconds);
  if (blocking) wait_for(end);
}

void synchronise(Moment moment) {
  forbid_in_capture();
  synchronisations++;
  waiting_threads++;
  wait_for(moment);
  waiting_threads--;
}

void synchronise_device() {
  Moment end;
  {
    Lock lock(mutex);
    for (auto& [stream, queue] : queues) end = later(end, queue.end);
  }
  synchronise(end);
}

// ---- Memory ----

void* allocate_bytes(size_t bytes) { return bytes ? aligned_alloc(64, (bytes + 63) / 64 * 64) : nullptr; }

struct DeviceAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    // After a failed cudaMalloc, torch frees its cache, which waits for the device, and asks the driver again.
    if (retry_s > 0 && bytes >= LARGE_BYTES) {
      retries++;
      synchronise_device();
      sleep_for(retry_s);
    }
    void* data = allocate_bytes(bytes);
    return {data, data, &free, GPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
} device_allocator;

struct PinnedAllocator : c10::Allocator {
  static void release(void* data) {
    Lock lock(mutex);
    pinned_blocks.erase(static_cast<char*>(data));
    free(data);
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = allocate_bytes(bytes);
    Lock lock(mutex);
    if (data) pinned_blocks[static_cast<char*>(data)] = bytes;
    return {data, data, &release, Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
} pinned_allocator;

bool is_pinned(const void* data) {
  Lock lock(mutex);
  auto address = static_cast<const char*>(data);
  auto block = pinned_blocks.upper_bound(address);
  if (block == pinned_blocks.begin()) return false;
  --block;
  return address < block->first + block->second;
}

// ---- What torch's core asks of a device ----

Stream stream_of(StreamId id) { return Stream(Stream::UNSAFE, GPU, id); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  Device exchangeDevice(Device) const override { return GPU; }
  Device getDevice() const override { return GPU; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex) const override { synchronise_device(); }

  Stream getStream(Device) const override { return stream_of(current_stream); }
  Stream getDefaultStream(Device) const override { return stream_of(0); }
  Stream getNewStream(Device, int) const override { return stream_of(++last_stream); }
  Stream getStreamFromGlobalPool(Device, bool) const override { return stream_of(++last_stream); }
  void synchronizeStream(const Stream& stream) const override { synchronise(end_of(stream.id())); }

  Stream exchangeStream(Stream stream) const override { return stream_of(std::exchange(current_stream, stream.id())); }

  bool queryStream(const Stream& stream) const override {
    forbid_in_capture();
    return has_passed(end_of(stream.id()));
  }

  bool isStreamCapturing(const Stream& stream) const override {
    Lock lock(mutex);
    return capturing == stream.id();
  }

  // An event is the Moment at which its stream reaches it, or null if it was never recorded.
  static Moment moment_of(void* event) { return event ? *static_cast<Moment*>(event) : Moment{}; }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Moment*>(event); }
  void synchronizeEvent(void* event) const override { synchronise(moment_of(event)); }

  void record(void** event, const Stream& stream, c10::DeviceIndex, c10::EventFlag flag) const override {
    // Autograd orders its streams by events without timing, which a capture allows.
    if (flag != c10::EventFlag::PYTORCH_DEFAULT) forbid_in_capture();
    if (!*event) *event = new Moment;
    *static_cast<Moment*>(*event) = enqueue(stream.id(), 0);
  }

  void block(void* event, const Stream& stream) const override {
    Lock lock(mutex);
    queues[stream.id()].end = later(end_of(stream.id()), moment_of(event));
  }

  bool queryEvent(void* event) const override {
    forbid_in_capture();
    return has_passed(moment_of(event));
  }

  double elapsedTime(void* first, void* second, c10::DeviceIndex) const override {
    TORCH_CHECK(queryEvent(first) && queryEvent(second),
                "Both events must be completed before calculating elapsed time.");
    return (resolve(moment_of(second)) - resolve(moment_of(first))) * 1e3;
  }
};

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

// ---- Operators ----

constexpr c10::DispatchKeySet KEYS(c10::DispatchKey::CUDA);

Tensor on_cpu(const Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options().device(c10::kCPU));
}

Tensor empty(IntArrayRef sizes, std::optional<c10::ScalarType> type, std::optional<c10::Layout>, std::optional<Device>,
             std::optional<bool>, std::optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &device_allocator, KEYS, c10::dtype_or_default(type), format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, std::optional<c10::ScalarType> type,
                     std::optional<c10::Layout>, std::optional<Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator, KEYS, c10::dtype_or_default(type));
}

// torch follows a blocking copy with a wait for the stream. With pageable memory, CUDA itself waits unless the copy is
// a small one to the device.
void transfer(const Tensor& on_host, bool to_device, bool non_blocking) {
  size_t bytes = on_host.numel() * on_host.itemsize();
  bool pinned = is_pinned(on_host.data_ptr());
  Moment end = enqueue(current_stream, SMALL_KERNEL_S + bytes / (pinned ? PINNED_BYTES_PER_S : PAGEABLE_BYTES_PER_S));
  bool can_overlap = pinned || (to_device && bytes <= STAGED_BYTES);
  if (!non_blocking || !can_overlap) synchronise(end);
}

Tensor& copy_(Tensor& to, const Tensor& from, bool non_blocking) {
  if (!to.numel()) return to;
  on_cpu(to).copy_(on_cpu(from));
  if (fallback_depth) return to;
  if (to.is_cuda() == from.is_cuda()) {
    launch(SMALL_KERNEL_S);
  } else {
    transfer(to.is_cuda() ? from : to, to.is_cuda(), non_blocking);
  }
  return to;
}

const Tensor& resize_(const Tensor& tensor, IntArrayRef sizes, std::optional<c10::MemoryFormat>) {
  if (tensor.sizes() == sizes) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const c10::Storage& storage = tensor.storage();
  size_t bytes = (tensor.numel() + tensor.storage_offset()) * tensor.itemsize();
  if (bytes > storage.nbytes()) {
    c10::DataPtr data = device_allocator.allocate(bytes);
    if (storage.nbytes()) memcpy(data.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(bytes);
  }
  return tensor;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  Tensor result = to;
  result.resize_(from.sizes());
  return copy_(result, from, false);
}

c10::Scalar item(const Tensor& tensor) {
  if (!fallback_depth) synchronise(enqueue(current_stream, SMALL_KERNEL_S));
  return on_cpu(tensor).item();
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage, int64_t offset, IntArrayRef sizes, IntArrayRef strides) {
  auto* impl = tensor.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(storage);
  if (strides.data()) {
    impl->set_sizes_and_strides(sizes, strides, offset);
  } else {
    impl->set_sizes_contiguous(sizes);
    impl->set_storage_offset(offset);
  }
  return tensor;
}

bool is_product(const std::string& name) { return name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm"; }

// The host needs the result of these, or its size.
bool reads_back(const std::string& name) {
  return name == "aten::nonzero" || name == "aten::masked_select" || name == "aten::equal" ||
         name.find("unique") != name.npos;
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!fallback_depth) {
    const std::string& name = op.schema().name();
    launch(is_product(name) ? product_s.load() : SMALL_KERNEL_S);
    if (reads_back(name)) synchronise(end_of(current_stream));
  }
  struct Nested {
    Nested() { fallback_depth++; }
    ~Nested() { fallback_depth--; }
  } nested;
  at::native::cpu_fallback(op, stack);
}

}  // namespace

namespace at {

struct StandInHooks : CUDAHooksInterface {
  StandInHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return ::is_pinned(data); }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  Allocator* getCUDADeviceAllocator() const override { return &device_allocator; }
  Device getDeviceFromPtr(void*) const override { return GPU; }
  const Generator& getDefaultGenerator(DeviceIndex) const override { return detail::getDefaultCPUGenerator(); }
};

C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, StandInHooks)

}  // namespace at

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  c10::SetAllocator(c10::kCUDA, &device_allocator);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}

// The fallback works on copies, so it cannot do what allocates, shares or moves memory.
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", ::empty);
  library.impl("empty_strided", ::empty_strided);
  library.impl("copy_", ::copy_);
  library.impl("resize_", ::resize_);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("_local_scalar_dense", ::item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("record_stream", [](Tensor&, Stream) {});
}

// ---- For device.py ----

extern "C" {

void stand_in_launch(double seconds) { launch(seconds); }
void stand_in_synchronise() { synchronise_device(); }
void stand_in_wait_for_room(long stream) { wait_for_room(stream); }
void stand_in_forbid_in_capture() { forbid_in_capture(); }
void stand_in_set_product_time(double seconds) { product_s = seconds; }
void stand_in_set_retry_time(double seconds) { retry_s = seconds; }
void stand_in_set_stream(long stream) { current_stream = stream; }
long stand_in_stream() { return current_stream; }
long stand_in_synchronisations() { return synchronisations; }
long stand_in_violations() { return violations; }
long stand_in_retries() { return retries; }
double stand_in_now() { return now(); }
double stand_in_pageable_rate() { return PAGEABLE_BYTES_PER_S; }

void stand_in_reset() {
  Lock lock(mutex);
  history.clear();
  marks.clear();
  synchronisations = violations = 0;
  product_s = SMALL_KERNEL_S;
  retry_s = 0;
  waits_hold_queries_up = false;
}

void stand_in_hold_queries_up() { waits_hold_queries_up = true; }

// A mark takes no place in the queue, so that measuring the truth does not change it.
void stand_in_mark() {
  Lock lock(mutex);
  marks.push_back(next_start(current_stream));
}

double stand_in_time_of_mark(long index) {
  Lock lock(mutex);
  return resolve(marks.at(index));
}

// The time between two moments in which any stream was in a collective, or else in a kernel or a copy.
double stand_in_time_spent(double from, double to, bool in_collectives) {
  std::vector<std::pair<double, double>> spans;
  {
    Lock lock(mutex);
    for (const Interval& interval : history) {
      if (interval.is_collective != in_collectives) continue;
      double begin = std::max(from, resolve(interval.begin)), end = std::min(to, resolve(interval.end));
      if (begin < end) spans.emplace_back(begin, end);
    }
  }
  std::sort(spans.begin(), spans.end());
  double total = 0, reached = from;
  for (auto [begin, end] : spans) {
    total += std::max(0.0, end - std::max(begin, reached));
    reached = std::max(reached, end);
  }
  return total;
}

void stand_in_begin_capture() {
  Lock lock(mutex);
  capturing = current_stream;
  captured_s = 0;
}

double stand_in_end_capture() {
  Lock lock(mutex);
  capturing.reset();
  return captured_s;
}

bool stand_in_is_capturing() {
  Lock lock(mutex);
  return capturing == current_stream;
}

bool stand_in_join(const char* path, long rank, long ranks) {
  size_t bytes = sizeof(Arrival) * MOST_RANKS * MOST_COLLECTIVES;
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, bytes)) return false;
  arrivals = static_cast<Arrival*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  own_rank = rank;
  world_size = ranks;
  return arrivals != MAP_FAILED;
}

// As with NCCL, the host goes on. The stream stops until every rank's has arrived, and for `seconds` more.
void stand_in_collective(double seconds) {
  Lock lock(mutex);
  size_t number = collective_lengths.size();
  TORCH_CHECK(number < MOST_COLLECTIVES, "The stand-in has no room for more collectives");
  Moment begin = later(next_start(current_stream), {number - 1}), end{number};
  Arrival& arrival = arrivals[number * MOST_RANKS + own_rank];
  arrival.after_s = begin.after_s;
  arrival.earliest = begin.earliest;  // Last, since the other ranks take it to mean that both are there.
  collective_lengths.push_back(seconds);
  history.push_back({begin, end, true});
  queues[current_stream].end = end;
}

// ---- CUDA's runtime, whose functions a CUDA build of torch makes global ----

int cudaSetDevice(int index) { return index ? 101 : 0; }
int cudaThreadExchangeStreamCaptureMode(int*) { return 0; }

int cudaStreamIsCapturing(void* stream, int* status) {
  Lock lock(mutex);
  *status = capturing == reinterpret_cast<StreamId>(stream);
  return 0;
}

int cudaStreamQuery(void* stream) {
  forbid_in_capture();
  while (waits_hold_queries_up && waiting_threads) usleep(100);
  return has_passed(end_of(reinterpret_cast<StreamId>(stream))) ? 0 : 600;
}

}  // extern "C"
