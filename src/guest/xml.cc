#include "xml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>
#include <utility>

#include "characters.h"
#include "gpupart/base/text.h"
#include "gpupart/guest/guest.h"

namespace gpupart::guest {
namespace {

constexpr size_t kMaxAttributes = 256;
constexpr size_t kMaxIndent = 64;
constexpr unsigned kParseOptions = pugi::parse_full | pugi::parse_ws_pcdata | pugi::parse_fragment;
constexpr char kRemedy[] = "; correct it, or start from `virsh dumpxml --inactive`";

bool IsBlank(pugi::xml_node node) {
  return node.type() == pugi::node_pcdata && absl::StripAsciiWhitespace(node.value()).empty();
}

bool IsReference(absl::string_view name) {
  if (absl::ConsumePrefix(&name, "#")) {
    const int base = absl::ConsumePrefix(&name, "x") ? 16 : 10;
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), code, base);
    return error == std::errc() && end == name.end() && IsXmlCharacter(code);
  }
  return name == "amp" || name == "lt" || name == "gt" || name == "quot" || name == "apos";
}

bool IsEscaped(absl::string_view text) {
  for (size_t at = text.find('&'); at != text.npos; at = text.find('&', at + 1)) {
    const size_t end = text.find(';', at);
    if (end == text.npos || !IsReference(text.substr(at + 1, end - at - 1))) return false;
  }
  return !absl::StrContains(text, '<');
}

// Finds what pugixml lets through and libvirt would not, in a tree whose references are unexpanded.
class FaultFinder : public pugi::xml_tree_walker {
 public:
  bool for_each(pugi::xml_node& node) override {
    fault = FaultOf(node);
    culprit = node;
    return fault.empty();
  }

  std::string fault;
  pugi::xml_node culprit;

 private:
  static constexpr char kBadText[] = "holds a control character or text that is not UTF-8";
  static constexpr char kBadEscape[] = "has a bare & or <, or an unknown entity (write &amp;)";

  std::string FaultOf(pugi::xml_node node) {
    if (!IsXmlText(node.name()) || !IsXmlText(node.value())) return kBadText;
    switch (node.type()) {
      case pugi::node_doctype:
        return "has a DOCTYPE, which is not allowed";
      case pugi::node_declaration:
        if (seen_markup_) return "has an XML declaration after its start";
        break;
      case pugi::node_comment:
        if (absl::StrContains(node.value(), "--") || absl::EndsWith(node.value(), "-")) {
          return "has -- inside a comment";
        }
        break;
      case pugi::node_pcdata:
      case pugi::node_cdata:
        if (IsBlank(node)) return "";
        if (depth() == 0) return "has text outside the root element";
        if (node.type() == pugi::node_pcdata && !IsEscaped(node.value())) return kBadEscape;
        break;
      case pugi::node_element:
        if (depth() >= kMaxDomainXmlDepth) {
          return absl::StrCat("is nested more than ", kMaxDomainXmlDepth, " deep");
        }
        if (depth() == 0 && std::exchange(seen_root_, true)) return "has a second root element";
        if (!EnterScope(node)) {
          return absl::StrCat("has no xmlns declaration for the prefix of ", Quote(node.name()));
        }
        break;
      default:
        break;
    }
    seen_markup_ = true;
    return FaultOfAttributes(node);
  }

  // Whether the element's own prefix is declared.
  bool EnterScope(pugi::xml_node element) {
    prefixes_.resize(depth());
    prefixes_.push_back({"xml"});
    for (const pugi::xml_attribute attribute : element.attributes()) {
      absl::string_view name = attribute.name();
      if (absl::ConsumePrefix(&name, "xmlns:")) prefixes_.back().insert(name);
    }
    const absl::string_view name = element.name();
    const size_t colon = name.find(':');
    return colon == name.npos ||
           std::any_of(prefixes_.begin(), prefixes_.end(),
                       [&](const auto& scope) { return scope.contains(name.substr(0, colon)); });
  }

