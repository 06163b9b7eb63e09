#include <algorithm>
#include <bit>
#include <charconv>
#include <tuple>

#include <fmt/core.h>

#include "runtime/simulator/ptx/lexer.h"
#include "runtime/simulator/ptx/syntax.h"

namespace autosp::sim::ptx {
namespace {

constexpr std::string_view kTuningDirectives[] = {
    ".reqntid", ".maxntid", ".maxnreg", ".minnctapersm", ".reqnctapercluster", ".maxclusterrank", ".explicitcluster"};

constexpr int kNewestVersion = 90;
constexpr int kDeepestNesting = 64;
constexpr size_t kLongestOrigin = 2000;
constexpr uint64_t kMostElements = uint64_t{1} << 40;

struct KnownTarget {
  std::string_view name;
  Target target;
  int since;  ///< The first ISA version that has it.
};

constexpr KnownTarget kTargets[] = {
    {"sm_70", {70}, 60}, {"sm_75", {75}, 63}, {"sm_80", {80}, 70},        {"sm_86", {86}, 71},   {"sm_87", {87}, 74},
    {"sm_89", {89}, 78}, {"sm_90", {90}, 78}, {"sm_90a", {90, true}, 80}, {"sm_100", {100}, 86}, {"sm_120", {120}, 87},
};

std::optional<Space> space_named(std::string_view directive) {
  if (directive == ".reg") return Space::reg;
  if (directive == ".global") return Space::global;
  if (directive == ".shared") return Space::shared;
  if (directive == ".local") return Space::local;
  if (directive == ".const") return Space::constant;
  if (directive == ".param") return Space::param;
  return std::nullopt;
}

/// The text between a string's quotes. Compilers write a backslash as two, and bytes outside ASCII in octal.
std::string unquoted(std::string_view literal) {
  std::string text;
  for (std::string_view rest = literal.substr(1, literal.size() - 2); !rest.empty(); rest.remove_prefix(1)) {
    uint8_t byte = rest[0];
    if (rest.starts_with("\\\\")) {
      rest.remove_prefix(1);
    } else if (byte == '\\') {
      const std::string_view digits = rest.substr(1, 3);
      rest.remove_prefix(std::from_chars(digits.begin(), digits.end(), byte, 8).ptr - digits.begin());
    }
    text += static_cast<char>(byte);
  }
  return text;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {
    // `.file` may follow the `.loc` that refers to it.
    for (size_t i = 0; i + 2 < tokens_.size(); ++i) {
      const Token& name = tokens_[i + 2];
      if (tokens_[i].text != ".file" || name.kind != Token::Kind::string) continue;
      files_[tokens_[i + 1].text] = unquoted(name.text);
    }
  }

  Module module() {
    Module module = header();
    while (peek().kind != Token::Kind::end) {
      if (annotation()) continue;
      const bool external = take(".extern");
      if (!external && !take(".visible") && !take(".weak")) take(".common");
      if (peek().text == ".entry" || peek().text == ".func") {
        Function parsed = prototype();
        if (!take(";")) {
          parsed.body = scope(0);
          module.functions.push_back(std::move(parsed));
        } else if (external) {
          module.externals.push_back(std::move(parsed));
        }
        continue;
      }
      for (Variable& variable : declaration()) {
        variable.external = external;
        module.variables.push_back(std::move(variable));
      }
    }
    if (debug_target_line_ > 0 && !has_sections_) {
      throw Error(debug_target_line_, "`.target debug` needs debug sections, and there are none");
    }
    return module;
  }

 private:
  /// The number of a `.file`, a line and a column.
  using Position = std::tuple<std::string_view, uint64_t, uint64_t>;

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    throw Error(peek().line, fmt::format("expected {}, found `{}`", wanted, peek().text));
  }

  bool take(std::string_view text) {
    if (peek().text != text) return false;
    ++position_;
    return true;
  }

  void expect(std::string_view text) {
    if (!take(text)) unexpected(fmt::format("`{}`", text));
  }

  std::string word() {
    if (peek().kind != Token::Kind::word) unexpected("a name");
    return std::string(tokens_[position_++].text);
  }

