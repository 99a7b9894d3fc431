// Einsum, as transpositions, sums and matrix products. Operands are taken from left to right.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/registry.h"

// A label is a letter's distance from 'A'. The axes under an ellipsis follow the letters, and are
// aligned at their end.
enum {
  FIRST_ELLIPSIS_LABEL = 'z' - 'A' + 1,
  LABEL_COUNT = FIRST_ELLIPSIS_LABEL + IQ_MAX_RANK,
};

typedef struct labels {
  int count;
  int items[3 * IQ_MAX_RANK]; // two operands' together may exceed the rank of a tensor
} labels;

typedef struct term {
  iq_value *value;
  labels axes;
} term;

static int find(const labels *list, int label) {
  for (int i = 0; i < list->count; i++) {
    if (list->items[i] == label) {
      return i;
    }
  }
  return -1;
}

static labels joined(labels first, labels second) {
  for (int i = 0; i < second.count; i++) {
    first.items[first.count++] = second.items[i];
  }
  return first;
}

// The labels that are, or are not, among the others.
static labels filtered(labels list, labels others, bool among) {
  labels result = {0};
  for (int i = 0; i < list.count; i++) {
    if ((find(&others, list.items[i]) >= 0) == among) {
      result.items[result.count++] = list.items[i];
    }
  }
  return result;
}

static labels ellipsis_labels(int count) {
  labels result = {0};
  for (int i = count; i > 0; i--) {
    result.items[result.count++] = LABEL_COUNT - i;
  }
  return result;
}

// Reads one term's letters and moves past them. `out_ellipsis` is how many stand before the
// ellipsis, or -1.
static labels read_letters(iq_builder *builder, const char **text, int *out_ellipsis) {
  labels result = {0};
  *out_ellipsis = -1;
  for (; **text && **text != ',' && **text != '-' && !builder->status; ++*text) {
    char c = **text;
    bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (is_letter && result.count < IQ_MAX_RANK) {
      result.items[result.count++] = c - 'A';
    } else if (*out_ellipsis < 0 && strncmp(*text, "...", 3) == 0) {
      *out_ellipsis = result.count;
      *text += 2;
    } else {
      iq_require(builder, c == ' ', "the equation has a stray character, or a term with too many");
    }
  }
  return result;
}

static labels with_ellipsis(labels letters, int place, int count) {
  labels front = letters;
  labels back = {0};
  front.count = place < 0 ? letters.count : place;
  for (int i = front.count; i < letters.count; i++) {
    back.items[back.count++] = letters.items[i];
  }
  return joined(joined(front, ellipsis_labels(place < 0 ? 0 : count)), back);
}

static term read_term(iq_builder *builder, const char **text, iq_value *value, int *widest) {
  int place = 0;
  labels letters = read_letters(builder, text, &place);
  int rank = iq_require_rank(builder, "an operand", value, letters.count,
                             place < 0 ? letters.count : IQ_MAX_RANK);
  *widest = (int)iq_max(*widest, rank - letters.count);
  return (term){value, with_ellipsis(letters, place, rank - letters.count)};
}

// Without an arrow, the result has the ellipsis and then the letters that are used once.
static labels read_result(iq_builder *builder, const char *text, const int *uses, int widest) {
  labels result = ellipsis_labels(widest);
  if (strncmp(text, "->", 2) == 0) {
    int place = 0;
    text += 2;
    result = read_letters(builder, &text, &place);
    result = with_ellipsis(result, place, widest);
  } else {
    for (int label = 0; label < FIRST_ELLIPSIS_LABEL && result.count <= IQ_MAX_RANK; label++) {
      result.items[result.count] = label;
      result.count += uses[label] == 1;
    }
  }
  iq_require(builder, !*text, "the equation must have one term for each input");
  iq_refuse(builder, result.count > IQ_MAX_RANK, "a result with so many axes");
  for (int i = 0; i < result.count; i++) {
    iq_require(builder, uses[result.items[i]] > 0 && find(&result, result.items[i]) == i,
               "each letter of the result must occur there once, and in an operand");
  }
  return result;
}

static iq_value *permute(iq_builder *builder, iq_value *value, const int64_t *order, int rank) {
  return rank < 2 ? value : iq_emit_reordered(builder, value, order, rank);
}

