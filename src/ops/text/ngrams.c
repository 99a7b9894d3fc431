// TfIdfVectorizer. Tokens become numbers, and the n-grams are counted by walking a trie that is
// built when the model is loaded. Word number i is also the trie's node number i.
#include <stdlib.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/ml/lookup.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/text/text.h"
#include "ops/walk.h"

enum {
  WORDS,
  EDGES,
  COLUMNS, // for each node, where the n-gram that ends there is counted
  WEIGHTS, // and what it counts for
  NO_NODE = -1,
  NO_COLUMN = -1,
};

typedef struct edge {
  int64_t parent;
  int64_t word;
  int64_t child;
} edge;

enum {
  EDGE_FIELDS = sizeof(edge) / sizeof(int64_t)
};

static int compare_edges(const void *left, const void *right) {
  const edge *a = left;
  const edge *b = right;
  return a->parent != b->parent ? (a->parent > b->parent) - (a->parent < b->parent)
                                : (a->word > b->word) - (a->word < b->word);
}

// ---- Counting ----

typedef struct counter {
  const edge *edges; // sorted
  size_t edge_count;
  const int64_t *columns;
  const float *weights;
  int64_t node_count;
  int64_t word_count;
  int64_t width;
  bool counts_once;
} counter;

static iq_status *count_types(const iq_call *call) {
  IQ_TRY(iq_require_same_types(call, WEIGHTS));
  call->outputs[0]->type = IQ_F32;
  return call->inputs[WORDS]->type == IQ_I64 && call->inputs[WEIGHTS]->type == IQ_F32
             ? NULL
             : iq_error(IQ_INVALID_ARGUMENT, "the words must be i64, and the weights f32");
}

static iq_status *count_shapes(const iq_call *call) {
  iq_shape shape = call->inputs[WORDS]->shape;
  int64_t width = iq_attribute_int(call->attributes, "width", 0);
  if (shape.rank > 2 || width < 1) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must be one or more rows of tokens",
                    iq_shape_format(&shape).text);
  }
  IQ_TRY(iq_require_shape(call, WEIGHTS, "the weights", call->inputs[COLUMNS]->shape));
  shape.rank += shape.rank == 0;
  shape.dims[shape.rank - 1] = width;
  call->outputs[0]->shape = shape;
  return NULL;
}

static int64_t find_child(const counter *c, int64_t node, int64_t word) {
  const edge *found =
      bsearch(&(edge){node, word}, c->edges, c->edge_count, sizeof(edge), compare_edges);
  return found ? found->child : NO_NODE;
}

// Counts the n-grams that start with the first word and take every `step`-th. Returns the number of
// words that were read.
static int64_t count_from(const counter *c, const int64_t *words, int64_t length, int64_t step,
                          float *counts) {
  int64_t node = words[0] < c->word_count ? words[0] : NO_NODE;
  int64_t read = 1;
  for (; node >= 0 && node < c->node_count; read++) {
    int64_t column = c->columns[node];
    // A single word is the same at every step, and counts once.
    if (column >= 0 && column < c->width && (read > 1 || step == 1)) {
      counts[column] = c->weights[node] + (c->counts_once ? 0 : counts[column]);
    }
    node = read * step < length ? find_child(c, node, words[read * step]) : NO_NODE;
  }
  return read;
}

static iq_status *evaluate_counts(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  counter c = {call->inputs[EDGES]->data,
               (size_t)iq_view_count(call->inputs[EDGES]) / EDGE_FIELDS,
               call->inputs[COLUMNS]->data,
               call->inputs[WEIGHTS]->data,
               iq_view_count(call->inputs[COLUMNS]),
               iq_attribute_int(call->attributes, "words", 0),
               output->shape.dims[output->shape.rank - 1],
               iq_attribute_int(call->attributes, "once", 0)};
  int64_t rows = iq_view_count(output) / c.width;
  int64_t length = iq_view_count(call->inputs[WORDS]) / rows;
  int64_t skips = c.edge_count ? iq_min(iq_attribute_int(call->attributes, "skips", 0), length) : 0;
  IQ_TRY(iq_fill(call, output->data, &(float){0}, rows * c.width, sizeof(float)));
  for (int64_t row = 0, unpolled = 0; row < rows; row++) {
    const int64_t *words = (const int64_t *)call->inputs[WORDS]->data + row * length;
    float *counts = (float *)output->data + row * c.width;
    for (int64_t step = 1; step <= skips + 1; step++) {
      for (int64_t first = 0; first < length; first++) {
        unpolled += count_from(&c, words + first, length - first, step, counts);
        if (unpolled > IQ_CHUNK) {
          IQ_TRY(iq_call_stopped(call));
          unpolled = 0;
        }
      }
    }
  }
  return NULL;
}

