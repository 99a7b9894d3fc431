#include "ops/text/text.h"

#include <stdlib.h>

#include "base/os/text.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "ops/registry.h"
#include "ops/walk.h"

iq_value *iq_emit_strings(iq_builder *builder, const char *const *strings, size_t count) {
  iq_value *list = iq_emit_constant(builder, &(iq_view){IQ_TEXT, {1, {(int64_t)count}}});
  for (size_t i = 0; !builder->status && i < count; i++) {
    builder->status =
        iq_text_set(&list->view, (int64_t)i, (iq_text){strings[i], strlen(strings[i])});
  }
  return builder->status ? iq_builder_fail(builder, NULL) : list;
}

iq_status *iq_require_strings(const iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    if (node->inputs[i]->view.type != IQ_TEXT) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s but must be strings", i,
                      iq_type_name(node->inputs[i]->view.type));
    }
  }
  return NULL;
}

// ---- Pairs ----

static iq_status *infer_pairs(const iq_node *node) {
  const iq_shape *a = &node->inputs[0]->view.shape;
  const iq_shape *b = &node->inputs[1]->view.shape;
  iq_view *output = &node->outputs[0]->view;
  output->type = iq_node_is(node, "StringConcat") ? IQ_TEXT : IQ_BOOL;
  IQ_TRY(iq_require_strings(node));
  return a->rank < 0 || b->rank < 0 ? NULL : iq_shape_broadcast(a, b, &output->shape);
}

static iq_status *join(iq_text first, iq_text second, iq_text_writer *writer, int64_t index) {
  IQ_TRY(iq_text_write(writer, index, (iq_text){NULL, first.size + second.size}));
  char *joined = iq_view_items(writer->strings)[index]->view.data;
  memcpy(joined, first.data, first.size);
  memcpy(joined + first.size, second.data, second.size);
  return NULL;
}

static iq_status *combine_pairs(const iq_computation *computation) {
  const iq_view *a = &computation->inputs[0]->view;
  const iq_view *b = &computation->inputs[1]->view;
  iq_shape shape;
  IQ_TRY(iq_shape_broadcast(&a->shape, &b->shape, &shape));
  IQ_TRY(iq_create_output(computation, 0, shape));
  const iq_view *output = &computation->outputs[0]->view;
  iq_text_writer writer = {output};
  iq_walk walks[2];
  iq_walk_begin_broadcast(&walks[0], &a->shape, &shape);
  iq_walk_begin_broadcast(&walks[1], &b->shape, &shape);
  int64_t count = iq_shape_count(&shape);
  bool broadcasts = iq_view_count(a) != count || iq_view_count(b) != count;
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    iq_text first = iq_text_at(a, broadcasts ? iq_walk_next(&walks[0]) : i);
    iq_text second = iq_text_at(b, broadcasts ? iq_walk_next(&walks[1]) : i);
    if (output->type == IQ_TEXT) {
      IQ_TRY(join(first, second, &writer, i));
    } else {
      ((uint8_t *)output->data)[i] = iq_text_equal(first, second);
    }
  }
  return NULL;
}

// ---- StringSplit ----

static iq_status *add_axis(iq_shape *shape, int64_t size) {
  if (shape->rank == IQ_MAX_RANK) {
    return iq_error(IQ_UNSUPPORTED, "the result would have more than %d axes", IQ_MAX_RANK);
  }
  shape->dims[shape->rank++] = size;
  return NULL;
}

static iq_status *infer_split(const iq_node *node) {
  IQ_TRY(iq_require_strings(node));
  if (node->output_count != 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "it needs two outputs");
  }
  iq_shape *parts = &node->outputs[0]->view.shape;
  *parts = node->inputs[0]->view.shape;
  node->outputs[1]->view = (iq_view){IQ_I64, *parts};
  return parts->rank < 0 ? NULL : add_axis(parts, IQ_UNKNOWN);
}

static iq_text without_spaces(iq_text text) {
  while (text.size > 0 && text.data[0] == ' ') {
    text = (iq_text){text.data + 1, text.size - 1};
  }
  while (text.size > 0 && text.data[text.size - 1] == ' ') {
    text.size--;
  }
  return text;
}

