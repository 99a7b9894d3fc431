// What the translation of one layer works with. Errors stick in the builder, as in an expansion.
#pragma once

#include "formats/ir/reader.h"
#include "ops/compose.h"

enum {
  // `inputs` and `outputs` have at least this many places, so that a translation need not count.
  IQ_IR_PLACES = 8
};

typedef struct iq_ir_layer {
  iq_ir_net *net;
  const iq_ir_vertex *vertex;
  const iq_xml *data;
  int64_t opset;
  const char *variant; // of its kind
  iq_value **inputs;   // null past input_count
  size_t input_count;
  iq_value **outputs;
} iq_ir_layer;

// Returns the first output, and stores any others in layer->outputs.
typedef iq_value *iq_ir_translation(iq_builder *builder, const iq_ir_layer *layer);

typedef struct iq_ir_kind {
  const char *type;
  iq_ir_translation *translate;
  size_t min_inputs;
  size_t max_inputs;
  const char *variant; // for kinds that share their function, often an operator's name
} iq_ir_kind;

// One list for each file of translations, ended by a kind with no type.
extern const iq_ir_kind iq_ir_elementwise_kinds[], iq_ir_movement_kinds[], iq_ir_indexing_kinds[],
    iq_ir_network_kinds[], iq_ir_window_kinds[], iq_ir_sampling_kinds[], iq_ir_recurrent_kinds[],
    iq_ir_signal_kinds[], iq_ir_prior_kinds[], iq_ir_detection_kinds[], iq_ir_proposal_kinds[],
    iq_ir_control_kinds[], iq_ir_state_kinds[], iq_ir_scatter_kinds[], iq_ir_generator_kinds[];

// ---- Attributes (attributes.c). A malformed one fails the builder. ----

typedef struct iq_ir_integers {
  const int64_t *items;
  size_t count;
} iq_ir_integers;

// For a `fallback`: the attribute must be there.
#define IQ_IR_REQUIRED INT64_MIN

int64_t iq_ir_integer(const iq_ir_layer *layer, const char *name, int64_t fallback);
double iq_ir_real(const iq_ir_layer *layer, const char *name, double fallback);
bool iq_ir_flag(const iq_ir_layer *layer, const char *name, bool fallback);

// The same as a node's attribute of that name.
#define IQ_IR_INT(layer, name, fallback) IQ_INT(name, iq_ir_integer(layer, name, fallback))
#define IQ_IR_FLOAT(layer, name, fallback) IQ_FLOAT(name, (float)iq_ir_real(layer, name, fallback))
#define IQ_IR_FLAG(layer, name, fallback) IQ_INT(name, iq_ir_flag(layer, name, fallback))

// An absent list is empty.
iq_ir_integers iq_ir_list(const iq_ir_layer *layer, const char *name);
iq_attribute iq_ir_reals(const iq_ir_layer *layer, const char *name);

// The position of the attribute's value among `options`, which end with null, ignoring case. The
// first is the default.
size_t iq_ir_choose(const iq_ir_layer *layer, const char *name, const char *const *options);
#define iq_ir_choice(layer, name, ...)                                                             \
  iq_ir_choose((layer), (name), (const char *const[]){__VA_ARGS__, NULL})

// The type in which values of the named type are held.
iq_type iq_ir_held_type(const iq_ir_layer *layer, const char *name, iq_type fallback);

// ---- Operands (operands.c) ----

// Whether the value, which may be null, is a constant with one element.
bool iq_ir_is_number(const iq_value *value, double *out_number);

// The elements of a list that must be known while reading, and no longer than IQ_MAX_RANK.
iq_shape iq_ir_known_list(iq_builder *builder, const char *what, const iq_value *value);

// The only element of a list that must be known while reading.
int64_t iq_ir_known_integer(iq_builder *builder, const char *what, const iq_value *value);

// Counts a negative axis from the end. If it is out of range, fails and returns 0.
int iq_ir_axis(iq_builder *builder, int64_t axis, int rank);

// The length of a list, which must be known while reading and at most `most`.
int iq_ir_length(iq_builder *builder, const char *what, const iq_value *list, int most);

// Integers of any type, or a single one, as an i64 vector. Null stays null.
iq_value *iq_ir_emit_vector(iq_builder *builder, iq_value *value);

// An open size counts as 0, and an unknown rank as a scalar's.
iq_value *iq_ir_emit_zeros(iq_builder *builder, iq_type type, iq_shape shape);

// The i64 vector from `start` up to `end`, which have one element each.
iq_value *iq_ir_emit_range(iq_builder *builder, iq_value *start, iq_value *end);

// Slice, by an IR layer's start, stop, step and axes, of which the last may be null.
iq_value *iq_ir_emit_slice(iq_builder *builder, iq_value *data, iq_value *const *bounds);

// Gather, with zeros for an index that is out of range.
iq_value *iq_ir_emit_lookup(iq_builder *builder, iq_value *data, iq_value *indices, int64_t axis);

// Puts negative indices out of range, where they would otherwise count from the end.
iq_value *iq_ir_emit_unwrapped(iq_builder *builder, iq_value *indices);

// For each value, how many of `sorted` are less than it, or with `counts_equals` not greater.
iq_value *iq_ir_emit_search(iq_builder *builder, iq_value *sorted, iq_value *values,
                            bool counts_equals);

// Div, except that a quotient of integers is rounded down.
iq_value *iq_ir_emit_floor_division(iq_builder *builder, iq_value *dividend, iq_value *divisor);
