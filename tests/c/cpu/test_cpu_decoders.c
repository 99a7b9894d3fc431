// Decoders of every form, step by step against the reference, in each way of keeping their caches.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "devices/cpu/cpu.h"
#include "devices/cpu/decoder/decoder.h"
#include "kernels/kernels.h"
#include "runtime/model.h"
#include "support/decoders.h"
#include "support/gated_model.h"
#include "support/poison.h"
#include "support/trial.h"

enum {
  MOST_BATCH = 3,
  SEQUENCES = 4,
};

// One conversation. `inputs` are those of its next step, with the pasts as plain tensors.
typedef struct sequence {
  trial test;
  test_decoder decoder;
  bool is_untypical;
  int64_t batch;
  int64_t lengths[MOST_BATCH];
  int64_t total;
  iq_tensor *inputs[TEST_DECODER_INPUTS];
  iq_input arrays[TEST_DECODER_INPUTS];
} sequence;

static void release_all(iq_tensor **tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    iq_tensor_drop(&tensors[i]);
  }
}

static iq_tensor *make_cache(const sequence *own, int index, int64_t room) {
  iq_shape shape = TEST_SHAPE(own->batch, own->decoder.heads, room, own->decoder.sizes[index % 2]);
  iq_tensor *cache = test_random_tensor(&(test_random){0}, IQ_F32, shape);
  memset(cache->view.data, TEST_POISON_NAN, iq_tensor_bytes(cache));
  return cache;
}

static sequence start_sequence(test_decoder decoder, int64_t batch, uint64_t seed) {
  sequence own = {{.random = {seed}, .seed = seed}, decoder, .batch = batch};
  for (int i = 0; i < TEST_CACHES; i++) {
    own.inputs[TEST_PASTS + i] =
        make_cache(&own, i, decoder.form == TEST_SCATTER ? TEST_DECODER_ROOM : 0);
  }
  return own;
}

static iq_tensor *make_list(const int64_t *values, int64_t count) {
  iq_tensor *list = NULL;
  assert_ok(iq_tensor_from_view(&(iq_view){IQ_I64, {1, {count}}, (void *)values}, &list));
  return list;
}

static void sprinkle(trial *test, const iq_tensor *tensor, float value, int64_t count) {
  const int64_t size = iq_view_count(&tensor->view);
  for (int64_t i = size ? trial_between(test, 0, size - 1) : 0; i < size && count-- > 0; i++) {
    ((float *)tensor->view.data)[i] = value;
  }
}

// Causal, with a bias or with padding in front, which may hide whole rows.
static iq_tensor *make_mask(sequence *own, int64_t count) {
  trial *test = &own->test;
  const test_decoder *decoder = &own->decoder;
  int64_t columns = own->total;
  columns += decoder->form < TEST_GROUPED && decoder->cuts_mask ? trial_between(test, 0, 9) : 0;
  columns -= decoder->form > TEST_GROUPED && trial_chance(test, 3) ? columns / 4 : 0;
  const int64_t rows = trial_chance(test, 5) ? 1 : count;
  iq_shape shape = TEST_SHAPE(trial_chance(test, 3) ? 1 : own->batch, 1, rows, columns);
  iq_tensor *mask = test_random_tensor(&test->random, IQ_F32, shape);
  const float fills[] = {-INFINITY, -FLT_MAX, -1e4F};
  const float fill = fills[trial_between(test, 0, 2)];
  const bool has_bias = trial_chance(test, 3);
  // Behind a moderate fill, a wholly hidden row would be left with its scores' rounding.
  const int64_t most = own->is_untypical && fill != -1e4F ? own->total : own->total - count;
  const int64_t hidden = trial_between(test, 0, most) * trial_chance(test, 2);
  float *data = mask->view.data;
  for (int64_t i = 0; i < iq_view_count(&mask->view); i++) {
    bool is_seen = i % columns >= hidden && i % columns <= own->total - rows + i / columns % rows;
    data[i] = !is_seen ? (decoder->form > TEST_GROUPED ? -INFINITY : fill) : has_bias ? data[i] : 0;
  }
  return mask;
}