// ---- Building the trie ----

enum {
  TF,
  IDF,
  TFIDF
};

// Each array has room for as many items as the pool has.
typedef struct trie {
  iq_arena arena;
  int mode;
  const iq_attribute *pool;
  int64_t *numbers; // the word of each item of the pool
  void *words;      // the distinct items
  int64_t word_count;
  iq_table children;
  edge *edges;
  int64_t edge_count;
  int64_t *columns; // these two are twice as long
  float *weights;
} trie;

// The pointer that the table has for the key, which is `fresh` if the key is new.
static void *intern(iq_builder *builder, trie *t, iq_table *table, iq_text key, void *fresh) {
  void *first = iq_table_intern(table, &t->arena, key.data, key.size, fresh);
  iq_builder_fail(builder, first ? NULL : iq_out_of_memory());
  return first ? first : fresh;
}

// Returns the distinct words.
static iq_value *number_words(iq_builder *builder, trie *t) {
  _Static_assert(sizeof(char *) == sizeof(int64_t), "both kinds of pool have items of one size");
  bool is_text = t->pool->kind == IQ_ATTRIBUTE_STRINGS;
  iq_table seen = {0};
  for (size_t i = 0; i < t->pool->count && !builder->status; i++) {
    const char *item = (const char *)t->pool->data + i * sizeof(int64_t);
    const char *string = is_text ? ((const char *const *)t->pool->data)[i] : NULL;
    iq_text key = string ? (iq_text){string, strlen(string)} : (iq_text){item, sizeof(int64_t)};
    int64_t *first = intern(builder, t, &seen, key, &t->numbers[i]);
    if (first == &t->numbers[i]) {
      memcpy((int64_t *)t->words + t->word_count, item, sizeof(int64_t));
      *first = t->word_count++;
    }
    t->numbers[i] = *first;
  }
  return is_text ? iq_emit_strings(builder, t->words, (size_t)t->word_count)
                 : iq_emit_integers(builder, t->words, (size_t)t->word_count);
}

// Returns the node where it ends.
static int64_t add_ngram(iq_builder *builder, trie *t, const int64_t *words, int64_t length) {
  int64_t node = words[0];
  for (int64_t i = 1; i < length; i++) {
    edge *fresh = &t->edges[t->edge_count];
    *fresh = (edge){node, words[i], t->word_count + t->edge_count};
    iq_text key = {(const char *)fresh, offsetof(edge, child)};
    const edge *found = intern(builder, t, &t->children, key, fresh);
    t->edge_count += found == fresh;
    node = found->child;
  }
  iq_require(builder, t->columns[node] == NO_COLUMN, "an n-gram is in the pool twice");
  return node;
}

// The pool holds the 1-grams, then the 2-grams, and so on. ngram_counts says where each kind
// starts.
static void add_ngrams(iq_builder *builder, trie *t, iq_attributes attributes,
                       const iq_attribute *starts, const iq_attribute *columns) {
  int64_t shortest = iq_require_int(builder, attributes, "min_gram_length", 1, 1);
  int64_t longest = iq_require_int(builder, attributes, "max_gram_length", 1, shortest);
  const iq_attribute *weights =
      t->mode == TF ? NULL : iq_attribute_find(attributes, "weights", IQ_ATTRIBUTE_FLOATS);
  iq_require(builder, !weights || weights->count == columns->count, "each n-gram needs one weight");
  const int64_t *start = starts->data;
  int64_t total = (int64_t)t->pool->count;
  size_t next = 0;
  for (int64_t length = 1; length <= (int64_t)starts->count; length++, start++) {
    int64_t end = length < (int64_t)starts->count ? start[1] : total;
    iq_require(builder,
               *start >= 0 && *start <= end && end <= total && (end - *start) % length == 0,
               "ngram_counts does not divide the pool into whole n-grams");
    for (int64_t i = *start; !builder->status && i < end; i += length, next++) {
      bool is_wanted = length >= shortest && length <= longest;
      iq_require(builder, !is_wanted || next < columns->count, "ngram_indexes is too short");
      if (is_wanted && !builder->status) {
        int64_t node = add_ngram(builder, t, t->numbers + i, length);
        t->columns[node] = ((const int64_t *)columns->data)[next];
        t->weights[node] = weights ? ((const float *)weights->data)[next] : 1;
      }
    }
  }
}

