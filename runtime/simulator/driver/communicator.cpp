#include "runtime/simulator/driver/communicator.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <span>

#include "runtime/simulator/driver/trace.h"

namespace autosp::sim {
namespace {

/// Starts a message to another process. A rank sends one when it issues a call, and one more, followed by the call's
/// input, when its stream comes to the call. Both kinds are in the order of its calls.
struct Header {
  uint64_t count;
  uint64_t source_bytes;
  int rank;
  int kind;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int other;
  int has_input;
};

Clique::Open open_exchange(Clique& clique, int first_rank, const Collective& collective, Clique::Channel channel,
                           bool dry_run) {
  const std::string signature = collective.signature();
  const auto exchange = std::make_shared<Exchange>();
  exchange->description = fmt::format("{} on communicator {}", signature, clique.number);
  const auto add_part = [&](int rank) {
    exchange->parts.push_back({clique.devices[rank]});
    if (clique.devices[rank]) clique.devices[rank]->owed.push_back(exchange);
    if (clique.left.contains(rank)) exchange->abandoned = clique.left[rank];
  };
  if (collective.is_point_to_point()) {
    exchange->description += fmt::format(" from rank {} to rank {}", channel.first, channel.second);
    add_part(channel.first);
    add_part(channel.second);
  } else {
    for (int rank = 0; rank < clique.ranks(); ++rank) add_part(rank);
  }
  const auto parts = std::make_shared<std::vector<Collective>>(exchange->parts.size());
  exchange->work = [parts, dry_run] {
    if (!dry_run) perform(*parts);
  };
  std::erase_if(clique.unfinished, [](const auto& other) { return other.expired(); });
  clique.unfinished.push_back(exchange);
  return {exchange, parts, signature, first_rank};
}

/// Joins the oldest exchange of the call's channel that lacks this rank's part. A mismatch fails its devices.
Clique::Joined join(System& system, Clique& clique, int rank, const Collective& collective, const Marker& ready) {
  const bool sends = collective.kind == Collective::Kind::send;
  Clique::Channel channel = {-1, -1};
  size_t part = rank;
  if (collective.is_point_to_point()) {
    channel = sends ? std::pair(rank, collective.other) : std::pair(collective.other, rank);
    part = sends ? 0 : 1;
  }
  std::deque<Clique::Open>& queue = clique.open[channel];
  auto open =
      std::ranges::find_if(queue, [&](const Clique::Open& other) { return !other.exchange->parts[part].ready; });
  if (open == queue.end()) {
    open = queue.insert(queue.end(), open_exchange(clique, rank, collective, channel, system.settings.dry_run));
  }
  const std::shared_ptr<Exchange> exchange = open->exchange;

  if (open->signature != collective.signature()) {
    const Error error(ncclInvalidUsage, fmt::format("mismatch: rank {} issued {} where rank {} issued {}", rank,
                                                    collective.signature(), open->first_rank, exchange->description));
    for (const Exchange::Part& other : exchange->parts) {
      if (other.device) system.fail(*other.device, error);
    }
    return {};
  }
  const std::shared_ptr<Collective> own(open->parts, &(*open->parts)[part]);
  *own = collective;
  exchange->parts[part].ready = ready;
  if (Device* device = clique.devices[rank]) {
    device->owed.erase(std::ranges::find_if(device->owed, [&](const auto& other) { return other.lock() == exchange; }));
  }
  if (std::ranges::all_of(exchange->parts, [](const Exchange::Part& other) { return other.ready.has_value(); }))
    queue.erase(open);
  return {exchange, own};
}

/// The other processes that take part in the call.
std::set<int> peers_of(const Call& call) {
  std::set<int> peers;
  for (const auto& [rank, peer] : call.communicator->clique->peer_of) {
    if (!call.collective.is_point_to_point() || rank == call.collective.other) peers.insert(peer);
  }
  return peers;
}

std::shared_ptr<Bytes> message_of(const Call& call, bool has_input) {
  const Collective& c = call.collective;
  const Header header{c.count, c.source_bytes, call.communicator->rank, static_cast<int>(c.kind), c.type, c.reduction,
                      c.other, has_input};
  const auto bytes = std::as_bytes(std::span(&header, 1));
  return std::make_shared<Bytes>(bytes.begin(), bytes.end());
}

/// A call that has parts in other processes.
struct SharedCall {
  Call call;
  std::shared_ptr<Exchange> exchange;
};

/// Runs on the device's thread, without the mutex.
void send_input(System& system, const SharedCall& shared) {
  const Collective& collective = shared.call.collective;
  const std::shared_ptr<Bytes> message = message_of(shared.call, true);
  if (!system.settings.dry_run && collective.source_bytes > 0) {
    const std::byte* input = collective.source.bytes(0, collective.source_bytes);
    message->insert(message->end(), input, input + collective.source_bytes);
  }
  const Lock lock(system.mutex);
  for (const int peer : peers_of(shared.call)) {
    ++shared.exchange->in_transit;
    shared.call.communicator->clique->link->send(peer, message, [&system, exchange = shared.exchange] {
      if (--exchange->in_transit == 0) system.changed.notify_all();
    });
  }
}

void issue_on(System& system, Device& device, const std::vector<const Call*>& calls) {
  device.check();
  const std::shared_ptr<Stream>& stream = calls[0]->stream;
  for (const Call* call : calls) {
    const Communicator& communicator = *call->communicator;
    if (communicator.ranks() == 1) continue;
    communicator.clique->memory[communicator.rank].connect(system, device, communicator.rank, call->collective);
  }
  trace_collective(system.settings, device.ordinal, stream->priority);
  const Mishap& link_down = system.settings.link_down;
  const bool severed = ++device.groups >= link_down.count && device.ordinal == link_down.device;

  Task gate{.after = {device.last_exchange}};
  for (const Call* call : calls) gate.after.push_back(end_of(call->stream));
  const Marker ready = system.enqueue(stream, std::move(gate));

  // All before the first is joined, so that the other processes see a mismatch too.
  for (const Call* call : calls) {
    for (const int peer : peers_of(*call)) call->communicator->clique->link->send(peer, message_of(*call, false));
  }
  Task task;
  std::vector<SharedCall> shared;
  for (const Call* call : calls) {
    Communicator& communicator = *call->communicator;
    task.exchanges.push_back(join(system, *communicator.clique, communicator.rank, call->collective, ready).exchange);
    device.check();
    if (severed) {
      // Other processes wait too, since they never get this rank's input.
      task.exchanges.back()->severed = true;
      if (!communicator.severed_at) communicator.severed_at = ready;
    } else if (!peers_of(*call).empty()) {
      shared.push_back({*call, task.exchanges.back()});
    }
  }
  if (!shared.empty()) {
    stream->tasks.back().work = [&system, shared] {
      for (const SharedCall& call : shared) send_input(system, call);
    };
  }
  const bool awaited = std::ranges::any_of(task.exchanges, &Exchange::wanted);
  device.last_exchange = system.enqueue(stream, std::move(task));
  for (const Call* call : calls) {
    call->communicator->last_use = device.last_exchange;
    if (call->stream != stream) system.enqueue(call->stream, {.after = {device.last_exchange}});
  }
  // The host of another process may be waiting already.
  if (awaited || !shared.empty()) system.want(ready);
}

}  // namespace

void issue(System& system, const std::vector<Call>& calls) {
  std::map<Device*, std::vector<const Call*>> by_device;
  for (const Call& call : calls) {
    if (call.communicator->clique->left.contains(call.communicator->rank)) {
      refuse(ncclInvalidUsage, "a communicator was destroyed before the end of a group that uses it");
    }
    if (call.stream->destroyed) refuse(ncclUnhandledCudaError, "a stream was destroyed before NCCL's call was on it");
    by_device[call.communicator->device].push_back(&call);
  }
  for (const auto& [device, own] : by_device) issue_on(system, *device, own);
}

void receive(System& system, Clique& clique, Bytes message) {
  Header header{};
  std::memcpy(&header, message.data(), sizeof header);
  std::deque<Clique::Joined>& calls = clique.awaiting_input[header.rank];
  if (!header.has_input) {
    Collective collective{static_cast<Collective::Kind>(header.kind),
                          nullptr,
                          nullptr,
                          header.count,
                          header.type,
                          header.reduction,
                          header.other};
    calls.push_back(join(system, clique, header.rank, collective, Marker{}));
    if (calls.back().exchange) ++calls.back().exchange->in_transit;
    return;
  }
  const Clique::Joined call = std::move(calls.front());
  calls.pop_front();
  if (!call.exchange) return;
  if (system.settings.dry_run || message.size() == sizeof header + header.source_bytes) {
    call.part->received = std::make_shared<Bytes>(std::move(message));
    call.part->source.address = reinterpret_cast<uint64_t>(call.part->received->data() + sizeof header);
    --call.exchange->in_transit;
  } else {
    call.exchange->abandoned = fmt::format("rank {} is in a dry run (AUTOSP_SIM_DRY_RUN)", header.rank);
  }
  system.changed.notify_all();
}

void leave(System& system, const Communicator& communicator, std::string_view how) {
  Clique& clique = *communicator.clique;
  const std::string cause = clique.left[communicator.rank] =
      fmt::format("rank {} has called {}", communicator.rank, how);
  for (const auto& pending : clique.unfinished) {
    const std::shared_ptr<Exchange> exchange = pending.lock();
    if (exchange && std::ranges::count(exchange->parts, communicator.device, &Exchange::Part::device) > 0) {
      exchange->abandoned = cause;
    }
  }
  const auto has_left = [&](int rank) { return clique.left.contains(rank); };
  if (std::ranges::all_of(clique.own_ranks(), has_left)) {
    if (clique.link) clique.link->close();
    // NCCL frees nothing until the last rank of the process has gone.
    for (auto& [rank, memory] : clique.memory) memory.free(system);
  }
  system.changed.notify_all();
}

}  // namespace autosp::sim