  static std::string FaultOfAttributes(pugi::xml_node node) {
    std::set<absl::string_view> names;
    for (const pugi::xml_attribute attribute : node.attributes()) {
      if (!IsXmlText(attribute.name()) || !IsXmlText(attribute.value())) return kBadText;
      if (!IsEscaped(attribute.value())) return kBadEscape;
      if (!names.insert(attribute.name()).second) {
        return absl::StrCat("repeats the attribute ", Quote(attribute.name()));
      }
      if (names.size() > kMaxAttributes) {
        return absl::StrCat("has an element with more than ", kMaxAttributes, " attributes");
      }
    }
    return "";
  }

  // Those declared by each open element.
  std::vector<std::set<absl::string_view>> prefixes_;
  bool seen_markup_ = false;
  bool seen_root_ = false;
};

// Offsets count the bytes of the text only if pugixml did not have to convert it.
std::string LineAt(absl::string_view text, pugi::xml_encoding encoding, ptrdiff_t offset) {
  if (encoding != pugi::encoding_utf8 || offset < 0) return "";
  const absl::string_view before = text.substr(0, offset);
  return absl::StrCat(" at line ", std::count(before.begin(), before.end(), '\n') + 1);
}

absl::string_view NamespaceOf(pugi::xml_node element, absl::string_view prefix) {
  const std::string declaration = prefix.empty() ? "xmlns" : absl::StrCat("xmlns:", prefix);
  for (; element; element = element.parent()) {
    if (const pugi::xml_attribute uri = element.attribute(declaration.c_str())) return uri.value();
  }
  return "";
}

// A line break, and the indentation of `node` if it starts a line.
std::string LineStartOf(pugi::xml_node node) {
  const pugi::xml_node before = node.previous_sibling();
  const absl::string_view space = IsBlank(before) ? before.value() : "";
  const size_t line_break = space.rfind('\n');
  return line_break == space.npos ? "\n" : std::string(space.substr(line_break, kMaxIndent));
}

pugi::xml_node WithAttributes(pugi::xml_node element, Attributes attributes) {
  for (const Attribute& attribute : attributes) SetAttribute(element, attribute);
  return element;
}

}  // namespace

absl::Status ParseXml(absl::string_view text, pugi::xml_document& document) {
  if (text.size() > kMaxDomainXmlBytes) {
    return Error(Reason::kInvalidRequest, "the domain XML has ", text.size(),
                 " bytes and the limit is ", kMaxDomainXmlBytes, "; pass one domain's definition");
  }
  const pugi::xml_parse_result raw =
      document.load_buffer(text.data(), text.size(), kParseOptions & ~pugi::parse_escapes);
  if (!raw) {
    return Error(Reason::kInvalidRequest, "the domain XML is malformed",
                 LineAt(text, raw.encoding, raw.offset), " (", raw.description(), ")", kRemedy);
  }
  // pugixml takes a NUL for the end of the text.
  if (raw.encoding == pugi::encoding_utf8 && absl::StrContains(text, '\0')) {
    return Error(Reason::kInvalidRequest, "the domain XML holds a NUL byte", kRemedy);
  }
  FaultFinder finder;
  if (!document.traverse(finder)) {
    return Error(Reason::kInvalidRequest, "the domain XML ", finder.fault,
                 LineAt(text, raw.encoding, finder.culprit.offset_debug()), kRemedy);
  }
  if (!document.load_buffer(text.data(), text.size(), kParseOptions) ||
      !document.document_element()) {
    return Error(Reason::kInvalidRequest, "the domain XML has no root element", kRemedy);
  }
  for (const pugi::xml_node node : document) {
    if (node.type() == pugi::node_declaration) node.attribute("encoding").set_value("UTF-8");
  }
  return absl::OkStatus();
}

