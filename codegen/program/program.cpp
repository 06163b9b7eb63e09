#include "codegen/program/program.h"

#include <array>

#include <fmt/format.h>

namespace autosp::codegen {

std::vector<BufferId> buffers_of(const Step& step) {
  if (const auto* launch = std::get_if<Launch>(&step)) return launch->arguments;
  if (const auto* exchange = std::get_if<Exchange>(&step)) return {exchange->from, exchange->to};
  return std::get<Wait>(step).buffers;
}

std::string_view name_of(Buffer::Kind kind) {
  constexpr std::array kNames{"optimizer state", "inputs", "gradients", "weights", "saved activations", "temporaries"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Program& program) {
  std::string text = fmt::format("arena of {} bytes\n", program.arena_bytes);
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    text += fmt::format("b{}: {} bytes at {}, {}\n", i, buffer.bytes, buffer.offset, name_of(buffer.kind));
  }
  for (const auto& [name, binding] : program.bindings) {
    text += fmt::format("\"{}\": {} in b{}\n", name, to_string(binding.type), binding.buffer);
  }
  for (const Step& step : program.steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) {
      text += "launch " + program.kernels[launch->kernel].name;
    } else if (const auto* exchange = std::get_if<Exchange>(&step)) {
      text += fmt::format("{} among {} then event {}", name_of(exchange->kind),
                          program.partitions[exchange->partition][0].size(), exchange->event);
    } else {
      text += fmt::format("wait for event {}", std::get<Wait>(step).event);
    }
    text += fmt::format(": b{}\n", fmt::join(buffers_of(step), " b"));
  }
  return text;
}

}  // namespace autosp::codegen
