// The operators that apply regular expressions.
#include <inttypes.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "ops/registry.h"
#include "ops/text/regex.h"
#include "ops/text/text.h"
#include "ops/walk.h"

static iq_status *check_pattern(const char *pattern) {
  iq_regex *regex = NULL;
  iq_status *status = iq_regex_create(pattern, NULL, &regex);
  iq_regex_free(regex);
  return status;
}

// ---- RegexFullMatch ----

static iq_status *infer_match(const iq_node *node) {
  node->outputs[0]->view = (iq_view){IQ_BOOL, node->inputs[0]->view.shape};
  IQ_TRY(iq_require_strings(node));
  return check_pattern(iq_attribute_string(node->attributes, "pattern", ""));
}

static iq_status *match(const iq_computation *computation) {
  const iq_view *strings = &computation->inputs[0]->view;
  const char *pattern = iq_attribute_string(computation->node->attributes, "pattern", "");
  iq_regex *regex = NULL;
  IQ_TRY(iq_create_output(computation, 0, strings->shape));
  IQ_TRY(iq_regex_create(pattern, computation->stop, &regex));
  bool *matches = computation->outputs[0]->view.data;
  iq_status *status = NULL;
  for (int64_t i = 0, count = iq_view_count(strings); !status && i < count; i++) {
    status = iq_computation_poll(computation, i);
    status = status ? status : iq_regex_matches_whole(regex, iq_text_at(strings, i), &matches[i]);
  }
  iq_regex_free(regex);
  return status;
}

// ---- Tokenizer ----

typedef enum method {
  TAKES_CHARACTERS,
  TAKES_MATCHES,
  SPLITS_AT_MATCHES,
} method;

typedef struct settings {
  method method;
  const char *const *patterns; // each is applied to what the one before has left
  size_t pattern_count;
  int64_t least_characters;
} settings;

typedef struct token {
  iq_text text;
  int64_t row;
} token;

// In the order of their rows.
typedef struct tokens {
  iq_arena arena;
  token *items;
  size_t count;
} tokens;

static iq_status *read_settings(iq_attributes attributes, settings *out) {
  const iq_attribute *separators =
      iq_attribute_find(attributes, "separators", IQ_ATTRIBUTE_STRINGS);
  const iq_attribute *expression = iq_attribute_find(attributes, "tokenexp", IQ_ATTRIBUTE_STRING);
  if (separators ? separators->count == 0 : !expression || !*(const char *)expression->data) {
    return iq_error(IQ_INVALID_ARGUMENT, "it needs separators or tokenexp");
  }
  *out = separators ? (settings){SPLITS_AT_MATCHES, separators->data, separators->count}
                    : (settings){TAKES_MATCHES, (const char *const *)&expression->data, 1};
  if (out->pattern_count == 1 && strcmp(out->patterns[0], separators ? "" : ".") == 0) {
    out->method = TAKES_CHARACTERS;
  }
  out->least_characters = iq_attribute_int(attributes, "mincharnum", 1);
  if (out->least_characters < 1 || (out->method == TAKES_CHARACTERS && out->least_characters > 1)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "mincharnum must be positive, and 1 if the tokens are single characters");
  }
  return NULL;
}

static iq_status *shape_tokens(const iq_shape *strings, int64_t width, iq_shape *out_shape) {
  if (strings->rank == 0 || strings->rank > 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must have one or two axes",
                    iq_shape_format(strings).text);
  }
  *out_shape = *strings;
  if (strings->rank > 0) {
    out_shape->dims[out_shape->rank++] = width;
  }
  return NULL;
}

static iq_status *infer_tokens(const iq_node *node) {
  settings given;
  IQ_TRY(iq_require_strings(node));
  IQ_TRY(read_settings(node->attributes, &given));
  for (size_t i = 0; i < given.pattern_count; i++) {
    IQ_TRY(check_pattern(given.patterns[i]));
  }
  return shape_tokens(&node->inputs[0]->view.shape, IQ_UNKNOWN, &node->outputs[0]->view.shape);
}

static iq_status *add_token(tokens *list, iq_text text, int64_t row) {
  list->items = iq_arena_grow(&list->arena, list->items, list->count, sizeof *list->items);
  IQ_TRY_ALLOCATION(list->items);
  list->items[list->count++] = (token){text, row};
  return NULL;
}

static bool is_long_enough(const settings *given, iq_text text) {
  return given->least_characters == 1
             ? text.size > 0
             : iq_utf8_count(text.data, text.size) >= given->least_characters;
}

// The length of the character at `start`. The end counts as one, so that a search gets past it.
static size_t step_at(iq_text text, size_t start) {
  return start < text.size ? iq_utf8_length(text.data + start, text.size - start) : 1;
}