// Makes all the inputs but the pasts.
static void prepare_step(sequence *own, int64_t count) {
  trial *test = &own->test;
  const test_decoder_form form = own->decoder.form;
  release_all(own->inputs, TEST_PASTS);
  int64_t sources[MOST_BATCH] = {0};
  for (int64_t i = 0; i < own->batch; i++) {
    bool is_padded = form == TEST_GROUPED && own->total == 0 && i > 0 && count > 0;
    bool goes_back = (form == TEST_GROUPED || form == TEST_SCATTER) && trial_chance(test, 6);
    own->lengths[i] -= goes_back ? own->lengths[i] / 3 : 0;
    own->lengths[i] += is_padded ? trial_between(test, 1, count) : count;
    sources[i] = trial_between(test, -own->batch, own->batch - !trial_chance(test, 4));
  }
  own->total += count;
  own->inputs[TEST_TOKENS] =
      test_random_tensor(&test->random, IQ_F32, TEST_SHAPE(own->batch, count, TEST_DECODER_WIDTH));
  own->inputs[TEST_MASK] = make_mask(own, count);
  own->inputs[TEST_LENGTHS] = make_list(own->lengths, own->batch);
  own->inputs[TEST_TOTAL] = make_list(&own->total, 1);
  own->inputs[TEST_SOURCES] = make_list(sources, own->batch);
  if (own->is_untypical && trial_chance(test, 3)) {
    const float values[] = {NAN, INFINITY, -INFINITY};
    const int input = trial_chance(test, 3) ? TEST_TOKENS : TEST_MASK;
    sprinkle(test, own->inputs[input], values[trial_between(test, 0, input ? 2 : 0)], 1);
  }
  for (int i = 0; i < TEST_DECODER_INPUTS; i++) {
    own->arrays[i] = test_as_input(NULL, own->inputs[i]);
  }
}

static iq_job job_of(const sequence *own, iq_state *kept) {
  return (iq_job){own->arrays, kept ? TEST_PASTS : TEST_DECODER_INPUTS, .state = kept};
}

static void take_presents(sequence *own, iq_tensor **outputs) {
  for (int i = 0; i < TEST_CACHES; i++) {
    iq_tensor_release(own->inputs[TEST_PASTS + i]);
    own->inputs[TEST_PASTS + i] = iq_tensor_retain(outputs[1 + i]);
  }
  release_all(outputs, TEST_DECODER_OUTPUTS);
}

// A tolerance of 0 asks for equal values.
static void compare(const sequence *own, const char *what, const iq_tensor *actual,
                    const iq_tensor *expected, double tolerance) {
  assert_true(iq_shape_equal(&actual->view.shape, &expected->view.shape));
  for (int64_t i = 0, count = iq_view_count(&actual->view); i < count; i++) {
    double ours = iq_view_float(&actual->view, i);
    double theirs = iq_view_float(&expected->view, i);
    if (!(ours == theirs || (isnan(ours) && isnan(theirs)) || fabs(ours - theirs) <= tolerance)) {
      fail_msg("seed %" PRIu64 " at %" PRId64 " tokens, %s: element %" PRId64
               " of %s is %.9g, not %.9g",
               own->test.seed, own->total, what, i, iq_shape_format(&actual->view.shape).text, ours,
               theirs);
    }
  }
}

static void compare_state(const sequence *own, iq_state *kept, iq_tensor *const *caches,
                          double tolerance) {
  for (size_t i = 0; i < TEST_CACHES; i++) {
    iq_tensor *held = NULL;
    assert_ok(iq_state_get(kept, i, &held));
    compare(own, "a state's cache", held, caches[i], tolerance);
    iq_tensor_release(held);
  }
}

static void set_state(const sequence *own, iq_state *kept) {
  for (size_t i = 0; i < TEST_CACHES; i++) {
    iq_input past = test_as_input(NULL, own->inputs[TEST_PASTS + i]);
    assert_ok(iq_state_set(kept, i, &past));
  }
}

static iq_model *compile(const test_decoder *decoder, iq_model_options options) {
  iq_graph *graph = test_decoder_build(decoder);
  iq_model *model = NULL;
  assert_ok(iq_model_compile(graph, &options, &model));
  iq_graph_release(graph);
  return model;
}

