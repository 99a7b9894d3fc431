// The outermost element: the version and the metadata.
#include <inttypes.h>
#include <stdio.h>

#include "base/os/text.h"
#include "formats/ir/ir.h"
#include "formats/ir/reader.h"

enum {
  OLDEST_VERSION = 10,
  NEWEST_VERSION = 11,
  // Each key repeats the names of the elements above it.
  KEY_BYTES = 256
};

static iq_status *read_version(const iq_xml *root, int64_t *out_version) {
  if (strcmp(root->tag, "net") != 0) {
    return iq_error(IQ_INVALID_MODEL,
                    "this is XML, but not OpenVINO IR: its root is <%.40s> and not <net>",
                    root->tag);
  }
  if (!iq_ir_parse_integer(iq_xml_attribute(root, "version"), out_version)) {
    return iq_error(IQ_INVALID_MODEL, "the IR's version is missing or not a number");
  }
  if (*out_version < OLDEST_VERSION || *out_version > NEWEST_VERSION) {
    return iq_error(IQ_UNSUPPORTED,
                    "this is IR version %" PRId64
                    " but inferq reads %d and %d; convert the original model again",
                    *out_version, OLDEST_VERSION, NEWEST_VERSION);
  }
  return NULL;
}

// `key` starts with the `length` bytes of the parents' names. The XML's depth bounds the recursion.
static bool read_metadata(iq_graph *graph, const iq_xml *parent, char *key, size_t length) {
  for (const iq_xml *entry = parent->first_child; entry; entry = entry->next_sibling) {
    const char *name = iq_xml_attribute(entry, "name");
    const char *value = iq_xml_attribute(entry, "value");
    size_t longer = length + (size_t)snprintf(key + length, KEY_BYTES - length, "%s%s",
                                              length ? "." : "", name ? name : entry->tag);
    value = strcmp(key, IQ_IR_VARIABLE_COUNT) == 0 ? NULL : value;
    if (longer < KEY_BYTES && ((value && !iq_graph_add_metadata(graph, key, value)) ||
                               !read_metadata(graph, entry, key, longer))) {
      return false;
    }
  }
  return true;
}

static bool read_description(iq_graph *graph, const iq_xml *root) {
  const char *name = iq_xml_attribute(root, "name");
  name = iq_arena_string(&graph->arena, name ? name : "");
  if (!name) {
    return false;
  }
  graph->name = name;
  const iq_xml *metadata = iq_xml_child(root, "rt_info");
  metadata = metadata ? metadata : iq_xml_child(root, "meta_data");
  char key[KEY_BYTES];
  return !metadata || read_metadata(graph, metadata, key, 0);
}

static iq_status *read_document(iq_ir_reader *reader, iq_bytes xml, iq_graph *graph) {
  const iq_xml *root = NULL;
  IQ_TRY(iq_xml_parse(&reader->arena, xml, &root));
  IQ_TRY(read_version(root, &reader->version));
  IQ_TRY(iq_ir_check_layers(reader, root));
  IQ_TRY_ALLOCATION(read_description(graph, root));
  iq_ir_net net = {reader, &(iq_builder){graph}};
  net.variable_link = &net.first_variable;
  IQ_TRY(iq_ir_link(&net, root));
  return iq_ir_read_model(&net);
}

typedef struct reading {
  const iq_source *source;
  iq_bytes xml;
  iq_graph *graph;
  iq_status *status;
} reading;

static void read_plainly(void *context) {
  reading *own = context;
  iq_ir_reader reader = {.source = own->source};
  own->status = read_document(&reader, own->xml, own->graph);
  iq_file_close(&reader.weights);
  iq_arena_free(&reader.arena);
}

iq_status *iq_ir_read(const iq_source *source, const iq_file *xml, iq_graph *graph) {
  reading own = {source, xml->bytes, graph};
  // A program's own locale could change how numbers are read and how letters compare.
  return iq_in_plain_locale(read_plainly, &own) ? own.status : iq_out_of_memory();
}