// Puts the axes in the wanted order, with a size of 1 for labels that the term lacks.
static iq_value *arrange(iq_builder *builder, term t, labels wanted) {
  int64_t order[IQ_COUNT_OF(wanted.items)] = {0};
  int64_t added[IQ_COUNT_OF(wanted.items)];
  int rank = 0;
  size_t added_count = 0;
  for (int i = 0; i < wanted.count; i++) {
    int axis = find(&t.axes, wanted.items[i]);
    if (axis < 0) {
      added[added_count++] = i;
    } else {
      order[rank++] = axis;
    }
  }
  iq_value *value = permute(builder, t.value, order, rank);
  return added_count == 0
             ? value
             : iq_emit(builder, "Unsqueeze", value, iq_emit_integers(builder, added, added_count));
}

// The diagonal becomes the last axis: it is every (size + 1)-th element of the flattened square.
static term take_diagonal(iq_builder *builder, term t, int first, int second) {
  term result = {0};
  int64_t order[IQ_MAX_RANK];
  for (int axis = 0; axis < t.axes.count; axis++) {
    if (axis != first && axis != second) {
      order[result.axes.count] = axis;
      result.axes.items[result.axes.count++] = t.axes.items[axis];
    }
  }
  int kept = result.axes.count++;
  result.axes.items[kept] = t.axes.items[first];
  order[kept] = first;
  order[kept + 1] = second;
  iq_value *value = permute(builder, t.value, order, t.axes.count);
  iq_value *size = iq_emit_size(builder, value, -1);
  iq_value *area = iq_emit(builder, "Mul", size, size);
  value = iq_emit_reshaped(builder, value, IQ_VALUES(iq_emit_dims(builder, value, 0, kept), area));
  iq_value *step = iq_emit(builder, "Add", size, iq_emit_list(builder, 1));
  result.value = iq_emit(builder, "Slice", value, iq_emit_list(builder, 0), area,
                         iq_emit_list(builder, -1), step);
  return result;
}

static term take_diagonals(iq_builder *builder, term t) {
  for (int axis = 0; axis < t.axes.count; axis++) {
    int first = find(&t.axes, t.axes.items[axis]);
    if (first != axis) {
      return take_diagonals(builder, take_diagonal(builder, t, first, axis));
    }
  }
  return t;
}

// The labels that the result or a later operand has.
static labels still_used(labels list, const int *uses) {
  labels result = {0};
  for (int i = 0; i < list.count; i++) {
    result.items[result.count] = list.items[i];
    result.count += uses[list.items[i]] > 0;
  }
  return result;
}

static term sum_unless(iq_builder *builder, term t, labels wanted) {
  int64_t axes[IQ_COUNT_OF(t.axes.items)];
  size_t count = 0;
  for (int axis = 0; axis < t.axes.count; axis++) {
    axes[count] = axis;
    count += find(&wanted, t.axes.items[axis]) < 0;
  }
  if (count > 0) {
    t.value = iq_emit_with(builder, "ReduceSum",
                           IQ_VALUES(t.value, iq_emit_integers(builder, axes, count)),
                           IQ_ATTRIBUTES(IQ_INT("keepdims", 0)));
  }
  return (term){t.value, filtered(t.axes, wanted, true)};
}

static iq_value *product_of_sizes(iq_builder *builder, iq_value *value, int first, int end) {
  iq_value *product = first < end ? iq_emit_size(builder, value, first) : iq_emit_list(builder, 1);
  for (int axis = first + 1; axis < end; axis++) {
    product = iq_emit(builder, "Mul", product, iq_emit_size(builder, value, axis));
  }
  return product;
}

// Keeps `batch` axes, and merges the next `rows`, and the `columns` after those.
static iq_value *as_matrices(iq_builder *builder, iq_value *value, int batch, int rows,
                             int columns) {
  if (rows == 1 && columns == 1) {
    return value;
  }
  iq_value *height = product_of_sizes(builder, value, batch, batch + rows);
  iq_value *width = product_of_sizes(builder, value, batch + rows, batch + rows + columns);
  return iq_emit_reshaped(builder, value,
                          IQ_VALUES(iq_emit_dims(builder, value, 0, batch), height, width));
}