// `outputs` are those of the same step by a plain run.
static void check_state(const sequence *own, iq_model *model, iq_state *kept,
                        iq_tensor *const *outputs, double tolerance) {
  iq_tensor *results[TEST_DECODER_OUTPUTS] = {NULL};
  iq_job job = job_of(own, kept);
  assert_ok(iq_model_run(model, &job, results));
  for (int i = 0; i < TEST_DECODER_OUTPUTS; i++) {
    if (outputs[i] && (i == 0 || i > TEST_CACHES)) {
      compare(own, "by a state", results[i], outputs[i], tolerance);
    }
  }
  release_all(results, TEST_DECODER_OUTPUTS);
  compare_state(own, kept, outputs + 1, tolerance);
}

// The forms with room have one buffer for past and present. The others get one for the present.
static void check_buffers(const sequence *own, iq_model *model, iq_tensor *const *buffers,
                          iq_tensor *const *outputs) {
  const bool shares = own->decoder.form == TEST_GROUPED || own->decoder.form == TEST_SCATTER;
  iq_input arrays[TEST_DECODER_INPUTS];
  iq_output places[TEST_DECODER_OUTPUTS] = {{0}};
  memcpy(arrays, own->arrays, sizeof arrays);
  for (int i = 0; i < TEST_CACHES; i++) {
    arrays[TEST_PASTS + i] = shares ? test_as_input(NULL, buffers[i]) : arrays[TEST_PASTS + i];
    places[1 + i] = (iq_output){IQ_F32, 4, iq_tensor_dims(shares ? buffers[i] : outputs[1 + i]),
                                buffers[i]->view.data};
  }
  iq_tensor *results[TEST_DECODER_OUTPUTS] = {NULL};
  assert_ok(
      iq_model_run(model, &(iq_job){arrays, TEST_DECODER_INPUTS, .outputs = places}, results));
  compare(own, "in buffers", results[0], outputs[0], 0);
  for (int i = 0; !shares && i < TEST_CACHES; i++) {
    iq_tensor written = {{IQ_F32, outputs[1 + i]->view.shape, buffers[i]->view.data}};
    compare(own, "a supplied present", &written, outputs[1 + i], 0);
  }
  release_all(results, TEST_DECODER_OUTPUTS);
}

static int count_cached_steps(iq_model *model, const iq_job *job) {
  iq_step_report *steps = test_calloc(iq_model_step_count(model), sizeof *steps);
  assert_ok(iq_model_profile(model, job, steps));
  int count = 0;
  for (size_t i = 0; i < iq_model_step_count(model); i++) {
    count += strcmp(steps[i].kind, "cached attention") == 0;
  }
  test_free(steps);
  return count;
}

static test_decoder choose_decoder(trial *test, test_decoder_form form) {
  test_decoder own = {form};
  own.heads = trial_between(test, 1, 2);
  own.group = trial_pick(test, 1, 2, 3, 5);
  own.rotates = form == TEST_GROUPED && trial_chance(test, 2);
  own.sizes[0] = own.rotates ? trial_pick(test, 2, 16, 22) : trial_pick(test, 1, 7, 16, 19, 64);
  own.sizes[1] = form == TEST_GROUPED ? own.sizes[0] : trial_pick(test, 3, 8, 33, 64);
  own.has_mask = !trial_chance(test, 4);
  own.cuts_mask = trial_chance(test, 2);
  own.is_causal = !trial_chance(test, 3);
  own.window = trial_pick(test, -1, -1, 5, 70);
  own.has_side_outputs = trial_chance(test, 3);
  if (form == TEST_FUSED && trial_chance(test, 3)) {
    own.group = 1;
    own.sizes[trial_between(test, 0, 1)] = 0;
  }
  return own;
}

