#include "formats/ir/xml.h"

#include <expat.h>
#include <string.h>

enum {
  // The largest language models have a few tens of megabytes.
  MOST_MEBIBYTES = 256,
  // Each nested body takes three levels.
  MOST_DEPTH = 64,
  // Keeps a search among them short. No layer has more than about 20.
  MOST_ATTRIBUTES = 64,
  // Room for any size, with some spaces around it.
  TEXT_BYTES = 64
};

typedef struct parsing {
  XML_Parser parser;
  iq_arena *arena;
  iq_xml *open;  // the innermost element that has not ended
  iq_xml **link; // where the next element goes
  int depth;
  int size_depth; // of the open <dim> whose text is kept, or 0
  size_t text_length;
  char text[TEXT_BYTES];
  iq_status *status;
} parsing;

static void give_up(parsing *state, iq_status *status) {
  state->status = status;
  XML_StopParser(state->parser, XML_FALSE);
}

// Other sizes than the outputs' are inferred again, and they are half of a file's elements.
static bool is_skipped(const parsing *state, const char *tag) {
  return state->depth > 1 && state->depth != state->size_depth && strcmp(tag, "dim") == 0;
}

static bool is_port_of_result(const iq_xml *element) {
  const char *type = element->parent ? iq_xml_attribute(element->parent->parent, "type") : NULL;
  return type && strcmp(type, "Result") == 0;
}

// Text comes in pieces.
static void add_text(void *user_data, const char *piece, int length) {
  parsing *state = user_data;
  if (state->text_length + (size_t)length < TEXT_BYTES) {
    memcpy(state->text + state->text_length, piece, (size_t)length);
  }
  state->text_length += (size_t)length;
}

static void start_size(parsing *state) {
  state->size_depth = state->depth;
  state->text_length = 0;
  XML_SetCharacterDataHandler(state->parser, add_text);
}

static void end_size(parsing *state, iq_xml *element) {
  state->size_depth = 0;
  XML_SetCharacterDataHandler(state->parser, NULL);
  if (state->text_length < TEXT_BYTES) {
    element->text = iq_arena_text(state->arena, state->text, state->text_length);
    if (!element->text) {
      give_up(state, iq_out_of_memory());
    }
  }
}

static iq_xml *copy_element(iq_arena *arena, const char *tag, const char **attributes) {
  size_t count = 0;
  while (attributes[count]) {
    count++;
  }
  iq_xml copy = {iq_arena_string(arena, tag), iq_arena_allocate(arena, count + 1, sizeof(char *))};
  bool copied = copy.tag && copy.attributes;
  for (size_t i = 0; copied && i < count; i++) {
    copy.attributes[i] = iq_arena_string(arena, attributes[i]);
    copied = copy.attributes[i] != NULL;
  }
  return copied ? iq_arena_copy(arena, &copy, 1, sizeof copy) : NULL;
}

static void start_element(void *user_data, const char *tag, const char **attributes) {
  parsing *state = user_data;
  if (state->status) {
    return;
  }
  if (++state->depth > MOST_DEPTH) {
    give_up(state, iq_error(IQ_UNSUPPORTED, "the XML is nested more than %d deep", MOST_DEPTH));
    return;
  }
  if (XML_GetSpecifiedAttributeCount(state->parser) > 2 * MOST_ATTRIBUTES) {
    give_up(state,
            iq_error(IQ_UNSUPPORTED, "an element has more than %d attributes", MOST_ATTRIBUTES));
    return;
  }
  if (is_skipped(state, tag)) {
    if (state->size_depth || !is_port_of_result(state->open)) {
      return;
    }
    start_size(state);
  }
  iq_xml *element = copy_element(state->arena, tag, attributes);
  if (!element) {
    give_up(state, iq_out_of_memory());
    return;
  }
  element->parent = state->open;
  *state->link = state->open = element;
  state->link = &element->first_child;
}

static void end_element(void *user_data, const char *tag) {
  parsing *state = user_data;
  if (!state->status && !is_skipped(state, tag)) {
    if (state->depth == state->size_depth) {
      end_size(state, state->open);
    }
    state->link = &state->open->next_sibling;
    state->open = state->open->parent;
  }
  state->depth--;
}

// Entities can be declared only in there, so none is ever expanded or fetched.
static void refuse_doctype(void *user_data, __attribute__((unused)) const char *name,
                           __attribute__((unused)) const char *system_id,
                           __attribute__((unused)) const char *public_id,
                           __attribute__((unused)) int has_subset) {
  give_up(user_data, iq_error(IQ_INVALID_MODEL, "the XML has a DOCTYPE, which IR never has"));
}

static iq_status *describe_failure(XML_Parser parser) {
  enum XML_Error error = XML_GetErrorCode(parser);
  if (error == XML_ERROR_NO_MEMORY) {
    return iq_out_of_memory();
  }
  bool ends_early = error == XML_ERROR_NO_ELEMENTS || error == XML_ERROR_UNCLOSED_TOKEN ||
                    error == XML_ERROR_PARTIAL_CHAR;
  return iq_error(IQ_INVALID_MODEL, "the XML is damaged at line %lu: %s",
                  (unsigned long)XML_GetCurrentLineNumber(parser),
                  ends_early ? "it ends early; the file may be truncated" : XML_ErrorString(error));
}

iq_status *iq_xml_parse(iq_arena *arena, iq_bytes bytes, const iq_xml **out_root) {
  if (bytes.size > (size_t)MOST_MEBIBYTES << 20) {
    return iq_error(IQ_UNSUPPORTED, "the XML is larger than %d MiB", MOST_MEBIBYTES);
  }
  iq_xml *root = NULL;
  parsing state = {XML_ParserCreate(NULL), arena, .link = &root};
  IQ_TRY_ALLOCATION(state.parser);
  XML_SetUserData(state.parser, &state);
  XML_SetElementHandler(state.parser, start_element, end_element);
  XML_SetStartDoctypeDeclHandler(state.parser, refuse_doctype);
  // In one piece, because expat scans a token that spans pieces again for each of them.
  enum XML_Status result = XML_Parse(state.parser, (const char *)bytes.data, (int)bytes.size, 1);
  if (result != XML_STATUS_OK && !state.status) {
    state.status = describe_failure(state.parser);
  }
  XML_ParserFree(state.parser);
  *out_root = root;
  return state.status;
}

const char *iq_xml_attribute(const iq_xml *element, const char *name) {
  for (size_t i = 0; element && element->attributes[i]; i += 2) {
    if (strcmp(element->attributes[i], name) == 0) {
      return element->attributes[i + 1];
    }
  }
  return NULL;
}

const iq_xml *iq_xml_seek(const iq_xml *element, const char *tag) {
  while (element && strcmp(element->tag, tag) != 0) {
    element = element->next_sibling;
  }
  return element;
}

const iq_xml *iq_xml_child(const iq_xml *element, const char *tag) {
  return element ? iq_xml_seek(element->first_child, tag) : NULL;
}

size_t iq_xml_count(const iq_xml *element, const char *tag) {
  size_t count = 0;
  IQ_FOR_EACH_CHILD (child, element, tag) {
    count++;
  }
  return count;
}

const iq_xml *iq_xml_following(const iq_xml *element, const iq_xml *root) {
  if (element->first_child) {
    return element->first_child;
  }
  while (element != root && !element->next_sibling) {
    element = element->parent;
  }
  return element == root ? NULL : element->next_sibling;
}
