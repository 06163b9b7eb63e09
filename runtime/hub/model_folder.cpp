#include "runtime/hub/model_folder.h"

#include <algorithm>
#include <array>

#include "dsl/support/check.h"
#include "runtime/config/spelling.h"
#include "runtime/formats/safetensors.h"
#include "runtime/hub/config_json.h"

namespace autosp {
namespace {

namespace fs = std::filesystem;
using Overrides = std::vector<RunFile::Model::Override>;

constexpr std::array kVocabularyFiles{"tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"};
constexpr std::array kOtherCopiedFiles{
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt",
    "chat_template.jinja"};

/// Keys that training need not read, but that the export passes on.
constexpr std::array kDescriptiveKeys{
    "model_type",   "architectures",     "max_position_embeddings", "bos_token_id", "eos_token_id",
    "pad_token_id", "initializer_range", "pretraining_tp",          "use_cache",    "transformers_version"};

Json merge(const std::string& stored_json, const Overrides& overrides) {
  Json config = Json::parse(stored_json);
  const Json stored_type = config.value("model_type", Json());
  const auto overridden = [&](const char* key) {
    return std::ranges::count(overrides, key, &Overrides::value_type::key);
  };
  for (const auto& [key, json, place] : overrides) {
    Json* slot = &config;
    for (size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
      if (!slot->is_object() && !slot->is_null()) {
        input_error("{}: model.{}: {} is {}, not a table", place, key, key.substr(0, begin - 1), describe(*slot));
      }
      end = key.find('.', begin);
      slot = &(*slot)[key.substr(begin, end - begin)];
    }
    const Json value = Json::parse(json);
    if (value.is_object()) continue;  // an empty table sets nothing
    if (slot->is_object() || key == "rope_parameters") input_error("{}: model.{}: expected a table", place, key);
    *slot = value;
  }
  // The stored class names belong to the stored type.
  if (config.value("model_type", Json()) != stored_type && !overridden("architectures")) config.erase("architectures");
  return config;
}

void set_leaves(Config& config, const std::string& key, const Json& value, const std::string& place) {
  if (value.is_structured()) {
    for (const auto& item : value.items()) {
      set_leaves(config, key.empty() ? item.key() : key + "." + item.key(), item.value(), place);
    }
  }
  if (value.is_null()) config.set_null(key);
  if (value.is_boolean()) config.set(key, value.get<bool>(), place);
  if (value.is_number_integer()) config.set(key, value.get<int64_t>(), place);
  if (value.is_number_float()) config.set(key, value.get<double>(), place);
  if (value.is_string()) config.set(key, value.get<std::string>(), place);
}

void check_is_model_folder(const RunFile& run) {
  const Path& folder = *run.model.from;
  std::error_code error;
  if (fs::is_regular_file(folder, error)) run.reject("model.from", "this is a file; name the folder that holds it");
  if (!fs::is_directory(folder, error)) {
    run.reject("model.from", fmt::format("there is no folder {}. Hub names are not supported: fetch the model with "
                                         "`hf download NAME --local-dir FOLDER` and name that folder",
                                         fs::absolute(folder).lexically_normal().string()));
  }
}

/// By content, since a folder in the Hugging Face cache holds links to read-only files.
void copy_if_present(const Path& from, const Path& to) {
  if (fs::exists(from)) write_file(to, MappedFile(from).bytes());
}

}  // namespace

void save_tensors(const Path& file, DType dtype, const std::vector<NamedShape>& tensors, const TensorSource& source) {
  ensure(is_float(dtype), "tensors cannot be saved as {}", name_of(dtype));
  std::vector<TensorHeader> headers;
  headers.reserve(tensors.size());
  for (const auto& [name, shape] : tensors) headers.push_back({name, dtype == DType::bf16 ? "BF16" : "F32", shape});
  SafetensorsWriter writer(file, std::move(headers));
  for (size_t index = 0; index < tensors.size(); ++index) {
    std::vector<float> values(count_of(tensors[index].shape));
    source(index, values);
    writer.append_floats(values);
  }
  writer.finish();
}

ModelFolder::ModelFolder(const RunFile& run)
    : from_(run.model.from),
      origin_(run.path.string() + ": [model]"),
      stored_json_("{}"),
      overrides_(run.model.overrides) {
  if (from_) {
    check_is_model_folder(run);
    origin_ = (*from_ / "config.json").lexically_normal().string();
    stored_json_ = read_config_json(*from_ / "config.json").dump();
  }
  for (auto& entry : overrides_) entry.key = modern_key(entry.key);
  if (merge(stored_json_, overrides_).contains("quantization_config")) {
    input_error("{}: quantization_config: quantized models are not supported; start from the unquantized one", origin_);
  }
}

Config ModelFolder::config() const {
  Config config(origin_);
  set_leaves(config, "", merge(stored_json_, overrides_), "");
  for (const auto& [key, json, place] : overrides_) set_leaves(config, key, Json::parse(json), place);
  return config;
}

void ModelFolder::reject_unread(const Config& config) const {
  std::vector<std::string> known(kDescriptiveKeys.begin(), kDescriptiveKeys.end());
  const Json stored = Json::parse(stored_json_);
  for (const std::string& key : config.unread_overrides()) {
    if (key == "dtype") config.reject(key, "types are set by training.dtype and output.dtype");
    if (std::ranges::count(kDescriptiveKeys, key.substr(0, key.find('.'))) > 0) continue;
    for (const auto& item : stored.items()) known.push_back(item.key());
    std::optional<std::string> meant = translate_foreign_key(key);
    if (!meant) meant = nearest_key(key, known);
    config.reject(key, fmt::format("the model has no use for this key{}",
                                   meant && meant != key ? fmt::format("; did you mean {}?", *meant) : ""));
  }
}

std::optional<Path> ModelFolder::tokenizer() const {
  for (const char* name : kVocabularyFiles) {
    if (from_ && fs::exists(*from_ / name)) return *from_ / name;
  }
  return std::nullopt;
}

void ModelFolder::save(const Path& folder, DType dtype, const std::vector<NamedShape>& tensors,
                       const TensorSource& source) const {
  const Path fresh = folder.string() + ".partial";
  const Path earlier = folder.string() + ".earlier";
  fs::remove_all(fresh);
  fs::create_directories(fresh);
  write_file(fresh / "config.json", exported_config(merge(stored_json_, overrides_), dtype).dump(2) + "\n");
  if (from_) {
    for (const char* name : kVocabularyFiles) copy_if_present(*from_ / name, fresh / name);
    for (const char* name : kOtherCopiedFiles) copy_if_present(*from_ / name, fresh / name);
  }
  save_tensors(fresh / "model.safetensors", dtype, tensors, source);

  // A folder cannot be renamed over another, and deleting first would leave half a model if we were stopped.
  fs::remove_all(earlier);
  if (fs::exists(folder)) fs::rename(folder, earlier);
  fs::rename(fresh, folder);
  fs::remove_all(earlier);
}

}  // namespace autosp