static iq_status *cut(const iq_computation *computation, const settings *given, iq_regex *regex,
                      token whole, tokens *parts) {
  iq_text text = whole.text;
  for (size_t start = 0, turn = 1; start < text.size; turn++) {
    IQ_TRY(iq_computation_poll(computation, (int64_t)turn));
    iq_text found = {text.data + start, step_at(text, start)};
    IQ_TRY(regex ? iq_regex_find(regex, text, start, &found) : NULL);
    size_t first = found.data ? (size_t)(found.data - text.data) : text.size;
    bool splits = given->method == SPLITS_AT_MATCHES;
    iq_text part = splits ? (iq_text){text.data + start, first - start} : found;
    bool keeps = is_long_enough(given, part);
    IQ_TRY(keeps ? add_token(parts, part, whole.row) : NULL);
    start = first + (found.size > 0 && (keeps || splits) ? found.size : step_at(text, first));
  }
  return NULL;
}

// Replaces the tokens with their parts.
static iq_status *apply_pattern(const iq_computation *computation, const settings *given,
                                const char *pattern, tokens *list) {
  iq_regex *regex = NULL;
  if (given->method != TAKES_CHARACTERS) {
    IQ_TRY(iq_regex_create(pattern, computation->stop, &regex));
  }
  tokens parts = {0};
  iq_status *status = NULL;
  for (size_t i = 0; !status && i < list->count; i++) {
    status = iq_computation_poll(computation, (int64_t)i);
    status = status ? status : cut(computation, given, regex, list->items[i], &parts);
  }
  iq_regex_free(regex);
  iq_arena_free(&list->arena);
  *list = parts;
  return status;
}

static int64_t longest_row(const tokens *list) {
  int64_t longest = 0;
  for (size_t i = 0, first = 0; i < list->count; i++) {
    first = list->items[i].row == list->items[first].row ? first : i;
    longest = iq_max(longest, (int64_t)(i + 1 - first));
  }
  return longest;
}

// Fills the places that are still empty, which all share one string.
static iq_status *pad_rows(const iq_computation *computation, const iq_view *output) {
  const char *pad = iq_attribute_string(computation->node->attributes, "pad_value", "");
  iq_tensor **items = iq_view_items(output);
  iq_tensor *shared = NULL;
  for (int64_t i = 0, count = iq_view_count(output); *pad && i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    if (!items[i] && shared) {
      items[i] = iq_tensor_retain(shared);
    } else if (!items[i]) {
      IQ_TRY(iq_text_set(output, i, (iq_text){pad, strlen(pad)}));
      shared = items[i];
    }
  }
  return NULL;
}

// With "mark", the control characters for the start and the end of text enclose each row.
static iq_status *write_rows(const iq_computation *computation, const tokens *list) {
  const iq_view *strings = &computation->inputs[0]->view;
  bool marks = list->count > 0 && iq_attribute_int(computation->node->attributes, "mark", 0);
  int64_t width = longest_row(list) + (marks ? 2 : 0);
  iq_shape shape;
  IQ_TRY(shape_tokens(&strings->shape, width, &shape));
  IQ_TRY(iq_create_output(computation, 0, shape));
  const iq_view *output = &computation->outputs[0]->view;
  iq_text_writer writer = {output};
  size_t next = 0;
  for (int64_t row = 0, rows = iq_view_count(strings); row < rows; row++) {
    int64_t place = row * width;
    IQ_TRY(marks ? iq_text_write(&writer, place++, (iq_text){"\x02", 1}) : NULL);
    for (; next < list->count && list->items[next].row == row; next++) {
      IQ_TRY(iq_computation_poll(computation, (int64_t)next));
      IQ_TRY(iq_text_write(&writer, place++, list->items[next].text));
    }
    IQ_TRY(marks ? iq_text_write(&writer, place, (iq_text){"\x03", 1}) : NULL);
  }
  return pad_rows(computation, output);
}

static iq_status *tokenize_with(const iq_computation *computation, tokens *list) {
  const iq_view *strings = &computation->inputs[0]->view;
  settings given;
  IQ_TRY(read_settings(computation->node->attributes, &given));
  for (int64_t row = 0, rows = iq_view_count(strings); row < rows; row++) {
    IQ_TRY(iq_computation_poll(computation, row));
    iq_text text = iq_text_at(strings, row);
    if (iq_utf8_count(text.data, text.size) < 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "string %" PRId64 " is not UTF-8", row);
    }
    IQ_TRY(add_token(list, text, row));
  }
  for (size_t i = 0; i < given.pattern_count; i++) {
    IQ_TRY(apply_pattern(computation, &given, given.patterns[i], list));
  }
  return write_rows(computation, list);
}

static iq_status *tokenize(const iq_computation *computation) {
  tokens list = {0};
  iq_status *status = tokenize_with(computation, &list);
  iq_arena_free(&list.arena);
  return status;
}

static const iq_op ops[] = {
    IQ_DYNAMIC_OP("RegexFullMatch", 1, 1, 1, infer_match, match),
    IQ_DYNAMIC_OP("com.microsoft.Tokenizer", 1, 1, 1, infer_tokens, tokenize),
};

const iq_op_family iq_tokenizer_ops = IQ_OP_FAMILY(ops);