typedef struct split_rule {
  int64_t most_splits;
  iq_text delimiter;
  bool merges; // runs of spaces count as one, and those at the ends as none
} split_rule;

static split_rule split_rule_of(iq_attributes attributes) {
  const char *delimiter = iq_attribute_string(attributes, "delimiter", "");
  bool merges = *delimiter == '\0';
  return (split_rule){iq_attribute_int(attributes, "maxsplit", -1),
                      merges ? (iq_text){" ", 1} : (iq_text){delimiter, strlen(delimiter)}, merges};
}

static const char *find(iq_text text, iq_text sought) {
  return sought.size == 1 ? memchr(text.data, *sought.data, text.size)
                          : memmem(text.data, text.size, sought.data, sought.size);
}

// Counts a string's parts, and with `parts`, stores them from `first` on.
static iq_status *split_one(const split_rule *rule, iq_text rest, iq_text_writer *parts,
                            int64_t first, int64_t *out_count) {
  rest = rule->merges ? without_spaces(rest) : rest;
  *out_count = 0;
  for (bool goes_on = rest.size > 0; goes_on; ++*out_count) {
    const char *end = *out_count == rule->most_splits ? NULL : find(rest, rule->delimiter);
    iq_text part = {rest.data, end ? (size_t)(end - rest.data) : rest.size};
    IQ_TRY(parts ? iq_text_write(parts, first + *out_count, part) : NULL);
    goes_on = end != NULL;
    size_t taken = part.size + (end ? rule->delimiter.size : 0);
    rest = (iq_text){rest.data + taken, rest.size - taken};
    rest = rule->merges ? without_spaces(rest) : rest;
  }
  return NULL;
}

static iq_status *split(const iq_computation *computation) {
  const iq_view *strings = &computation->inputs[0]->view;
  const split_rule rule = split_rule_of(computation->node->attributes);
  IQ_TRY(iq_create_output(computation, 1, strings->shape));
  int64_t *counts = computation->outputs[1]->view.data;
  int64_t most = 0;
  for (int64_t i = 0; i < iq_view_count(strings); i++) {
    IQ_TRY(split_one(&rule, iq_text_at(strings, i), NULL, 0, &counts[i]));
    most = iq_max(most, counts[i]);
  }
  iq_shape shape = strings->shape;
  IQ_TRY(add_axis(&shape, most));
  IQ_TRY(iq_create_output(computation, 0, shape));
  iq_text_writer parts = {&computation->outputs[0]->view};
  for (int64_t i = 0; i < iq_view_count(strings); i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    IQ_TRY(split_one(&rule, iq_text_at(strings, i), &parts, i * most, &counts[i]));
  }
  return NULL;
}

// ---- StringNormalizer ----

typedef enum case_change {
  KEEP,
  LOWER,
  UPPER
} case_change;

static iq_status *read_case_change(const iq_node *node, case_change *out_change) {
  const char *action = iq_attribute_string(node->attributes, "case_change_action", "NONE");
  *out_change = !strcmp(action, "LOWER") ? LOWER : !strcmp(action, "UPPER") ? UPPER : KEEP;
  if (!*out_change && strcmp(action, "NONE") != 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "\"%s\" is not LOWER, UPPER or NONE", action);
  }
  return NULL;
}

static iq_status *check_words(const iq_shape *shape) {
  if (shape->rank == 0 || shape->rank > 2 || (shape->rank == 2 && shape->dims[0] > 1)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must be one row of words",
                    iq_shape_format(shape).text);
  }
  return NULL;
}

static iq_status *infer_normalize(const iq_node *node) {
  IQ_TRY(iq_require_strings(node));
  IQ_TRY(check_words(&node->inputs[0]->view.shape));
  const char *locale = iq_attribute_string(node->attributes, "locale", "");
  if (!strncmp(locale, "tr", 2) || !strncmp(locale, "az", 2)) {
    return iq_error(IQ_UNSUPPORTED, "the locale \"%s\" has rules of its own for case", locale);
  }
  int rank = node->inputs[0]->view.shape.rank;
  node->outputs[0]->view.shape = (iq_shape){rank, {rank == 2 ? 1 : IQ_UNKNOWN, IQ_UNKNOWN}};
  return read_case_change(node, &(case_change){KEEP});
}

