// What an export says about its tokenizer, so that transformers gives the ids that were trained.
#include "tests/support/catch.h"
#include "tests/support/programs.h"

using namespace autosp;
using namespace autosp::testing;

namespace {

struct Export {
  Export() {
    folder.write("m/config.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 16, "eos_token_id": 2,
        "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1})");
    folder.write("run.toml", R"(model = {from = "./m", init = "random"}
data.files = ["d.jsonl"]
training = {seq_len = 16, steps = 1}
hardware = {device = "cpu", threads = 1}
)");
  }

  /// Llama 2's pipeline, under a class that builds another.
  void add_tokenizer(bool normalizes_eos) const {
    Json tokenizer = Json::parse(R"({"added_tokens": [{"content": "</s>", "special": true, "lstrip": false,
        "rstrip": false, "single_word": false}], "normalizer": {"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
        "model": {"type": "BPE", "vocab": {"▁": 0, "a": 1, "</s>": 2}, "merges": []}})");
    tokenizer["added_tokens"][0]["normalized"] = normalizes_eos;
    folder.write("m/tokenizer.json", tokenizer.dump());
    folder.write("m/tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer", "split_special_tokens": true,
        "extra_special_tokens": {}, "additional_special_tokens": []})");
  }

  void train(const std::string& row, const std::string& options = "") const {
    folder.write("d.jsonl", row);
    const Outcome outcome = autosp_run(folder, "run.toml --restart " + options);
    INFO(outcome.errors);
    REQUIRE(outcome.status == 0);
  }

  Outcome preview_from_export(const std::string& row) const {
    folder.write("d.jsonl", row);
    return autosp_run(folder, "preview run.toml --json --model.from=runs/run/final --model.init=pretrained");
  }

  Json exported(const std::string& name) const { return read_json(folder / "runs/run/final" / name); }

  TemporaryFolder folder;
};

}  // namespace

TEST_CASE_METHOD(Export, "an export names the class that reads tokenizer.json as it was trained") {
  add_tokenizer(false);
  train(R"({"text": "a"})");
  CHECK(exported("tokenizer_config.json") == Json{{"tokenizer_class", "PreTrainedTokenizerFast"},
                                                  {"eos_token", "</s>"},
                                                  {"additional_special_tokens", Json::array()}});
  CHECK(contents_of(folder / "runs/run/final/tokenizer.json") == contents_of(folder / "m/tokenizer.json"));

  train(R"({"text": "a"})", "--model.model_type=qwen2");
  CHECK(exported("tokenizer_config.json").contains("auto_map"));

  // Ids were made by someone else's reading of these files.
  train(R"({"input_ids": [1, 2]})");
  CHECK(exported("tokenizer_config.json") == read_json(folder / "m/tokenizer_config.json"));
}

TEST_CASE_METHOD(Export, "an export has the pipeline that was mended for training") {
  add_tokenizer(true);
  train(R"({"text": "a"})");
  CHECK(exported("tokenizer.json")["normalizer"].is_null());
  CHECK(exported("tokenizer.json")["pre_tokenizer"]["prepend_scheme"] == "first");
  CHECK(Json::parse(preview_from_export(R"({"text": "a</s>a"})").out)["input_ids"] == Json{0, 1, 2, 1, 2});
}

TEST_CASE_METHOD(Export,
                 "a model that was trained on bytes is exported with their tokenizer, and one on ids with none") {
  folder.write("m/tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  train(R"({"text": "a b"})");
  CHECK_FALSE(exported("tokenizer_config.json").contains("eos_token"));
  CHECK(exported("tokenizer.json")["model"]["vocab"]["Ġ"] == ' ');
  CHECK(Json::parse(preview_from_export(R"({"text": "a b"})").out)["input_ids"] == Json{'a', ' ', 'b'});

  train(R"({"input_ids": [1, 2]})");
  const Outcome refused = preview_from_export(R"({"text": "a b"})");
  CHECK(refused.status == 2);
  CHECK_THAT(refused.errors, mentions("has no tokenizer.json"));
}
