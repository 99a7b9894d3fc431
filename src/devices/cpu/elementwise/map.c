#include "devices/cpu/elementwise/map.h"

#include "kernels/loops.h"

enum {
  // A few registers of this size fit the first-level cache together.
  TILE_BYTES = 8192,
  // A transposing tile is at least this long each way, to use whole cache lines on both sides.
  TILE_SIDE = 16,
  // An axis shorter than this wastes most of a vector.
  SHORT_AXIS = 5,
  // With fewer columns, the rows of a short axis make a tile too small to pay for itself.
  LONG_AXIS = 256,
  // A tile's results span no more than this, so that the other parts of a concatenation find their
  // lines still in cache.
  TILE_SPAN_BYTES = 128 << 10,
  // Past this a result takes about a cycle a byte, in memory traffic and fresh pages.
  CACHED_BYTES = 16 << 20,
  // A loop that calls the C library takes far longer than the guess by which work is cut up.
  POLLED_TILES = 128,
  OPERANDS = IQ_MAX_LEAVES + 1,
  RESULT = IQ_MAX_LEAVES,
};

typedef struct map_axis {
  int64_t size;
  ptrdiff_t strides[OPERANDS]; // the leaves', then the result's
} map_axis;

typedef struct map_action {
  iq_action base;
  int leaf_count;
  int instruction_count;
  iq_instruction instructions[IQ_MAX_INSTRUCTIONS];
  iq_pair_kernel *pairs[IQ_MAX_INSTRUCTIONS]; // for an instruction and the next; mostly null
  bool combines_levels;                       // one kernel runs all the instructions
  iq_place places[OPERANDS];
  int sizes[OPERANDS];
  map_axis columns;
  map_axis rows;
  int64_t tile_columns;
  int64_t tile_rows;
  int64_t column_tiles;
  int64_t row_tiles;
  int widest; // the largest element, which each register has room for
  size_t register_bytes;
  int outer_count;
  map_axis outer[IQ_MAX_RANK]; // innermost first
} map_action;

typedef struct tile {
  const map_action *action;
  const iq_kernels *kernels;
  char *corners[OPERANDS];
  int64_t rows;
  int64_t columns;
  char *free_register;
} tile;

static iq_grid grid_of(const tile *at, int operand) {
  return (iq_grid){at->corners[operand], at->action->rows.strides[operand],
                   at->action->columns.strides[operand]};
}

static iq_rows take_register(tile *at) {
  iq_rows taken = {at->free_register,
                   iq_round_up(at->action->tile_columns, TILE_SIDE) * at->action->widest};
  at->free_register += at->action->register_bytes;
  return taken;
}

// Where the leaf lies, if its columns are adjacent. Otherwise a copy in a register.
static iq_rows load_leaf(tile *at, int leaf) {
  iq_grid from = grid_of(at, leaf);
  int size = at->action->sizes[leaf];
  if (from.column_stride == size || at->columns == 1) {
    return (iq_rows){from.data, from.row_stride};
  }
  iq_rows copy = take_register(at);
  int64_t rows = from.row_stride ? at->rows : 1;
  at->kernels->copy((iq_grid){copy.data, copy.stride, size}, from, rows, at->columns, size);
  return (iq_rows){copy.data, from.row_stride ? copy.stride : 0};
}

static bool is_math(const iq_instruction *instruction) {
  return !instruction->loop && !instruction->chooses;
}

static iq_rows load(tile *at, const iq_rows *results, int operand) {
  return operand < 0 ? load_leaf(at, ~operand) : results[operand];
}

static iq_math_kernel *kernel_of(const iq_kernels *kernels, const iq_instruction *instruction) {
  return instruction->loop ? instruction->loop : kernels->math[instruction->math.kind];
}

// Whether the second operand is a leaf with one element for each row.
static bool repeats(const map_action *action, const iq_instruction *instruction) {
  return instruction->b < 0 && instruction->b != instruction->a && !instruction->chooses &&
         action->columns.strides[~instruction->b] == 0;
}

static iq_rows repeated(const tile *at, const iq_instruction *instruction) {
  return (iq_rows){at->corners[~instruction->b], at->action->rows.strides[~instruction->b]};
}

