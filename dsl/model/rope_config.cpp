#include <algorithm>
#include <cmath>
#include <numbers>

#include <autosp/model.h>

namespace autosp {
namespace {

/// Llama 3.1 slows the waves that are longer than its first context, keeps the short ones, and blends those between.
double llama3_frequency(const Config& config, const std::string& table, double frequency) {
  const double low = config.number(table + "low_freq_factor");
  const double high = config.number(table + "high_freq_factor");
  if (high <= low) config.reject(table + "high_freq_factor", "it must be more than low_freq_factor");
  const double turns = config.number(table + "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return std::lerp(frequency / config.number(table + "factor"), frequency, kept);
}

}  // namespace

Rope rope_from(const Config& config, int64_t head_size) {
  const std::string table = "rope_parameters.";
  const auto key = [&](const std::string& name) { return config.has(name) ? name : table + name; };
  const double theta = config.number(table + "rope_theta", 10000);
  if (theta <= 0) config.reject(table + "rope_theta", "it must be positive");
  if (config.number(key("partial_rotary_factor"), 1) != 1) {
    config.reject(key("partial_rotary_factor"), "rotating only a part of each head is not implemented");
  }
  const std::string type_key = table + "rope_type";
  const std::string type = config.text(type_key, "default");
  if (type != "default" && type != "linear" && type != "llama3") {
    config.reject(type_key, "not implemented; the choices are default, linear and llama3");
  }
  if (type != "default" && config.number(table + "factor") <= 0) config.reject(table + "factor", "it must be positive");

  Rope rope;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    double frequency = std::pow(theta, -2.0 * pair / head_size);
    if (type == "linear") frequency /= config.number(table + "factor");
    if (type == "llama3") frequency = llama3_frequency(config, table, frequency);
    rope.frequencies.push_back(static_cast<float>(frequency));
  }
  return rope;
}

}  // namespace autosp