static void converse(uint64_t seed) {
  trial test = {.random = {~seed}};
  const test_decoder decoder = choose_decoder(&test, (test_decoder_form)(seed % TEST_FORM_COUNT));
  sequence own = start_sequence(decoder, trial_pick(&test, 1, 1, 1, 2, 2, 3, 0), seed);
  own.is_untypical = trial_chance(&test, 3);
  iq_model *reference = compile(&decoder, (iq_model_options){"reference"});
  iq_model *model = compile(&decoder, (iq_model_options){0});
  iq_model *single = compile(&decoder, (iq_model_options){.threads = 1});
  iq_state *kept = test_decoder_state(single);
  set_state(&own, kept);
  iq_tensor *buffers[TEST_CACHES];
  for (int i = 0; i < TEST_CACHES; i++) {
    buffers[i] = make_cache(&own, i, TEST_DECODER_ROOM);
  }
  for (int step = 0; step < 6; step++) {
    prepare_step(&own, step == 0 ? trial_pick(&test, 1, 30, 62, 64, 126)
                                 : trial_pick(&test, 1, 1, 1, 2, 4, 5, 35, 0));
    iq_job job = job_of(&own, NULL);
    // A mask of unknown shape might broadcast a lone head.
    if (step == 0 && own.batch > 0 && decoder.heads * decoder.group > 1 && decoder.sizes[1] > 0 &&
        count_cached_steps(model, &job) != 2) {
      fail_msg("seed %" PRIu64 ": an attention does not use its cache in place", seed);
    }
    iq_tensor *expected[TEST_DECODER_OUTPUTS] = {NULL};
    iq_tensor *outputs[TEST_DECODER_OUTPUTS] = {NULL};
    // Some expansions cannot tell a head's size without elements.
    iq_status *refusal = iq_model_run(reference, &job, expected);
    if (refusal && iq_view_count(&own.inputs[TEST_TOKENS]->view) == 0) {
      iq_status_free(refusal);
      iq_status_free(iq_model_run(model, &job, outputs));
      release_all(outputs, TEST_DECODER_OUTPUTS);
      break;
    }
    assert_ok(refusal);
    test_poison_with(step % 2 ? TEST_POISON_NAN : TEST_POISON_HUGE);
    assert_ok(iq_model_run(model, &job, outputs));
    for (int i = 0; i < TEST_DECODER_OUTPUTS && expected[i]; i++) {
      compare(&own, "against the reference", outputs[i], expected[i], 2e-4);
    }
    check_state(&own, single, kept, outputs, 0);
    check_buffers(&own, model, buffers, outputs);
    test_poison_with(TEST_NO_POISON);
    release_all(expected, TEST_DECODER_OUTPUTS);
    take_presents(&own, outputs);
  }
  release_all(buffers, TEST_CACHES);
  release_all(own.inputs, TEST_DECODER_INPUTS);
  iq_state_release(kept);
  iq_model_release(single);
  iq_model_release(model);
  iq_model_release(reference);
}

TEST(every_form_agrees_in_every_way) {
  const uint64_t count = TEST_FORM_COUNT * trial_count(4);
  for (size_t i = 0; iq_kernels_at(i); i++) {
    assert_int_equal(setenv("INFERQ_ISA", iq_kernels_at(i)->name, 1), 0);
    for (uint64_t seed = i * count; seed < (i + 1) * count; seed++) {
      converse(seed);
    }
  }
  assert_int_equal(unsetenv("INFERQ_ISA"), 0);
}

static test_decoder usual_decoder(test_decoder_form form) {
  return (test_decoder){form, 2, 2, {70, 70}, true, true, true, true, -1};
}

static void step_plainly(sequence *own, iq_model *model, int64_t count, iq_tensor **out_outputs) {
  prepare_step(own, count);
  iq_job job = job_of(own, NULL);
  assert_ok(iq_model_run(model, &job, out_outputs));
}

// One step by a plain run and by the state.
static void advance(sequence *own, iq_model *model, iq_state *kept, int64_t count,
                    double tolerance) {
  iq_tensor *outputs[TEST_DECODER_OUTPUTS] = {NULL};
  step_plainly(own, model, count, outputs);
  if (kept) {
    check_state(own, model, kept, outputs, tolerance);
  }
  take_presents(own, outputs);
}

// No key or value is beyond 16, so f16 is within 2^-8 of it, and u8 within half of 32 / 255.
TEST(rounded_caches_stay_within_their_rounding) {
  const test_decoder decoder = usual_decoder(TEST_BEAMS);
  for (size_t i = 0; iq_kernels_at(i / 2); i++) {
    assert_int_equal(setenv("INFERQ_ISA", iq_kernels_at(i / 2)->name, 1), 0);
    iq_model *model =
        compile(&decoder, (iq_model_options){.kv_cache_type = i % 2 ? IQ_U8 : IQ_F16});
    iq_state *kept = test_decoder_state(model);
    sequence own = start_sequence(decoder, 2, i);
    static const int64_t counts[] = {126, 1, 1, 1, 7};
    for (size_t step = 0; step < IQ_COUNT_OF(counts); step++) {
      set_state(&own, kept);
      advance(&own, model, kept, counts[step], i % 2 ? 0x1p-4 : 0x1p-8);
    }
    advance(&own, model, kept, 1, i % 2 ? 0x1p-4 : 0x1p-8);
    iq_tensor *held = NULL;
    assert_ok(iq_state_get(kept, 0, &held));
    assert_memory_not_equal(held->view.data, own.inputs[TEST_PASTS]->view.data,
                            iq_tensor_bytes(held));
    iq_tensor_release(held);
    release_all(own.inputs, TEST_DECODER_INPUTS);
    iq_state_release(kept);
    iq_model_release(model);
  }
  assert_int_equal(unsetenv("INFERQ_ISA"), 0);
}

