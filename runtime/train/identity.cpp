#include "runtime/train/identity.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "codegen/support/parallel.h"
#include "runtime/cluster/cluster.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/text.h"
#include "runtime/train/adapter.h"

namespace autosp::runtime {
namespace {

/// Keys of config.json that tell how the folder was saved, and nothing of the model.
constexpr std::array kIncidentalKeys{"_name_or_path", "dtype", "transformers_version", "use_cache"};
/// Its default depends on the device, and the device may change.
constexpr const char* kDtype = "training.dtype";
constexpr const char* kDtypeIsDefault = "training.dtype_is_default";
constexpr size_t kMostChangesShown = 12;

void add_leaves(Json& identity, const std::string& key, const Json& value) {
  if (!value.is_object()) {
    identity[key] = value;
    return;
  }
  for (const auto& [name, member] : value.items()) add_leaves(identity, fmt::format("{}.{}", key, name), member);
}

std::string digest_of_base(const Plan& plan, const WeightSource& source) {
  std::vector<codegen::Weight> weights = plan.step.weights;
  std::erase_if(weights, [&](const auto& weight) { return plan.lora && is_adapter_weight(*plan.lora, weight.name); });
  std::ranges::sort(weights, {}, &codegen::Weight::name);

  Cluster& cluster = Cluster::get();
  std::vector<std::string> mine(weights.size());
  cluster.together([&] {
    codegen::parallel_for(std::ssize(weights), [&](int64_t i) {
      if (i % cluster.processes() == cluster.process()) mine[i] = digest_of_weight(weights[i], source);
    });
  });
  std::vector<Json> all;
  for (const std::string& text : cluster.all_gather(Json(mine).dump())) all.push_back(Json::parse(text));
  Digest digest;
  for (size_t i = 0; i < weights.size(); ++i) {
    digest.add_field(weights[i].name).add_field(all[i % all.size()][i].get<std::string>());
  }
  return digest.hex();
}

std::string digest_of_targets(const codegen::Lora& lora) {
  std::set<std::string> names;
  for (const codegen::LinearLayer& layer : lora.layers) names.insert(layer.name);
  Digest digest;
  for (const std::string& name : names) digest.add_field(name);
  return digest.hex();
}

std::string describe_change(const std::string& key, const Json& before, const Json& now) {
  static const std::map<std::string, std::string> kDigests{
      {"model.from", "has other weights"},
      {"lora.targets", "names other layers"},
      {"data.files", "gives other tokens (the files, the tokenizer or data.chat_template changed)"}};
  if (const auto found = kDigests.find(key); found != kDigests.end()) return key + " " + found->second;
  const auto quote = [&](const Json& identity) -> std::string {
    if (!identity.contains(key)) return "not set";
    constexpr size_t kLongestQuote = 80;
    const std::string written = identity[key].dump();
    return written.size() > kLongestQuote ? describe(identity[key]) : written;
  };
  return fmt::format("{} was {} and is now {}", key, quote(before), quote(now));
}

}  // namespace

std::string digest_of_weight(const codegen::Weight& weight, const WeightSource& source) {
  constexpr int64_t kElementsAtOnce = 1 << 16;
  Digest digest;
  std::vector<float> chunk;
  for (int64_t first = 0, count = count_of(weight.shape); first < count; first += kElementsAtOnce) {
    chunk.resize(std::min(kElementsAtOnce, count - first));
    source(weight, first, chunk);
    digest.add({reinterpret_cast<const char*>(chunk.data()), chunk.size() * sizeof(float)});
  }
  return digest.hex();
}

Json identify_run(const RunFile& run, const ModelFolder& model, const Plan& plan, const WeightSource& initial,
                  const Dataset& data) {
  const RunFile::Optimizer& optimizer = run.optimizer;
  Json identity = {{"model.init", run.model.init},
                   {"data.files", data.digest()},
                   {"data.packing", run.data.packing},
                   {"data.shuffle", run.data.shuffle},
                   {"data.long_chats", run.data.long_chats},
                   {"training.seq_len", run.training.seq_len},
                   {"training.global_batch_size", run.training.global_batch_size},
                   {"training.seed", run.training.seed},
                   {kDtype, plan.dtype == DType::bf16 ? "bfloat16" : "float32"},
                   {kDtypeIsDefault, !run.training.dtype},
                   {"optimizer.lr", optimizer.lr},
                   {"optimizer.betas", optimizer.betas},
                   {"optimizer.eps", optimizer.eps},
                   {"optimizer.weight_decay", optimizer.weight_decay},
                   {"optimizer.max_grad_norm", std::isfinite(optimizer.max_grad_norm) ? optimizer.max_grad_norm : 0},
                   {"optimizer.schedule", optimizer.schedule},
                   {"optimizer.warmup_steps", optimizer.warmup_steps}};

  Json config = Json::parse(model.config_json());
  for (const char* key : kIncidentalKeys) config.erase(key);
  add_leaves(identity, "model", config);
  if (run.model.init != "random") identity["model.from"] = digest_of_base(plan, initial);
  // By name, since a plug-in is built again for each machine and each release.
  if (run.model.plugin) identity["model.plugin"] = as_utf8(run.model.plugin->filename().string());
  if (plan.lora) {
    identity["lora.rank"] = plan.lora->rank;
    identity["lora.alpha"] = plan.lora->alpha;
    identity["lora.dropout"] = plan.lora->dropout;
    identity["lora.targets"] = digest_of_targets(*plan.lora);
  }
  return identity;
}

std::string describe_changes(const Json& before, const Json& now) {
  std::set<std::string> keys;
  for (const Json* identity : {&before, &now}) {
    for (const auto& member : identity->items()) keys.insert(member.key());
  }
  keys.erase(kDtypeIsDefault);
  if (before.value(kDtypeIsDefault, Json()) == true && now.value(kDtypeIsDefault, Json()) == true) keys.erase(kDtype);
  std::erase_if(keys, [&](const std::string& key) {
    return before.contains(key) && now.contains(key) && before[key] == now[key];
  });

  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    if (changes.size() == kMostChangesShown) {
      changes.push_back(fmt::format("and {} more", keys.size() - kMostChangesShown));
      break;
    }
    changes.push_back(describe_change(key, before, now));
  }
  return fmt::format("{}", fmt::join(changes, "; "));
}

}  // namespace autosp::runtime
