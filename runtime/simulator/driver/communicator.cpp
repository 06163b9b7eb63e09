#include "runtime/simulator/driver/communicator.h"

#include <algorithm>

namespace autosp::sim {
namespace {

Clique::Open open_exchange(const Call& call, Clique::Channel channel, bool dry_run) {
  Clique& clique = *call.communicator->clique;
  const std::string signature = call.collective.signature();
  const auto exchange = std::make_shared<Exchange>();
  exchange->description = fmt::format("{} on communicator {}", signature, clique.number);
  const auto add_part = [&](int rank) {
    exchange->parts.push_back({clique.devices[rank]});
    clique.devices[rank]->owed.push_back(exchange);
    if (clique.left.contains(rank)) exchange->abandoned = clique.left[rank];
  };
  if (call.collective.is_point_to_point()) {
    exchange->description += fmt::format(" from rank {} to rank {}", channel.first, channel.second);
    add_part(channel.first);
    add_part(channel.second);
  } else {
    for (int rank = 0; rank < call.communicator->ranks(); ++rank) add_part(rank);
  }
  const auto parts = std::make_shared<std::vector<Collective>>(exchange->parts.size());
  exchange->work = [parts, dry_run] {
    if (!dry_run) perform(*parts);
  };
  std::erase_if(clique.unfinished, [](const auto& other) { return other.expired(); });
  clique.unfinished.push_back(exchange);
  return {exchange, parts, signature, call.communicator->rank};
}

/// Joins the oldest exchange of the call's channel that lacks this rank's part.
std::shared_ptr<Exchange> join(System& system, const Call& call, const Marker& ready) {
  const Communicator& communicator = *call.communicator;
  const Collective& collective = call.collective;
  const bool sends = collective.kind == Collective::Kind::send;
  Clique::Channel channel = {-1, -1};
  size_t part = communicator.rank;
  if (collective.is_point_to_point()) {
    channel = sends ? std::pair(communicator.rank, collective.other) : std::pair(collective.other, communicator.rank);
    part = sends ? 0 : 1;
  }
  std::deque<Clique::Open>& queue = communicator.clique->open[channel];
  auto open =
      std::ranges::find_if(queue, [&](const Clique::Open& other) { return !other.exchange->parts[part].ready; });
  if (open == queue.end()) open = queue.insert(queue.end(), open_exchange(call, channel, system.settings.dry_run));
  std::shared_ptr<Exchange> exchange = open->exchange;

  if (open->signature != collective.signature()) {
    const Error error(ncclInvalidUsage,
                      fmt::format("mismatch: rank {} issued {} where rank {} issued {}", communicator.rank,
                                  collective.signature(), open->first_rank, exchange->description));
    for (const Exchange::Part& other : exchange->parts) system.fail(*other.device, error);
    communicator.device->check();
  }
  (*open->parts)[part] = collective;
  exchange->parts[part].ready = ready;
  auto& owed = communicator.device->owed;
  owed.erase(std::ranges::find_if(owed, [&](const auto& other) { return other.lock() == exchange; }));
  if (std::ranges::all_of(exchange->parts, [](const Exchange::Part& other) { return other.ready.has_value(); }))
    queue.erase(open);
  return exchange;
}

void issue_on(System& system, Device& device, const std::vector<const Call*>& calls) {
  device.check();
  const std::shared_ptr<Stream>& stream = calls[0]->stream;
  Task gate{.after = {device.last_exchange}};
  for (const Call* call : calls) gate.after.push_back(end_of(call->stream));
  const Marker ready = system.enqueue(stream, std::move(gate));

  Task task;
  for (const Call* call : calls) task.exchanges.push_back(join(system, *call, ready));
  const bool awaited = std::ranges::any_of(task.exchanges, &Exchange::wanted);
  device.last_exchange = system.enqueue(stream, std::move(task));
  for (const Call* call : calls) {
    call->communicator->last_use = device.last_exchange;
    if (call->stream != stream) system.enqueue(call->stream, {.after = {device.last_exchange}});
  }
  if (awaited) system.want(ready);
}

}  // namespace

void issue(System& system, const std::vector<Call>& calls) {
  std::map<Device*, std::vector<const Call*>> by_device;
  for (const Call& call : calls) {
    if (call.communicator->clique->left.contains(call.communicator->rank)) {
      refuse(ncclInvalidUsage, "a communicator was destroyed before the end of a group that uses it");
    }
    by_device[call.communicator->device].push_back(&call);
  }
  for (const auto& [device, own] : by_device) issue_on(system, *device, own);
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
  system.changed.notify_all();
}

}  // namespace autosp::sim
