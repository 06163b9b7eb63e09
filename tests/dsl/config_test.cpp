#include <autosp/config.h>

#include "tests/support/catch.h"

using autosp::Config;

TEST_CASE("a config error names the file that holds the value") {
  Config config("m/config.json");
  config.set("hidden_size", 0.5);
  config.set("rope.factor", int64_t{8}, "run.toml:3");
  CHECK(config.has("rope"));
  CHECK(config.unread_overrides() == std::vector<std::string>{"rope.factor"});
  CHECK(config.number("rope.factor") == 8);
  CHECK(config.unread_overrides().empty());
  CHECK_THROWS_WITH(config.size("hidden_size"), mentions("m/config.json: hidden_size = 0.5: expected a whole number"));
  CHECK_THROWS_WITH(config.text("rope.factor"), mentions("run.toml:3: rope.factor = 8: expected a string"));
  CHECK_THROWS_WITH(config.size("vocab_size"), mentions("m/config.json: vocab_size: missing"));
}