// Whether a condition with one element for each row, as a KV cache's is, holds in the whole tile.
static bool holds_throughout(const tile *at, int condition) {
  if (condition >= 0) {
    return false;
  }
  iq_grid flags = grid_of(at, ~condition);
  return flags.column_stride == 0 && flags.row_stride == 1 &&
         !memchr(flags.data, false, (size_t)at->rows);
}

static iq_math math_of(const tile *at, const iq_instruction *instruction) {
  iq_math math = instruction->math;
  if (instruction->a < 0 && at->rows > 1) {
    // The hardware follows a few rows, but not dozens.
    math.ahead = at->action->tile_columns * at->action->columns.strides[~instruction->a];
  }
  return math;
}

// Runs the last instruction straight into a transposed result. False if no kernel does that.
static bool execute_transposing(const tile *at, const iq_instruction *instruction, iq_rows a) {
  iq_grid output = grid_of(at, RESULT);
  iq_math_kernel *kernel =
      is_math(instruction) ? at->kernels->transposing_math[instruction->math.kind] : NULL;
  if (!kernel || output.row_stride != 4 ||
      iq_min(at->rows, at->columns) < at->kernels->simd_width) {
    return false;
  }
  iq_math math = math_of(at, instruction);
  kernel(&math, (iq_rows){output.data, output.column_stride}, a, a, at->rows, at->columns);
  return true;
}

// `a` is loaded already.
static void execute(tile *at, const iq_instruction *instruction, const iq_rows *results, iq_rows a,
                    iq_rows output) {
  const map_action *action = at->action;
  iq_pair_kernel *pair = action->pairs[instruction - action->instructions];
  if (pair) {
    pair(output, a, repeated(at, instruction), repeated(at, instruction + 1), at->rows,
         at->columns);
    return;
  }
  if (instruction->chooses && holds_throughout(at, instruction->c)) {
    int size = instruction->size;
    at->kernels->copy((iq_grid){output.data, output.stride, size},
                      (iq_grid){a.data, a.stride, size}, at->rows, at->columns, size);
    return;
  }
  if (instruction->chooses) {
    iq_rows b = load(at, results, instruction->b);
    at->kernels->loops->choose(output, load(at, results, instruction->c), a, b, at->rows,
                               at->columns, instruction->size);
    return;
  }
  iq_math math = math_of(at, instruction);
  iq_rows b = a;
  if ((instruction->loop || iq_math_is_binary(math.kind)) && instruction->b != instruction->a) {
    math.b_repeats = repeats(action, instruction);
    b = math.b_repeats ? repeated(at, instruction) : load(at, results, instruction->b);
  }
  kernel_of(at->kernels, instruction)(&math, output, a, b, at->rows, at->columns);
}

static void combine_levels(tile *at) {
  const iq_instruction *all = at->action->instructions;
  const iq_instruction *left = &all[all[2].a];
  const iq_instruction *right = &all[all[2].b];
  const iq_math *const steps[] = {&left->math, &right->math, &all[2].math, &all[3].math};
  iq_grid output = grid_of(at, RESULT);
  iq_rows a = load_leaf(at, ~left->a);
  iq_rows b = load_leaf(at, ~right->a);
  at->kernels->loops->combine_levels(steps, (iq_rows){output.data, output.row_stride}, a, b,
                                     at->rows, at->columns);
}

static void compute_tile(tile *at) {
  const map_action *action = at->action;
  if (action->combines_levels && at->columns >= IQ_LEAST_LEVEL_COLUMNS) {
    combine_levels(at);
    return;
  }
  iq_grid output = grid_of(at, RESULT);
  int size = action->sizes[RESULT];
  iq_rows results[IQ_MAX_INSTRUCTIONS];
  iq_grid value = grid_of(at, 0);
  for (int i = 0; i < action->instruction_count; i++) {
    const iq_instruction *instruction = &action->instructions[i];
    iq_rows a = load(at, results, instruction->a);
    bool is_pair = action->pairs[i];
    i += is_pair;
    if (i == action->instruction_count - 1 && output.column_stride == size) {
      execute(at, instruction, results, a, (iq_rows){output.data, output.row_stride});
      return;
    }
    if (i == action->instruction_count - 1 && !is_pair && execute_transposing(at, instruction, a)) {
      return;
    }
    bool overwrites = !is_pair && is_math(instruction) && instruction->a >= 0 &&
                      action->instructions[instruction->a].size >= instruction->size;
    results[i] = overwrites ? a : take_register(at);
    execute(at, instruction, results, a, results[i]);
    value = (iq_grid){results[i].data, results[i].stride, size};
  }
  at->kernels->copy(output, value, at->rows, at->columns, size);
}

