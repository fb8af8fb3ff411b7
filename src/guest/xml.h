#pragma once

#include <absl/strings/str_cat.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <pugixml.hpp>
#include <string>
#include <vector>

#include "gpupart/base/status.h"

// Reads XML strictly, and edits it without disturbing the rest of the text.
namespace gpupart::guest {

// Keeps comments and white space. Fails with kInvalidRequest on XML that is malformed, has a
// DOCTYPE or is past the limits.
absl::Status ParseXml(absl::string_view text, pugi::xml_document& document);

// UTF-8 with LF line ends, and with single quotes as libvirt writes them.
std::string SerializeXml(const pugi::xml_document& document);

// A whole number as libvirt reads it; nothing if it is not one. Base 0 also takes 0x and octal.
std::optional<uint64_t> ParseNumber(absl::string_view text, int base = 10);

bool AttributeIs(pugi::xml_node element, const char* name, absl::string_view value);

// A copy of the list, so that the caller can remove them.
std::vector<pugi::xml_node> ChildElements(pugi::xml_node parent);

// The children with this name in this namespace, whatever their prefix.
std::vector<pugi::xml_node> ChildrenInNamespace(pugi::xml_node parent, absl::string_view uri,
                                                absl::string_view local_name);

struct Attribute {
  Attribute(const char* attribute_name, const absl::AlphaNum& attribute_value)
      : name(attribute_name), value(attribute_value.Piece()) {}

  const char* name;
  std::string value;
};
using Attributes = std::initializer_list<Attribute>;

// Returns `element`.
pugi::xml_node SetAttributes(pugi::xml_node element, Attributes attributes);

// These indent the new element like its neighbours. Removing it and adding it again gives the same
// text.
pugi::xml_node AppendElement(pugi::xml_node parent, const std::string& name,
                             Attributes attributes = {});
pugi::xml_node InsertElementBefore(pugi::xml_node sibling, const std::string& name);

// Does nothing to a null node.
void RemoveElement(pugi::xml_node element);
void RemoveChildren(pugi::xml_node parent, absl::string_view name);
// Unless it holds anything but white space.
void RemoveIfEmpty(pugi::xml_node element);

}  // namespace gpupart::guest