// A summed axis of size 1 is broadcast to the other operand's, which MatMul does not do.
static term broadcast_to(iq_builder *builder, term t, term other, labels summed) {
  for (int i = 0; !builder->status && i < summed.count; i++) {
    int axis = find(&t.axes, summed.items[i]);
    if (t.value->view.shape.rank <= axis || t.value->view.shape.dims[axis] <= 1) {
      static const int64_t ones[IQ_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
      iq_value *size = iq_emit_size(builder, other.value, find(&other.axes, summed.items[i]));
      iq_value *rest = iq_emit_integers(builder, ones, (size_t)(t.axes.count - axis - 1));
      t.value =
          iq_emit(builder, "Expand", t.value, iq_emit_joined(builder, IQ_VALUES(size, rest), 0));
    }
  }
  return t;
}

static term multiply(iq_builder *builder, term a, term b, const int *uses) {
  a = sum_unless(builder, a, joined(still_used(a.axes, uses), b.axes));
  b = sum_unless(builder, b, joined(still_used(b.axes, uses), a.axes));
  labels shared = filtered(a.axes, b.axes, true);
  labels batch = still_used(shared, uses);
  labels summed = filtered(shared, batch, false);
  labels rows = filtered(a.axes, shared, false);
  labels columns = filtered(b.axes, shared, false);
  if (summed.count == 0 || rows.count + columns.count == 0) {
    labels all = joined(a.axes, columns);
    iq_value *left = arrange(builder, a, all);
    term product = {iq_emit(builder, "Mul", left, arrange(builder, b, all)), all};
    return sum_unless(builder, product, still_used(all, uses));
  }
  a = broadcast_to(builder, a, b, summed);
  b = broadcast_to(builder, b, a, summed);
  iq_value *left = arrange(builder, a, joined(joined(batch, rows), summed));
  iq_value *right = arrange(builder, b, joined(joined(batch, summed), columns));
  iq_value *matrices = as_matrices(builder, left, batch.count, rows.count, summed.count);
  matrices = iq_emit(builder, "MatMul", matrices,
                     as_matrices(builder, right, batch.count, summed.count, columns.count));
  iq_value *stack = iq_emit_dims(builder, matrices, 0, batch.count);
  iq_value *height = iq_emit_dims(builder, left, batch.count, batch.count + rows.count);
  iq_value *width = iq_emit_dims(builder, right, batch.count + summed.count, IQ_MAX_RANK);
  return (term){iq_emit_reshaped(builder, matrices, IQ_VALUES(stack, height, width)),
                joined(joined(batch, rows), columns)};
}

static void count_uses(int *uses, labels list, int change) {
  for (int i = 0; i < list.count; i++) {
    uses[list.items[i]] += change;
  }
}

IQ_EXPANSION(expand_einsum) {
  const char *equation = iq_attribute_string(attributes, "equation", "");
  int uses[LABEL_COUNT] = {0};
  int widest = 0;
  const char *text = equation;
  for (size_t i = 0; i < inputs.count && !builder->status; i++) {
    iq_require(builder, i == 0 || *text == ',', "the equation must have one term for each input");
    text += i > 0 && *text == ',';
    count_uses(uses, read_term(builder, &text, inputs.items[i], &widest).axes, 1);
  }
  labels result = read_result(builder, text, uses, widest);
  count_uses(uses, result, 1);
  term total = {0};
  text = equation;
  for (size_t i = 0; i < inputs.count && !builder->status; i++) {
    text += i > 0;
    term next = read_term(builder, &text, inputs.items[i], &widest);
    count_uses(uses, next.axes, -1);
    next = take_diagonals(builder, next);
    total = i == 0 ? next : multiply(builder, total, next, uses);
    iq_refuse(builder, total.axes.count > IQ_MAX_RANK, "a product with so many axes");
  }
  if (!builder->status) {
    outputs[0] = arrange(builder, sum_unless(builder, total, result), result);
  }
}

static const iq_op ops[] = {
    {"Einsum", 1, IQ_ANY_COUNT, .expand = expand_einsum},
};

const iq_op_family iq_einsum_ops = IQ_OP_FAMILY(ops);