// The result is in the arena.
static iq_status *change_case(iq_arena *arena, case_change change, iq_text *text) {
  char *changed = iq_arena_allocate(arena, text->size, IQ_UTF8_MOST_BYTES);
  size_t size = 0;
  if (!changed) {
    return iq_out_of_memory();
  }
  for (size_t done = 0; done < text->size;) {
    // ASCII stays ASCII, in every locale that is accepted.
    if ((unsigned char)text->data[done] < 0x80) {
      int own = (unsigned char)text->data[done++];
      bool changes = (unsigned)(own - (change == LOWER ? 'A' : 'a')) <= 'z' - 'a';
      changed[size++] = (char)(changes ? own ^ ('a' - 'A') : own);
      continue;
    }
    uint32_t code = 0;
    size_t length = iq_utf8_read(text->data + done, text->size - done, &code);
    if (length == 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "a word is not UTF-8");
    }
    code = iq_character_in_case(code, change == UPPER);
    if (code == 0) {
      return iq_error(IQ_SYSTEM_ERROR, "cannot load the system's tables of Unicode");
    }
    size += iq_utf8_write(code, changed + size);
    done += length;
  }
  *text = (iq_text){changed, size};
  return NULL;
}

static iq_status *index_stop_words(const iq_node *node, bool folds, iq_arena *arena,
                                   iq_table *table) {
  const iq_attribute *list = iq_attribute_find(node->attributes, "stopwords", IQ_ATTRIBUTE_STRINGS);
  for (size_t i = 0; list && i < list->count; i++) {
    const char *string = ((const char *const *)list->data)[i];
    iq_text word = {string, strlen(string)};
    IQ_TRY(folds ? change_case(arena, LOWER, &word) : NULL);
    IQ_TRY(iq_table_intern(table, arena, word.data, word.size, table) ? NULL : iq_out_of_memory());
  }
  return NULL;
}

static iq_status *normalize_with(const iq_computation *computation, iq_arena *arena) {
  const iq_node *node = computation->node;
  const iq_view *words = &computation->inputs[0]->view;
  bool folds = iq_attribute_int(node->attributes, "is_case_sensitive", 0) == 0;
  case_change change = KEEP;
  iq_table stop_words = {0};
  IQ_TRY(check_words(&words->shape));
  IQ_TRY(read_case_change(node, &change));
  IQ_TRY(index_stop_words(node, folds, arena, &stop_words));
  iq_text *kept = iq_arena_allocate(arena, (size_t)iq_view_count(words), sizeof *kept);
  if (!kept) {
    return iq_out_of_memory();
  }
  int64_t count = 0;
  for (int64_t i = 0; i < iq_view_count(words); i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    iq_text key = kept[count] = iq_text_at(words, i);
    IQ_TRY(folds && stop_words.count ? change_case(arena, LOWER, &key) : NULL);
    IQ_TRY(change ? change_case(arena, change, &kept[count]) : NULL);
    count += !iq_table_find(&stop_words, key.data, key.size);
  }
  iq_shape shape = {words->shape.rank, {1}};
  shape.dims[shape.rank - 1] = iq_max(count, 1);
  IQ_TRY(iq_create_output(computation, 0, shape));
  iq_text_writer writer = {&computation->outputs[0]->view};
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(iq_text_write(&writer, i, kept[i]));
  }
  return NULL;
}

static iq_status *normalize(const iq_computation *computation) {
  iq_arena arena = {0};
  iq_status *status = normalize_with(computation, &arena);
  iq_arena_free(&arena);
  return status;
}

static const iq_op ops[] = {
    IQ_DYNAMIC_OP("StringConcat", 2, 2, 1, infer_pairs, combine_pairs),
    IQ_DYNAMIC_OP("StringNormalizer", 1, 1, 1, infer_normalize, normalize),
    IQ_DYNAMIC_OP("StringSplit", 1, 1, 2, infer_split, split),
    IQ_DYNAMIC_OP("inferq.EqualStrings", 2, 2, 1, infer_pairs, combine_pairs),
};

const iq_op_family iq_text_ops = IQ_OP_FAMILY(ops);