static int64_t width_of(iq_builder *builder, const iq_attribute *columns) {
  int64_t last = 0;
  for (size_t i = 0; i < columns->count; i++) {
    int64_t column = ((const int64_t *)columns->data)[i];
    iq_require(builder, column >= 0 && column < IQ_MAX_ELEMENTS, "ngram_indexes is out of range");
    last = builder->status ? 0 : iq_max(last, column);
  }
  return last + 1;
}

static iq_value *emit_counts(iq_builder *builder, trie *t, iq_value *tokens,
                             iq_attributes attributes) {
  const iq_attribute *starts = iq_attribute_find(attributes, "ngram_counts", IQ_ATTRIBUTE_INTS);
  const iq_attribute *columns = iq_attribute_find(attributes, "ngram_indexes", IQ_ATTRIBUTE_INTS);
  if (!t->pool || !starts || !columns || columns->count == 0) {
    return iq_builder_error(builder, IQ_INVALID_ARGUMENT,
                            "it needs ngram_counts, ngram_indexes and a pool of the input's type");
  }
  size_t room = t->pool->count;
  t->numbers = iq_arena_allocate(&t->arena, room, sizeof *t->numbers);
  t->words = iq_arena_allocate(&t->arena, room, sizeof(int64_t));
  t->edges = iq_arena_allocate(&t->arena, room, sizeof *t->edges);
  t->columns = iq_arena_allocate(&t->arena, 2 * room, sizeof *t->columns);
  t->weights = iq_arena_allocate(&t->arena, 2 * room, sizeof *t->weights);
  if (!t->numbers || !t->words || !t->edges || !t->columns || !t->weights) {
    return iq_builder_fail(builder, iq_out_of_memory());
  }
  for (size_t i = 0; i < 2 * room; i++) {
    t->columns[i] = NO_COLUMN;
  }
  int64_t width = width_of(builder, columns);
  int64_t skips = iq_require_int(builder, attributes, "max_skip_count", 0, 0);
  iq_value *words = iq_emit_lookup(builder, tokens, number_words(builder, t), false);
  add_ngrams(builder, t, attributes, starts, columns);
  qsort(t->edges, (size_t)t->edge_count, sizeof *t->edges, compare_edges);
  iq_view edges = {IQ_I64, {2, {t->edge_count, EDGE_FIELDS}}, t->edges};
  iq_shape nodes = {1, {t->word_count + t->edge_count}};
  return iq_emit_with(builder, "inferq.CountNgrams",
                      IQ_VALUES(words, iq_emit_constant(builder, &edges),
                                iq_emit_constant(builder, &(iq_view){IQ_I64, nodes, t->columns}),
                                iq_emit_constant(builder, &(iq_view){IQ_F32, nodes, t->weights})),
                      IQ_ATTRIBUTES(IQ_INT("width", width), IQ_INT("words", t->word_count),
                                    IQ_INT("skips", skips), IQ_INT("once", t->mode == IDF)));
}

IQ_EXPANSION(expand_vectorizer) {
  iq_value *tokens = inputs.items[0];
  trie t = {.mode =
                iq_require_choice(builder, attributes, "mode", IQ_CHOICES("TF", "IDF", "TFIDF")),
            .pool = tokens->view.type == IQ_TEXT
                        ? iq_attribute_find(attributes, "pool_strings", IQ_ATTRIBUTE_STRINGS)
                        : iq_attribute_find(attributes, "pool_int64s", IQ_ATTRIBUTE_INTS)};
  outputs[0] = emit_counts(builder, &t, tokens, attributes);
  iq_arena_free(&t.arena);
}

static const iq_op ops[] = {
    {"TfIdfVectorizer", 1, 1, .expand = expand_vectorizer},
    {"inferq.CountNgrams", 4, 4, .types = count_types, .shapes = count_shapes,
     .evaluate = evaluate_counts},
};

const iq_op_family iq_ngram_ops = IQ_OP_FAMILY(ops);