TEST(a_warm_step_does_not_bind_the_body) {
  for (test_decoder_form form = 0; form < TEST_FORM_COUNT; form++) {
    const test_decoder decoder = usual_decoder(form);
    iq_model *model = compile(&decoder, (iq_model_options){0});
    const iq_cpu_program *body = (iq_cpu_program *)iq_decoder_body(model->executable);
    sequence own = start_sequence(decoder, 1, form);
    advance(&own, model, NULL, 60, 0);
    for (int step = 0; step < 8; step++) {
      advance(&own, model, NULL, 1, 0);
      assert_int_equal(body->cache_misses, 2);
    }
    release_all(own.inputs, TEST_DECODER_INPUTS);
    iq_model_release(model);
  }
}

TEST(lockstep_with_other_lengths_changes_no_bit) {
  static const iq_stop stops[] = {{false}, {true}};
  for (test_decoder_form form = 0; form < TEST_FORM_COUNT; form++) {
    const test_decoder decoder = usual_decoder(form);
    iq_model *model = compile(&decoder, (iq_model_options){0});
    sequence all[SEQUENCES];
    iq_view views[SEQUENCES][TEST_DECODER_INPUTS];
    iq_tensor *outputs[SEQUENCES][2][TEST_DECODER_OUTPUTS] = {{{NULL}}};
    iq_run runs[SEQUENCES];
    iq_run *group[SEQUENCES];
    for (int i = 0; i < SEQUENCES; i++) {
      all[i] = start_sequence(decoder, 1 + (i == 1), (uint64_t)i);
      advance(&all[i], model, NULL, 1 + 21 * i, 0);
      step_plainly(&all[i], model, i == 3 ? 6 : 1, outputs[i][0]);
      for (int j = 0; j < TEST_DECODER_INPUTS; j++) {
        views[i][j] = all[i].inputs[j]->view;
      }
      runs[i] = (iq_run){views[i], outputs[i][1], &stops[i == 2]};
      group[i] = &runs[i];
    }
    iq_executable_run(model->executable, group, SEQUENCES);
    for (int i = 0; i < SEQUENCES; i++) {
      assert_int_equal(test_code(runs[i].status), i == 2 ? IQ_CANCELLED : IQ_OK);
      for (int j = 0; i != 2 && j <= TEST_CACHES; j++) {
        compare(&all[i], "in lockstep", outputs[i][1][j], outputs[i][0][j], 0);
      }
      release_all(outputs[i][0], TEST_DECODER_OUTPUTS);
      release_all(outputs[i][1], TEST_DECODER_OUTPUTS);
      release_all(all[i].inputs, TEST_DECODER_INPUTS);
    }
    iq_model_release(model);
  }
}

static sequence fork_sequence(const sequence *from, uint64_t seed) {
  sequence own = *from;
  own.test.random.state = seed;
  for (int i = 0; i < TEST_DECODER_INPUTS; i++) {
    iq_tensor_retain(own.inputs[i]);
  }
  return own;
}

