#include "codegen/program/streams.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace autosp::codegen {

void join_streams(Program& program, int overlap) {
  struct InFlight {
    Exchange exchange;
    int64_t deadline;
  };
  std::deque<InFlight> in_flight;
  std::vector<int> free_events;
  int64_t launches = 0;

  // Exchanges finish in order, so waiting for one is waiting for all before it.
  const auto wait_for_last = [&](const auto& is_due) {
    Wait wait;
    for (auto due = std::find_if(in_flight.rbegin(), in_flight.rend(), is_due).base() - in_flight.begin(); due > 0;
         --due) {
      const Exchange& done = in_flight.front().exchange;
      wait.event = done.event;
      wait.buffers.insert(wait.buffers.end(), {done.from, done.to});
      free_events.push_back(done.event);
      in_flight.pop_front();
    }
    if (!wait.buffers.empty()) program.steps.emplace_back(std::move(wait));
  };

  for (Step& step : std::exchange(program.steps, {})) {
    if (auto* exchange = std::get_if<Exchange>(&step)) {
      if (free_events.empty()) free_events.push_back(program.events++);
      exchange->event = free_events.back();
      free_events.pop_back();
      in_flight.push_back({*exchange, launches + overlap});
    } else {
      const auto& arguments = std::get<Launch>(step).arguments;
      wait_for_last([&](const InFlight& pending) {
        return pending.deadline <= launches || std::ranges::count(arguments, pending.exchange.from) > 0 ||
               std::ranges::count(arguments, pending.exchange.to) > 0;
      });
      ++launches;
    }
    program.steps.push_back(std::move(step));
  }
  wait_for_last([](const InFlight&) { return true; });
}

}  // namespace autosp::codegen