static void advance(tile *at, const map_axis *axis, int64_t steps) {
  for (int i = 0; i < at->action->leaf_count; i++) {
    at->corners[i] += steps * axis->strides[i];
  }
  at->corners[RESULT] += steps * axis->strides[RESULT];
}

static void take_next_plane(tile *plane, int64_t *indices) {
  for (int i = 0; i < plane->action->outer_count; i++) {
    const map_axis *axis = &plane->action->outer[i];
    if (++indices[i] < axis->size) {
      advance(plane, axis, 1);
      return;
    }
    advance(plane, axis, 1 - axis->size);
    indices[i] = 0;
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const map_action *action = (const map_action *)task->action;
  int64_t plane_tiles = action->row_tiles * action->column_tiles;
  tile plane = {action, task->frame->kernels, .free_register = task->scratch};
  for (int i = 0; i < OPERANDS; i++) {
    plane.corners[i] = iq_address(task->frame, action->places[i]);
  }
  int64_t indices[IQ_MAX_RANK];
  for (int64_t i = 0, rest = begin / plane_tiles; i < action->outer_count; i++) {
    indices[i] = rest % action->outer[i].size;
    advance(&plane, &action->outer[i], indices[i]);
    rest /= action->outer[i].size;
  }
  int64_t row = begin % plane_tiles / action->column_tiles * action->tile_rows;
  int64_t column = begin % action->column_tiles * action->tile_columns;
  for (int64_t unit = begin; unit < end; unit++) {
    if ((unit - begin) % POLLED_TILES == POLLED_TILES - 1 && iq_task_stops(task)) {
      return;
    }
    tile at = plane;
    advance(&at, &action->rows, row);
    advance(&at, &action->columns, column);
    at.rows = iq_min(action->tile_rows, action->rows.size - row);
    at.columns = iq_min(action->tile_columns, action->columns.size - column);
    compute_tile(&at);
    column = column + at.columns < action->columns.size ? column + at.columns : 0;
    row += column == 0 ? at.rows : 0;
    if (row == action->rows.size) {
      row = 0;
      take_next_plane(&plane, indices);
    }
  }
}

static bool continues(const map_axis *outer, const map_axis *inner) {
  for (int i = 0; i < OPERANDS; i++) {
    if (outer->strides[i] != inner->strides[i] * inner->size) {
      return false;
    }
  }
  return true;
}

// Lists the axes from the result's innermost outwards, merging those that every operand allows.
static void list_axes(map_action *action, const iq_expression *expression, const iq_strided *to) {
  map_axis sorted[IQ_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < to->shape.rank; axis++) {
    if (to->shape.dims[axis] > 1) {
      map_axis added = {to->shape.dims[axis], .strides[RESULT] = to->strides[axis]};
      for (int i = 0; i < expression->leaf_count; i++) {
        added.strides[i] = expression->leaves[i].strides[axis];
      }
      int slot = count++;
      for (; slot > 0 && sorted[slot - 1].strides[RESULT] > added.strides[RESULT]; slot--) {
        sorted[slot] = sorted[slot - 1];
      }
      sorted[slot] = added;
    }
  }
  for (int i = 0; i < count; i++) {
    if (i > 0 && continues(&sorted[i], &action->outer[action->outer_count - 1])) {
      action->outer[action->outer_count - 1].size *= sorted[i].size;
    } else {
      action->outer[action->outer_count++] = sorted[i];
    }
  }
}

// The axis along which a leaf's elements are adjacent, or -1.
static int adjacent_axis(const map_action *action, int leaf) {
  for (int i = 0; i < action->outer_count; i++) {
    if (action->outer[i].strides[leaf] == action->sizes[leaf]) {
      return i;
    }
  }
  return -1;
}

static bool is_broadcast(const map_action *action, int leaf) {
  for (int i = 0; i < action->outer_count; i++) {
    if (action->outer[i].strides[leaf] == 0) {
      return true;
    }
  }
  return false;
}

// Vectors run along the first full-sized leaf, so that the transposing is done once, on the result.
static int choose_columns(const map_action *action) {
  int leaf = 0;
  while (leaf < action->leaf_count && is_broadcast(action, leaf)) {
    leaf++;
  }
  int chosen = leaf < action->leaf_count ? adjacent_axis(action, leaf) : -1;
  if (chosen >= 0 && action->outer[chosen].size >= SHORT_AXIS) {
    return chosen;
  }
  for (int i = 0; i < action->outer_count; i++) {
    if (action->outer[i].size >= SHORT_AXIS) {
      return i;
    }
  }
  return 0;
}

static map_axis take_axis(map_action *action, int index) {
  if (action->outer_count == 0) {
    map_axis single = {1};
    for (int i = 0; i < OPERANDS; i++) {
      single.strides[i] = action->sizes[i];
    }
    return single;
  }
  map_axis taken = action->outer[index];
  action->outer_count--;
  memmove(&action->outer[index], &action->outer[index + 1],
          (size_t)(action->outer_count - index) * sizeof taken);
  return taken;
}

// How far a tile reaches along the axis: `most`, unless the results would lie too far apart.
static int64_t fit_span(const map_axis *axis, int64_t most, int64_t least) {
  int64_t fitting = TILE_SPAN_BYTES / iq_max(axis->strides[RESULT], 1) / TILE_SIDE * TILE_SIDE;
  return iq_min(iq_min(axis->size, most), iq_max(fitting, least));
}

static void choose_tile(map_action *action) {
  int columns = choose_columns(action);
  action->columns = take_axis(action, columns);
  int rows = 0;
  bool transposes = columns != 0;
  for (int leaf = 0; !transposes && leaf < action->leaf_count; leaf++) {
    int adjacent = adjacent_axis(action, leaf);
    transposes = action->columns.strides[leaf] != 0 && adjacent >= 0 &&
                 (action->outer[adjacent].size >= SHORT_AXIS || action->columns.size >= LONG_AXIS);
    rows = transposes ? adjacent : 0;
  }
  action->rows = take_axis(action, rows);
  bool is_long_copy = action->instruction_count == 0 && !transposes &&
                      action->columns.size * action->widest > TILE_BYTES;
  int64_t elements = (is_long_copy ? TILE_SPAN_BYTES : TILE_BYTES) / action->widest;
  int64_t least_rows = transposes ? iq_min(action->rows.size, elements / TILE_SIDE) : 1;
  int64_t most_columns = iq_round_up(elements / least_rows, TILE_SIDE);
  action->tile_columns = fit_span(&action->columns, most_columns, TILE_SIDE);
  int64_t padded_columns = iq_round_up(action->tile_columns, TILE_SIDE);
  action->tile_rows = fit_span(&action->rows, iq_max(least_rows, elements / padded_columns),
                               iq_max(least_rows, TILE_SIDE));
  action->column_tiles = iq_divide_up(action->columns.size, action->tile_columns);
  action->row_tiles = iq_divide_up(action->rows.size, action->tile_rows);
  action->register_bytes = (size_t)(action->tile_rows * padded_columns * action->widest);
}

static bool is_same(const iq_strided *a, const iq_strided *b) {
  bool same = a->place.base == b->place.base && a->place.offset == b->place.offset;
  for (int axis = 0; same && axis < a->shape.rank; axis++) {
    same = a->shape.dims[axis] == 1 || a->strides[axis] == b->strides[axis];
  }
  return same;
}

static void measure_instructions(map_action *action) {
  action->base.streams = action->sizes[RESULT] == 4;
  for (int i = 0; i < OPERANDS; i++) {
    action->widest = (int)iq_max(action->widest, action->sizes[i]);
  }
  for (int i = 0; i < action->instruction_count; i++) {
    iq_instruction *instruction = &action->instructions[i];
    if (is_math(instruction)) {
      instruction->size = iq_math_result_size(instruction->math.kind);
    }
    action->widest = (int)iq_max(action->widest, instruction->size);
    action->base.streams = action->base.streams && is_math(instruction);
  }
}

static void find_pairs(const iq_kernels *kernels, map_action *action) {
  for (int i = 0; i + 1 < action->instruction_count; i++) {
    const iq_instruction *first = &action->instructions[i];
    if (first[1].a == i && repeats(action, first) && repeats(action, first + 1)) {
      action->pairs[i] =
          kernels->loops->fuse(kernel_of(kernels, first), kernel_of(kernels, first + 1));
      i += action->pairs[i] != NULL;
    }
  }
}

static bool is_either(const iq_instruction *instruction, iq_math_kind one, iq_math_kind other) {
  return is_math(instruction) && (instruction->math.kind == one || instruction->math.kind == other);
}

// Whether it is arithmetic on two quantized tensors, with a quantized result.
static bool combines_levels(const map_action *action) {
  const iq_instruction *all = action->instructions;
  bool fits = action->instruction_count == 4 && action->columns.strides[RESULT] == 1;
  for (int i = 0; fits && i < 2; i++) {
    fits = all[i].a < 0 && is_either(&all[i], IQ_MATH_DEQUANTIZE, IQ_MATH_DEQUANTIZE_I8);
  }
  return fits && all[2].a >= 0 && all[2].b >= 0 && all[3].a == 2 &&
         (is_either(&all[2], IQ_MATH_ADD, IQ_MATH_SUBTRACT) ||
          is_either(&all[2], IQ_MATH_MULTIPLY, IQ_MATH_MULTIPLY)) &&
         is_either(&all[3], IQ_MATH_QUANTIZE, IQ_MATH_QUANTIZE_EXACTLY);
}

// Whether a copy both transposes and repeats each element a few times. No tile does both well.
static bool repeats_transposed(const map_action *action) {
  const map_axis *axes = action->outer;
  int adjacent = adjacent_axis(action, 0);
  return action->instruction_count == 0 && adjacent > 1 && axes[0].strides[0] == 0 &&
         axes[0].size < SHORT_AXIS && axes[1].strides[0] != 0 && axes[1].size >= TILE_SIDE / 2 &&
         axes[adjacent].size >= LONG_AXIS;
}

static iq_status *transpose_then_repeat(iq_binding *binding, const map_action *action,
                                        iq_type type) {
  int rank = action->outer_count;
  iq_expression copy = {type, 1, 0, {{action->places[0], type, {rank}}}};
  iq_strided *from = copy.leaves;
  iq_strided to = {action->places[RESULT], type, {rank}};
  for (int axis = 0; axis < rank; axis++) {
    const map_axis *own = &action->outer[rank - 1 - axis];
    from->shape.dims[axis] = axis < rank - 1 ? own->size : 1;
    from->strides[axis] = own->strides[0];
    to.shape.dims[axis] = own->size;
    to.strides[axis] = own->strides[RESULT];
  }
  iq_strided once;
  IQ_TRY(iq_reserve_tensor(binding, NULL, type, &from->shape, IQ_ROW_MAJOR, &once));
  IQ_TRY(iq_add_tiled_map(binding, &copy, &once));
  *from = once;
  iq_strided_broadcast(from, &to.shape);
  return iq_add_tiled_map(binding, &copy, &to);
}

iq_status *iq_add_tiled_map(iq_binding *binding, const iq_expression *expression,
                            const iq_strided *to) {
  int64_t count = iq_shape_count(&to->shape);
  int instructions = expression->instruction_count;
  if (count == 0 || (instructions == 0 && is_same(&expression->leaves[0], to))) {
    return NULL;
  }
  map_action action = {{work}, expression->leaf_count, instructions};
  memcpy(action.instructions, expression->instructions,
         (size_t)instructions * sizeof(iq_instruction));
  for (int i = 0; i < expression->leaf_count; i++) {
    action.places[i] = expression->leaves[i].place;
    action.sizes[i] = iq_strided_size(&expression->leaves[i]);
  }
  action.places[RESULT] = to->place;
  action.sizes[RESULT] = iq_strided_size(to);
  measure_instructions(&action);
  list_axes(&action, expression, to);
  if (repeats_transposed(&action)) {
    return transpose_then_repeat(binding, &action, to->type);
  }
  choose_tile(&action);
  action.combines_levels = combines_levels(&action);
  find_pairs(iq_kernels_of(binding->program), &action);
  action.base.units = action.row_tiles * action.column_tiles;
  for (int i = 0; i < action.outer_count; i++) {
    action.base.units *= action.outer[i].size;
  }
  int64_t uncached_bytes = iq_max(count * action.sizes[RESULT] - CACHED_BYTES, 0);
  action.base.cycles = count * (instructions + 1) * action.widest / 32 + uncached_bytes;
  if (instructions > 0) {
    action.base.scratch_bytes = action.register_bytes * (size_t)(instructions + action.leaf_count);
  }
  return iq_add_action(binding, &action.base, sizeof action);
}