std::string SerializeXml(const pugi::xml_document& document) {
  std::ostringstream out;
  for (const pugi::xml_node node : document) {
    if (IsBlank(node)) continue;
    node.print(out, "", pugi::format_raw | pugi::format_attribute_single_quote);
    out << '\n';
  }
  // Parsing turned line ends into LF, so a carriage return that is left came from a reference.
  return absl::StrReplaceAll(out.str(), {{"\r", "&#13;"}});
}

std::optional<uint64_t> ParseNumber(absl::string_view text, int base) {
  text = absl::StripAsciiWhitespace(text);
  if (base == 0) {
    const bool hex = absl::ConsumePrefix(&text, "0x") || absl::ConsumePrefix(&text, "0X");
    base = hex ? 16 : absl::StartsWith(text, "0") ? 8 : 10;
  }
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

bool AttributeIs(pugi::xml_node element, const char* name, absl::string_view value) {
  return element.attribute(name).value() == value;
}

std::vector<pugi::xml_node> ChildElements(pugi::xml_node parent) {
  std::vector<pugi::xml_node> elements;
  for (const pugi::xml_node child : parent) {
    if (child.type() == pugi::node_element) elements.push_back(child);
  }
  return elements;
}

std::vector<pugi::xml_node> ChildrenInNamespace(pugi::xml_node parent, absl::string_view uri,
                                                absl::string_view local_name) {
  std::vector<pugi::xml_node> elements = ChildElements(parent);
  std::erase_if(elements, [&](pugi::xml_node element) {
    absl::string_view prefix = element.name();
    if (!absl::ConsumeSuffix(&prefix, local_name)) return true;
    if (!prefix.empty() && !absl::ConsumeSuffix(&prefix, ":")) return true;
    return NamespaceOf(element, prefix) != uri;
  });
  return elements;
}

void SetAttribute(pugi::xml_node element, const Attribute& attribute) {
  pugi::xml_attribute target = element.attribute(attribute.name);
  if (!target) target = element.append_attribute(attribute.name);
  target.set_value(attribute.value.c_str());
}

pugi::xml_node AppendElement(pugi::xml_node parent, const std::string& name,
                             Attributes attributes) {
  const pugi::xml_node first =
      parent.find_child([](pugi::xml_node child) { return child.type() == pugi::node_element; });
  const std::string line_start = first ? LineStartOf(first) : LineStartOf(parent) + "  ";
  pugi::xml_node element;
  if (IsBlank(parent.last_child())) {
    element = parent.insert_child_before(name.c_str(), parent.last_child());
  } else {
    element = parent.append_child(name.c_str());
    parent.append_child(pugi::node_pcdata).set_value(LineStartOf(parent).c_str());
  }
  // White space would become part of any text that comes just before.
  if (element.previous_sibling().type() != pugi::node_pcdata) {
    parent.insert_child_before(pugi::node_pcdata, element).set_value(line_start.c_str());
  }
  return WithAttributes(element, attributes);
}

pugi::xml_node InsertElementBefore(pugi::xml_node sibling, const std::string& name,
                                   Attributes attributes) {
  pugi::xml_node parent = sibling.parent();
  const pugi::xml_node space = sibling.previous_sibling();
  const pugi::xml_node element = parent.insert_child_before(name.c_str(), sibling);
  if (IsBlank(space)) parent.insert_copy_before(space, sibling);
  return WithAttributes(element, attributes);
}

void RemoveElement(pugi::xml_node element) {
  pugi::xml_node parent = element.parent();
  if (IsBlank(element.previous_sibling())) parent.remove_child(element.previous_sibling());
  parent.remove_child(element);
}

void RemoveChildren(pugi::xml_node parent, absl::string_view name) {
  for (const pugi::xml_node child : ChildElements(parent)) {
    if (child.name() == name) RemoveElement(child);
  }
}

void RemoveIfEmpty(pugi::xml_node element) {
  if (std::all_of(element.begin(), element.end(), IsBlank)) RemoveElement(element);
}

}  // namespace gpupart::guest
