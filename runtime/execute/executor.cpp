#include "runtime/execute/executor.h"

#include <algorithm>

#include "dsl/support/check.h"

namespace autosp::runtime {
namespace {

using codegen::Binding;
using codegen::Program;

constexpr int64_t kPieceElements = 1 << 20;

/// The program's own events come first, then this one, which orders an exchange after the launches before it.
int launched_event(const Program& program) { return program.events; }

Workload workload_of(const Program& program) {
  return {static_cast<int>(program.mesh.ranks()), program.kernels, program.partitions, program.arena_bytes,
          launched_event(program) + 1};
}

/// Elements that are neighbours both in a rank's part and in the whole tensor.
struct Piece {
  int64_t local = 0;
  int64_t whole = 0;
  int64_t count = 0;
};

std::vector<Piece> pieces_of(const Binding& binding, const codegen::Mesh& mesh, int rank) {
  const Shape& local = binding.type.shape;
  const Shape origin = mesh.origin(local, binding.placement, rank);
  Shape whole = local;
  int last_cut = 0;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (const int dim = binding.placement[axis]; dim >= 0) whole[dim] *= mesh.size(axis);
    last_cut = std::max(last_cut, binding.placement[axis]);
  }

  std::vector<Piece> pieces;
  const int64_t run = count_of({local.begin() + last_cut, local.end()});
  for (int64_t start = 0; start < binding.type.count(); start += run) {
    int64_t first = 0;
    for (int64_t dim = 0, inner = binding.type.count(); dim < std::ssize(local); ++dim) {
      inner /= local[dim];
      first = first * whole[dim] + origin[dim] + start / inner % local[dim];
    }
    for (int64_t done = 0; done < run; done += kPieceElements) {
      pieces.push_back({start + done, first + done, std::min(kPieceElements, run - done)});
    }
  }
  return pieces;
}

/// Of the ranks that hold the same part, one.
bool is_first_holder(const Binding& binding, const codegen::Mesh& mesh, int rank) {
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (binding.placement[axis] == codegen::kReplicated && mesh.coordinate(rank, axis) != 0) return false;
  }
  return true;
}

Address address_of(const Program& program, const Device& device, codegen::BufferId buffer) {
  return device.arena() + program.buffers[buffer].offset;
}

struct StepRunner {
  const Program& program;
  Device& device;

  void operator()(const codegen::Launch& launch) const {
    std::vector<Address> arguments;
    arguments.reserve(launch.arguments.size());
    for (const codegen::BufferId buffer : launch.arguments) arguments.push_back(address_of(program, device, buffer));
    device.launch(launch.kernel, arguments);
  }

  void operator()(const codegen::Exchange& e) const {
    device.record(launched_event(program), Stream::compute);
    device.wait(launched_event(program), Stream::communication);
    device.exchange({e.kind, e.partition, e.dtype, e.chunk_elements, address_of(program, device, e.from),
                     address_of(program, device, e.to)},
                    Stream::communication);
    device.record(e.event, Stream::communication);
  }

  void operator()(const codegen::Wait& wait) const { device.wait(wait.event, Stream::compute); }
};

}  // namespace

Executor::Executor(const Program& program, DeviceKind device, const Target& target)
    : program_(program),
      ranks_(make_platform(device, workload_of(program), target), static_cast<int>(program.mesh.ranks())) {
  ranks_.run([&](int /*rank*/, Device& own) {
    for (const auto& [buffer, data] : program.constants) {
      own.upload(address_of(program, own, buffer), std::as_bytes(std::span(data)));
    }
  });
}

template <class T>
void Executor::write(const std::string& name, const Source<T>& source) {
  // An input that the model never reads has no buffer.
  const auto found = program_.bindings.find(name);
  if (found == program_.bindings.end()) return;
  const Binding& binding = found->second;
  ensure(bytes_of(binding.type.dtype) == sizeof(T), "{} is written with elements of another size", name);
  ranks_.run([&](int rank, Device& device) {
    std::vector<T> elements;
    for (const Piece& piece : pieces_of(binding, program_.mesh, rank)) {
      elements.resize(piece.count);
      source(piece.whole, elements);
      device.upload(address_of(program_, device, binding.buffer) + piece.local * sizeof(T),
                    std::as_bytes(std::span(elements)));
    }
  });
}

template void Executor::write(const std::string&, const Source<float>&);
template void Executor::write(const std::string&, const Source<int32_t>&);

void Executor::write(const std::string& name, float scalar) {
  write<float>(name, [&](int64_t /*first*/, std::span<float> elements) { std::ranges::fill(elements, scalar); });
}

void Executor::read(const std::string& name, std::span<float> elements) {
  const Binding& binding = program_.bindings.at(name);
  ensure(binding.type.dtype == DType::f32, "{} is not f32", name);
  ranks_.run([&](int rank, Device& device) {
    if (!is_first_holder(binding, program_.mesh, rank)) return;
    for (const Piece& piece : pieces_of(binding, program_.mesh, rank)) {
      const int64_t count = std::min(piece.count, std::ssize(elements) - piece.whole);
      if (count <= 0) continue;
      device.download(std::as_writable_bytes(elements.subspan(piece.whole, count)),
                      address_of(program_, device, binding.buffer) + piece.local * sizeof(float));
    }
  });
}

float Executor::read(const std::string& name) {
  float scalar = 0;
  read(name, {&scalar, 1});
  return scalar;
}

void Executor::run() {
  ranks_.run([&](int /*rank*/, Device& device) {
    for (const codegen::Step& step : program_.steps) std::visit(StepRunner{program_, device}, step);
    device.synchronize();
  });
}

}  // namespace autosp::runtime