// They race for the rest of the page that they share.
TEST(copies_of_a_state_go_their_own_ways_at_once) {
  const test_decoder decoder = usual_decoder(TEST_GROUPED);
  iq_model *model = compile(&decoder, (iq_model_options){0});
  iq_queue *queue = NULL;
  assert_ok(iq_queue_create(model, SEQUENCES, &queue));
  iq_state *kept = test_decoder_state(model);
  sequence own = start_sequence(decoder, 1, 0);
  set_state(&own, kept);
  advance(&own, model, kept, 58, 0);
  for (int round = 0; round < 8; round++) {
    sequence forks[SEQUENCES];
    iq_state *copies[SEQUENCES];
    iq_tensor *outputs[SEQUENCES][TEST_DECODER_OUTPUTS] = {{NULL}};
    for (int i = 0; i < SEQUENCES; i++) {
      forks[i] = fork_sequence(&own, (uint64_t)(round * SEQUENCES + i));
      assert_ok(iq_state_copy(kept, &copies[i]));
      step_plainly(&forks[i], model, 1 + i % 2, outputs[i]);
    }
    for (int i = 0; i < SEQUENCES; i++) {
      iq_job job = job_of(&forks[i], copies[i]);
      assert_ok(iq_queue_submit(queue, &job, NULL));
    }
    assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
    advance(&own, model, kept, 1, 0);
    for (int i = 0; i < SEQUENCES; i++) {
      take_presents(&forks[i], outputs[i]);
      advance(&forks[i], model, copies[i], 1, 0);
      release_all(forks[i].inputs, TEST_DECODER_INPUTS);
      iq_state_release(copies[i]);
    }
  }
  release_all(own.inputs, TEST_DECODER_INPUTS);
  iq_state_release(kept);
  iq_queue_release(queue);
  iq_model_release(model);
}

static iq_status *try_step(const sequence *own, iq_model *model, iq_job job, int64_t length,
                           int64_t total) {
  iq_input arrays[TEST_PASTS];
  memcpy(arrays, own->arrays, sizeof arrays);
  arrays[TEST_LENGTHS].data = &length;
  arrays[TEST_TOTAL].data = &total;
  job.inputs = arrays;
  job.input_count = TEST_PASTS;
  return iq_model_run(model, &job, (iq_tensor *[TEST_DECODER_OUTPUTS]){NULL});
}

static size_t memory_in_use(void) {
  iq_memory_set_limit(1); // which gives back all that was kept
  iq_memory_set_limit(0);
  return iq_memory_held();
}

TEST(a_step_that_fails_leaves_the_cache_and_reset_frees_it) {
  test_decoder decoder = usual_decoder(TEST_GROUPED);
  decoder.rotates = false;
  iq_model *model = compile(&decoder, (iq_model_options){0});
  iq_state *kept = test_decoder_state(model);
  sequence own = start_sequence(decoder, 1, 0);
  set_state(&own, kept);
  advance(&own, model, kept, 130, 0);
  advance(&own, model, kept, 1, 0);
  const iq_job job = {.state = kept};
  const size_t before = memory_in_use();
  assert_error(try_step(&own, model, job, 200, 132), IQ_INVALID_ARGUMENT, "do not fit a cache");
  iq_memory_set_limit(before + (1 << 20));
  assert_error(try_step(&own, model, job, INT32_MAX, INT32_MAX), IQ_OUT_OF_MEMORY, "KV cache");
  iq_memory_set_limit(0);
  iq_token *token = NULL;
  assert_ok(iq_token_create(&token));
  iq_token_set(token, true);
  assert_error(try_step(&own, model, (iq_job){.token = token, .state = kept}, 132, 132),
               IQ_CANCELLED, "");
  iq_token_release(token);
  assert_error(try_step(&own, model, (iq_job){.timeout = 1e-9, .state = kept}, 132, 132),
               IQ_TIMED_OUT, "");
  assert_true(memory_in_use() <= before);
  compare_state(&own, kept, own.inputs + TEST_PASTS, 0);
  advance(&own, model, kept, 1, 0);

  const size_t held = memory_in_use();
  assert_ok(iq_state_reset(kept));
  assert_true(memory_in_use() + TEST_CACHES * iq_tensor_bytes(own.inputs[TEST_PASTS]) <= held);
  release_all(own.inputs, TEST_DECODER_INPUTS);
  iq_state_release(kept);
  iq_model_release(model);
}

int main(int argc, char **argv) {
  cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_form_agrees_in_every_way),
      cmocka_unit_test(rounded_caches_stay_within_their_rounding),
      cmocka_unit_test(a_warm_step_does_not_bind_the_body),
      cmocka_unit_test(lockstep_with_other_lengths_changes_no_bit),
      cmocka_unit_test(copies_of_a_state_go_their_own_ways_at_once),
      cmocka_unit_test(a_step_that_fails_leaves_the_cache_and_reset_frees_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
