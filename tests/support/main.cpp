#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

// NOLINTNEXTLINE(bugprone-exception-escape): only if Catch2 cannot start, and then the program should fail
int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
