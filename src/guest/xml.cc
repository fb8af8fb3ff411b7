#include "xml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <expat.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>
#include <sstream>
#include <utility>

#include "gpupart/base/text.h"
#include "gpupart/guest/guest.h"

namespace gpupart::guest {
namespace {

// Finding one attribute takes a pass over all of its element's.
constexpr size_t kMaxAttributes = 256;
constexpr size_t kMaxIndent = 64;
constexpr unsigned kParseOptions = pugi::parse_full | pugi::parse_ws_pcdata;
constexpr char kRemedy[] = "; correct it, or start from `virsh dumpxml --inactive`";

bool IsBlank(pugi::xml_node node) {
  return node.type() == pugi::node_pcdata && absl::StripAsciiWhitespace(node.value()).empty();
}

// Expat is left ignorant of namespaces, since it would copy a URI of any length for every attribute
// that has its prefix.
struct Reading {
  std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser{XML_ParserCreate("UTF-8"),
                                                                 XML_ParserFree};
  // Those that each open element declares.
  std::vector<std::set<std::string>> prefixes;
  std::string refusal;

  void Refuse(std::string why) {
    refusal = std::move(why);
    XML_StopParser(parser.get(), XML_FALSE);
  }

  // `attributes` are names and values by turns.
  void Enter(absl::string_view name, const char** attributes) {
    prefixes.emplace_back();
    if (std::ssize(prefixes) > kMaxDomainXmlDepth)
      return Refuse(absl::StrCat("nested more than ", kMaxDomainXmlDepth, " deep"));
    for (size_t i = 0; attributes[2 * i] != nullptr; ++i) {
      if (i == kMaxAttributes) return Refuse(absl::StrCat("more than ", i, " attributes"));
      absl::string_view key = attributes[2 * i];
      if (absl::ConsumePrefix(&key, "xmlns:")) prefixes.back().emplace(key);
    }
    const std::string prefix(name.substr(0, name.find(':')));
    if (prefix == name || prefix == "xml") return;
    if (std::ranges::none_of(prefixes, [&](const auto& scope) { return scope.contains(prefix); }))
      Refuse(XML_ErrorString(XML_ERROR_UNBOUND_PREFIX));
  }
};

// pugixml edits without disturbing the text, but accepts much that libvirt would not. Expat does
// not.
absl::Status RefuseIfMalformed(absl::string_view whole) {
  // A shell's here-document often starts with a blank line, which XML forbids before a declaration.
  const absl::string_view text = absl::StripLeadingAsciiWhitespace(whole);
  Reading reading;
  XML_Parser parser = reading.parser.get();
  XML_SetUserData(parser, &reading);
  XML_SetStartDoctypeDeclHandler(parser,
                                 [](void* data, const char*, const char*, const char*, int) {
                                   static_cast<Reading*>(data)->Refuse("a DOCTYPE is not allowed");
                                 });
  XML_SetElementHandler(
      parser,
      [](void* data, const char* name, const char** attributes) {
        static_cast<Reading*>(data)->Enter(name, attributes);
      },
      [](void* data, const char*) { static_cast<Reading*>(data)->prefixes.pop_back(); });
  if (XML_Parse(parser, text.data(), static_cast<int>(text.size()), XML_TRUE) == XML_STATUS_OK)
    return absl::OkStatus();

  const XML_Error error = XML_GetErrorCode(parser);
  const absl::string_view before = whole.substr(
      0, whole.size() - text.size() + std::max<XML_Index>(XML_GetCurrentByteIndex(parser), 0));
  const absl::string_view line = whole.substr(before.rfind('\n') + 1);
  return Error(Reason::kInvalidRequest, "the domain XML is malformed at line ",
               std::ranges::count(before, '\n') + 1, " (",
               reading.refusal.empty() ? XML_ErrorString(error) : reading.refusal,
               "): ", Quote(absl::StripAsciiWhitespace(line.substr(0, line.find('\n')))),
               error == XML_ERROR_INVALID_TOKEN
                   ? "; it must be UTF-8, with & written as &amp; and < as &lt;"
                   : "",
               kRemedy);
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

}  // namespace

absl::Status ParseXml(absl::string_view text, pugi::xml_document& document) {
  if (text.size() > kMaxDomainXmlBytes) {
    return Error(Reason::kInvalidRequest, "the domain XML has ", text.size(),
                 " bytes and the limit is ", kMaxDomainXmlBytes, "; pass one domain's definition");
  }
  RETURN_IF_ERROR(RefuseIfMalformed(text));
  if (const auto result =
          document.load_buffer(text.data(), text.size(), kParseOptions, pugi::encoding_utf8);
      !result) {
    return Error(Reason::kInvalidRequest, "the domain XML is not UTF-8 (", result.description(),
                 ")", kRemedy);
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

pugi::xml_node SetAttributes(pugi::xml_node element, Attributes attributes) {
  for (const auto& [name, value] : attributes) {
    if (!element.attribute(name)) element.append_attribute(name);
    element.attribute(name).set_value(value.c_str());
  }
  return element;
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
  return SetAttributes(element, attributes);
}

pugi::xml_node InsertElementBefore(pugi::xml_node sibling, const std::string& name) {
  pugi::xml_node parent = sibling.parent();
  const pugi::xml_node space = sibling.previous_sibling();
  const pugi::xml_node element = parent.insert_child_before(name.c_str(), sibling);
  if (IsBlank(space)) parent.insert_copy_before(space, sibling);
  return element;
}

void RemoveElement(pugi::xml_node element) {
  pugi::xml_node parent = element.parent();
  if (IsBlank(element.previous_sibling())) {
    parent.remove_child(element.previous_sibling());
  } else if (element.previous_sibling().type() == pugi::node_pcdata &&
             IsBlank(element.next_sibling())) {
    // It would become part of that text.
    parent.remove_child(element.next_sibling());
  }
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
