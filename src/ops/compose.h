// Pieces that the expansions of network operators share. Errors stick in the builder.
#pragma once

#include "ops/builder.h"

// The value's rank. If that is not from `lowest` to `highest`, fails and returns `lowest`.
int iq_require_rank(iq_builder *builder, const char *what, const iq_value *value, int lowest,
                    int highest);

// The attribute "axis", by default the last. If it is out of range, fails and returns 0.
int iq_require_axis(iq_builder *builder, iq_attributes attributes, int rank);

// Fails if the condition holds, saying that `what` is not supported.
void iq_refuse(iq_builder *builder, bool condition, const char *what);

// Fails unless the condition holds. `cause` is the whole message.
void iq_require(iq_builder *builder, bool condition, const char *cause);

// An integer attribute. If it is not from `lowest` to 2^40, fails and returns `lowest`.
int64_t iq_require_int(iq_builder *builder, iq_attributes attributes, const char *name,
                       int64_t fallback, int64_t lowest);

// Entry `index` of a list attribute with `count` entries, each from `lowest` to 2^40. If the list
// is absent or wrong, the result is `lowest`.
int64_t iq_require_entry(iq_builder *builder, iq_attributes attributes, const char *name, int count,
                         int index, int64_t lowest);

// As iq_read_choice, but an error sticks in the builder and gives 0.
int iq_require_choice(iq_builder *builder, iq_attributes attributes, const char *name,
                      const char *const *choices);

// An attribute that names an element type.
iq_type iq_require_type(iq_builder *builder, iq_attributes attributes, const char *name,
                        iq_type fallback);

// A value to become an input of the builder's graph. Each size that is not a number gets a symbol
// of its own, so the shape may come from another graph.
iq_value *iq_emit_parameter(iq_builder *builder, iq_type type, iq_shape shape);

// Concat.
iq_value *iq_emit_joined(iq_builder *builder, iq_values parts, int axis);

// Reshape to the joined lists of sizes, in which 0 is a size.
iq_value *iq_emit_reshaped(iq_builder *builder, iq_value *value, iq_values sizes);

// The indices from `start` up to `end`, which are lists of one, along an axis.
iq_value *iq_emit_part(iq_builder *builder, iq_value *value, int axis, iq_value *start,
                       iq_value *end);

// Gather.
iq_value *iq_emit_gather(iq_builder *builder, iq_value *value, iq_value *indices, int64_t axis);

// One index along an axis, which the result lacks. Null stays null.
iq_value *iq_emit_item(iq_builder *builder, iq_value *value, int axis, int64_t index);

// A reduction along one axis, which the result lacks.
iq_value *iq_emit_reduced(iq_builder *builder, const char *op_name, iq_value *value, int axis);

// A 16-bit float as f32, and anything else as it is. Null stays null.
iq_value *iq_emit_widened(iq_builder *builder, iq_value *value);

// The sizes of the axes from `first` up to `end`.
iq_value *iq_emit_dims(iq_builder *builder, iq_value *value, int first, int end);

// The i64 vector from 0 up to the one element of `end`.
iq_value *iq_emit_count(iq_builder *builder, iq_value *end);

// From [batch, length, heads * size] to [batch, length, heads, size].
iq_value *iq_emit_heads(iq_builder *builder, iq_value *value, iq_value *heads);

// The list of axes from `first` up to `end`.
iq_value *iq_emit_axes(iq_builder *builder, int first, int end);

// Shapes a vector so that it broadcasts along an axis that has `following` axes after it.
iq_value *iq_emit_column(iq_builder *builder, iq_value *vector, int following);

// The value itself if the factor is 1.
iq_value *iq_emit_scaled(iq_builder *builder, iq_value *value, double factor);

// Their sum, or the one that is not null, or null.
iq_value *iq_emit_sum(iq_builder *builder, iq_value *a, iq_value *b);

// Expand of one number.
iq_value *iq_emit_filled(iq_builder *builder, iq_type type, double number, iq_value *sizes);

// Transpose.
iq_value *iq_emit_reordered(iq_builder *builder, iq_value *value, const int64_t *order, int rank);

// Exchanges the axes from `first` up to `middle` with those from `middle` up to `end`.
iq_value *iq_emit_rotated(iq_builder *builder, iq_value *value, int first, int middle, int end);

// Exchanges the last two axes, if there are two.
iq_value *iq_emit_transposed(iq_builder *builder, iq_value *value);

// The size of one axis, which may count from the end, as a list of one i64.
iq_value *iq_emit_size(iq_builder *builder, iq_value *value, int axis);

// The i64 vector from 0 up to that size.
iq_value *iq_emit_positions(iq_builder *builder, iq_value *value, int axis);

// Ones at the places along a new axis of `depth`, and zeros elsewhere.
iq_value *iq_emit_one_hot(iq_builder *builder, iq_value *places, iq_value *depth, int axis,
                          iq_type type);

// The value's elements in the shape of `model`.
iq_value *iq_emit_shaped_like(iq_builder *builder, iq_value *value, iq_value *model);

// DequantizeLinear to f32. The zero point may be null, and either parameter may be one number
// while the other lies along `axis`.
iq_value *iq_emit_dequantized(iq_builder *builder, iq_value *levels, iq_value *scale,
                              iq_value *zero_point, int axis);

// For example iq_emit_unsqueezed(builder, value, 0, -1).
#define iq_emit_unsqueezed(builder, value, ...)                                                    \
  iq_emit((builder), "Unsqueeze", (value), iq_emit_list((builder), __VA_ARGS__))

// For example iq_emit_permuted(builder, value, 0, 2, 1).
#define iq_emit_permuted(builder, value, ...)                                                      \
  iq_emit_with((builder), "Transpose", IQ_VALUES(value),                                           \
               IQ_ATTRIBUTES(IQ_INTS("perm", ((const int64_t[]){__VA_ARGS__}),                     \
                                     sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))))

// The parameters of an iq_op's `expand`, of which most use only some.
#define IQ_EXPANSION(name)                                                                         \
  static void name(iq_builder *builder, __attribute__((unused)) const iq_op *op, iq_values inputs, \
                   __attribute__((unused)) iq_attributes attributes, iq_value **outputs,           \
                   __attribute__((unused)) size_t output_count)