  uint64_t digits(std::string_view text, int base) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc() || end != text.end()) unexpected("a number of at most 64 bits");
    ++position_;
    return value;
  }

  uint64_t integer() {
    if (take("-")) return -unsigned_integer();
    return unsigned_integer();
  }

  uint64_t unsigned_integer() {
    std::string_view text = peek().text;
    if (text.ends_with('U')) text.remove_suffix(1);
    if (text.starts_with("0x") || text.starts_with("0X")) return digits(text.substr(2), 16);
    if (text.starts_with("0b") || text.starts_with("0B")) return digits(text.substr(2), 2);
    return digits(text, text.starts_with('0') ? 8 : 10);
  }

  Operand literal() {
    const uint64_t negative = take("-");
    if (peek().kind != Token::Kind::number) unexpected("an operand");
    const std::string_view text = peek().text;
    const char radix = text.size() > 1 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
    if (radix == 'f' && text.size() == 10) return {Operand::Kind::f32, {}, digits(text.substr(2), 16) ^ negative << 31};
    if (radix == 'd' && text.size() == 18) return {Operand::Kind::f64, {}, digits(text.substr(2), 16) ^ negative << 63};
    if (radix != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
      double value = 0;
      if (std::from_chars(text.begin(), text.end(), value).ptr != text.end()) unexpected("a number");
      ++position_;
      return {Operand::Kind::f64, {}, std::bit_cast<uint64_t>(value) ^ negative << 63};
    }
    const uint64_t value = unsigned_integer();
    return {Operand::Kind::integer, {}, negative ? -value : value};
  }

  Operand scalar() {
    Operand result{.negated = take("!")};
    if (peek().kind != Token::Kind::word && !result.negated) return literal();
    result.name = word();
    if (result.name == "WARP_SZ") return {Operand::Kind::integer, {}, 32};
    if (result.name == "generic" && take("(")) {
      result.generic = true;
      result.name = word();
      expect(")");
    }
    if (take("+") || peek().text == "-") result.value = integer();
    return result;
  }

  Operand group(Operand::Kind kind, std::string_view close, int depth) {
    if (depth > kDeepestNesting) unexpected("fewer nested brackets");
    Operand result{kind};
    if (take(close)) return result;
    do result.items.push_back(operand(depth + 1));
    while (take(","));
    expect(close);
    return result;
  }

  Operand operand(int depth = 0) {
    if (take("{")) return group(Operand::Kind::vector, "}", depth);
    if (take("[")) return group(Operand::Kind::address, "]", depth);
    if (take("(")) return group(Operand::Kind::list, ")", depth);
    Operand first = scalar();
    if (!take("|")) return first;
    return {.kind = Operand::Kind::pair, .items = {std::move(first), scalar()}};
  }

  Module header() {
    Module module;
    expect(".version");
    const std::string_view version = peek().text;
    if (peek().kind != Token::Kind::number || version.size() != 3 || version[1] != '.')
      unexpected("a version like 8.0");
    module.version = (version[0] - '0') * 10 + version[2] - '0';
    if (module.version > kNewestVersion) unexpected("a version up to 9.0");
    ++position_;
    expect(".target");
    const auto* known = std::ranges::find(kTargets, peek().text, &KnownTarget::name);
    if (known == std::end(kTargets)) unexpected("a target from sm_70 to sm_120");
    if (module.version < known->since) {
      throw Error(peek().line, fmt::format(".version {} does not have .target {}", version, known->name));
    }
    module.target = known->target;
    ++position_;
    while (take(",")) {
      if (peek().text == "debug") debug_target_line_ = peek().line;
      if (!take("debug")) expect("texmode_independent");
    }
    expect(".address_size");
    expect("64");
    return module;
  }

  Position source_position() {
    const std::string_view file = peek().text;
    unsigned_integer();
    return {file, unsigned_integer(), unsigned_integer()};
  }

  /// `.loc 1 4 2, function_name label, inlined_at 1 10 3`, where the second position is that of an earlier `.loc`.
  void location() {
    const Position position = source_position();
    const auto file = files_.find(std::get<0>(position));
    const uint64_t line = std::get<1>(position);  // 0 marks code that belongs to no line.
    origin_ = file == files_.end() || line == 0 ? "" : fmt::format("{}:{}", file->second, line);
    if (take(",")) {
      expect("function_name");
      if (!take(".debug_str")) word();
      if (take("+")) integer();
      expect(",");
      expect("inlined_at");
      const int at = peek().line;
      const auto caller = origins_.find(source_position());
      if (caller == origins_.end()) throw Error(at, "inlined_at names a position that no earlier .loc has");
      if (!caller->second.empty() && caller->second.size() < kLongestOrigin) {
        origin_ += (origin_.empty() ? "" : ", inlined at ") + caller->second;
      }
    }
    origins_[position] = origin_;
  }

  /// `.file 1 "name", time, size`, whose name the constructor has taken.
  void file() {
    unsigned_integer();
    if (peek().kind != Token::Kind::string) unexpected("a file's name in quotes");
    ++position_;
    while (take(",")) unsigned_integer();
  }

  /// Consumes a directive that does not change what the program does.
  bool annotation() {
    const Token& first = peek();
    if (take(".loc") || take(".file")) {
      first.text == ".loc" ? location() : file();
      return true;
    }
    if (!take(".pragma") && !take(".section")) return false;
    has_sections_ |= first.text == ".section";
    const std::string_view close = first.text == ".pragma" ? ";" : "}";
    while (peek().text != close && peek().kind != Token::Kind::end) ++position_;
    expect(close);
    return true;
  }

  /// The part of a declaration that comes before the name.
  Variable attributes() {
    Variable variable{.line = peek().line};
    const std::optional<Space> space = space_named(peek().text);
    if (!space) unexpected("a declaration");
    ++position_;
    variable.space = *space;
    uint64_t alignment = take(".align") ? integer() : 0;
    variable.elements = take(".v2") ? 2 : take(".v4") ? 4 : 1;
    const std::optional<Type> type = type_named(peek().text.substr(1));
    if (!type || (*type == Type::pred && *space != Space::reg)) unexpected("a type");
    ++position_;
    variable.type = *type;
    if (alignment == 0) alignment = std::max<uint64_t>(variable.bytes(), 1);
    if (!std::has_single_bit(alignment) || alignment > 65536) unexpected("an alignment that is a small power of two");
    variable.alignment = alignment;
    if (take(".ptr")) {
      const std::optional<Space> pointee = space_named(peek().text);
      if (pointee) ++position_;
      variable.global_pointer = pointee.value_or(Space::global) == Space::global;
      if (take(".align")) integer();
    }
    return variable;
  }

  static void flatten(Operand value, std::vector<Operand>& into) {
    if (value.kind != Operand::Kind::vector) return into.push_back(std::move(value));
    for (Operand& item : value.items) flatten(std::move(item), into);
  }

  Variable declarator(Variable variable) {
    variable.name = word();
    if (take("<")) {
      variable.range = integer();
      expect(">");
    }
    while (take("[")) {
      const uint64_t extent = peek().text == "]" ? 0 : integer();
      if (extent > kMostElements / std::max<uint64_t>(variable.elements, 1)) unexpected("a smaller array");
      variable.elements *= extent;
      expect("]");
    }
    if (take("=")) flatten(operand(), variable.initializer);
    if (variable.elements == 0) variable.elements = variable.initializer.size();
    if (variable.initializer.size() > variable.elements) unexpected("no more initial values than elements");
    return variable;
  }

  std::vector<Variable> declaration() {
    const Variable common = attributes();
    std::vector<Variable> variables;
    do variables.push_back(declarator(common));
    while (take(","));
    expect(";");
    return variables;
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> variables;
    if (!take("(") || take(")")) return variables;
    do variables.push_back(declarator(attributes()));
    while (take(","));
    expect(")");
    return variables;
  }

  Function prototype() {
    Function function{.line = peek().line, .entry = take(".entry")};
    if (!function.entry) {
      expect(".func");
      function.results = parameters();
    }
    function.name = word();
    function.parameters = parameters();
    origin_.clear();
    while (peek().kind == Token::Kind::directive) {
      if (annotation() || take(".noreturn")) continue;
      const std::string_view name = peek().text;
      if (!std::ranges::any_of(kTuningDirectives, [&](std::string_view known) { return take(known); }))
        unexpected("`{`");
      auto& values = function.tuning[std::string(name)];
      if (name == ".explicitcluster") continue;
      do values.push_back(integer());
      while (take(","));
    }
    return function;
  }

  Label label() {
    Label label{.line = peek().line, .name = word()};
    expect(":");
    if (!take(".branchtargets")) return label;
    do label.targets.push_back(word());
    while (take(","));
    expect(";");
    return label;
  }

  Instruction instruction() {
    Instruction result{.line = peek().line, .origin = origin_};
    const char* start = peek().text.data();
    if (take("@")) result.guard = scalar();
    if (peek().kind != Token::Kind::word) unexpected("an instruction");
    const std::string name = word();
    size_t dot = name.find('.');
    result.opcode = name.substr(0, dot);
    while (dot != std::string::npos) {
      const size_t begin = dot + 1;
      dot = name.find('.', begin);
      result.modifiers.push_back(name.substr(begin, dot - begin));
    }
    if (peek().text != ";") {
      do result.operands.push_back(operand());
      while (take(","));
    }
    const char* end = peek().text.data();
    expect(";");
    for (const char c : std::string_view(start, end)) {
      if (c > ' ' || !result.text.ends_with(' ')) result.text += std::max(c, ' ');
    }
    return result;
  }

  Scope scope(int depth) {
    if (depth > kDeepestNesting) unexpected("fewer nested blocks");
    Scope statements;
    expect("{");
    while (!take("}")) {
      if (annotation()) continue;
      if (peek().text == "{") {
        statements.push_back({scope(depth + 1)});
      } else if (peek().kind == Token::Kind::directive) {
        for (Variable& variable : declaration()) statements.push_back({std::move(variable)});
      } else if (peek(1).text == ":") {
        statements.push_back({label()});
      } else {
        statements.push_back({instruction()});
      }
    }
    return statements;
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  std::map<std::string_view, std::string> files_;
  std::map<Position, std::string> origins_;  ///< Of the latest `.loc` at each.
  std::string origin_;
  int debug_target_line_ = 0;
  bool has_sections_ = false;
};

}  // namespace

Call call_of(const Instruction& instruction) {
  const std::vector<Operand>& operands = instruction.operands;
  const auto name = std::ranges::find(operands, Operand::Kind::name, &Operand::kind);
  if (name == operands.end()) throw Error(instruction.line, "`" + instruction.text + "`: it names no function");
  Call call{.callee = name->name};
  if (name != operands.begin()) call.results = operands.front().items;
  if (name + 1 != operands.end()) call.arguments = name[1].items;
  return call;
}

Module parse(std::string_view text) { return Parser(text).module(); }

}  // namespace autosp::sim::ptx
