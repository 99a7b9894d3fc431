// What the files of the IR reader share.
#pragma once

#include "formats/building.h"
#include "formats/ir/xml.h"

typedef struct iq_ir_reader {
  iq_arena arena; // lasts as long as the reading
  const iq_source *source;
  int64_t version;
  iq_file weights;          // opened for the first constant
  const char *weights_name; // for messages; null until then
  size_t weights_allowance; // the bytes that constants may still take from it
} iq_ir_reader;

// A list of layers and its edges: the model, or the body of one of its layers.
typedef struct iq_ir_net {
  iq_ir_reader *reader;
  iq_builder *builder;
  struct iq_ir_vertex *vertices; // in the file's order
  size_t count;
  iq_table layers;    // by id
  iq_table ports;     // by the ids of the layer and the port
  iq_table constants; // by place, type and shape
  iq_table variables; // by id
  struct iq_ir_variable *first_variable;
  struct iq_ir_variable **variable_link; // where the next goes; null in a body
} iq_ir_net;

typedef struct iq_ir_port {
  const iq_xml *element;
  struct iq_ir_vertex *owner;
  int64_t key[3];            // the layer's id, the port's id, and 1 for an output
  const char *layout;        // may be null
  struct iq_ir_port *source; // of an input
  iq_value *value;           // of an output
  bool is_used;
} iq_ir_port;

// A layer's place in its net.
typedef struct iq_ir_vertex {
  const iq_xml *element;
  const iq_xml *data; // the child that holds its attributes, or null
  int64_t id;
  const char *name; // never null
  const char *type;
  iq_ir_port *inputs;
  size_t input_count;
  iq_ir_port *outputs;
  size_t output_count;
  size_t visited_inputs;
  struct iq_ir_vertex *waiter; // the vertex below this one on the search's stack
  bool is_started;
  struct iq_ir_vertex *back_edge; // of a loop's Parameter: the Result that feeds it
  int mappings;                   // of a body's Parameter: how many entries of the map name it
  size_t place;                   // of a loop's Result: which carried value it is, counting from 1
} iq_ir_vertex;

// A declared type. What files keep in fewer than 8 bits or in a small float is held in a wider one.
typedef struct iq_ir_type {
  const char *name;
  int bits;
  iq_type port; // IQ_TYPE_NONE if no input or output may have it
  iq_type held;
  iq_type narrow; // without a `port`: the type whose codes it has, if there is one
} iq_ir_type;

// text.c: false for null too. Spaces around the number are allowed.
bool iq_ir_parse_integer(const char *text, int64_t *out_number);

// Splits a list at its commas, where "\," is a literal one, and trims the items. Null is empty.
iq_status *iq_ir_split(iq_arena *arena, const char *text, const char ***out_items,
                       size_t *out_count);

// Open sizes and ranges become IQ_UNKNOWN.
iq_status *iq_ir_parse_shape(iq_arena *arena, const char *text, iq_shape *out_shape);

// types.c
iq_status *iq_ir_find_type(const char *name, const iq_ir_type **out_type);

// The number that a code of a type without a `port` stands for.
double iq_ir_decode(const iq_ir_type *type, uint8_t code);

// Rounds or wraps to what such a type holds. The result is still to be cast to `held`.
iq_value *iq_ir_emit_narrowed(iq_builder *builder, iq_value *value, const iq_ir_type *type);

// constants.c
iq_status *iq_ir_read_constant(iq_ir_net *net, const iq_xml *data, iq_value **out_value);

// net.c: reads the layers and edges under `element`, and adds nothing to the graph.
iq_status *iq_ir_link(iq_ir_net *net, const iq_xml *element);
bool iq_ir_vertex_is(const iq_ir_vertex *vertex, const char *type);

// Adds all that a Result needs. The outputs of the Parameter layers must have their values.
iq_status *iq_ir_add_result(iq_ir_net *net, iq_ir_vertex *result, iq_value **out_value);

// Consumes `status` and adds the layer's name and type. Null stays null.
iq_status *iq_ir_annotate(iq_status *status, const iq_ir_vertex *vertex);

// layers.c: lists every type of layer that is missing, in one error.
iq_status *iq_ir_check_layers(iq_ir_reader *reader, const iq_xml *root);

// Adds the nodes for a layer whose inputs have their values.
iq_status *iq_ir_translate(iq_ir_net *net, iq_ir_vertex *vertex);

// Adds what is assigned to the variables, and their outputs.
iq_status *iq_ir_add_variables(iq_ir_net *net);

// ports.c: the model's inputs and outputs, with all that lies between them.
iq_status *iq_ir_read_model(iq_ir_net *net);
