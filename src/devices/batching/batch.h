// Several requests as one run: which fit together, and how their inputs and results are copied.
#pragma once

#include "base/os/thread.h"
#include "devices/device.h"
#include "devices/fleet/spec.h"
#include "passes/batching/batching.h"

// How one model's requests are joined, and what its runs have shown of the memory that they need.
typedef struct iq_batcher {
  iq_batching_plan plan;
  _Atomic float output_ratio;  // of the latest run's output bytes to its input bytes
  _Atomic int64_t lower_limit; // on a batch's bytes, since one was too large for the device
  _Atomic int64_t lower_until;
} iq_batcher;

// One request's part in a batch.
typedef struct iq_portion {
  const iq_view *inputs; // null once it has been withdrawn
  int64_t items;         // 0 if it runs alone
  int64_t length;        // of its tokens, if they may be padded; else 0
  int64_t item_bytes;    // of input
} iq_portion;

typedef struct iq_batch {
  iq_batcher *batcher;
  const iq_spec *spec;
  size_t count;
  int64_t items; // with the filler, once it is open
  int64_t item_bytes;
  int64_t shortest;
  int64_t length;
  int64_t most_bytes; // of input
  // From iq_batch_open on.
  iq_view *inputs;     // joined, and without data
  iq_tensor **results; // each portion's outputs, and then as many nulls for the run itself
  size_t output_count;
  size_t output_bytes;
  iq_mutex lock; // held while the portions' inputs are read; its owner initializes it
  iq_portion portions[IQ_MOST_JOINED];
} iq_batch;

// ---- fit.c: which requests fit together ----

// Reads the elements of masks.
iq_portion iq_batcher_portion(const iq_batcher *batcher, const iq_view *inputs);

// The most items of this size that a batch on the device holds. It may be 0.
int64_t iq_batcher_room(const iq_batcher *batcher, const iq_spec *spec, int64_t item_bytes);

// After any run on a device that joins requests.
void iq_batcher_learn(iq_batcher *batcher, const iq_run *run);

// These two are quick, and allocate nothing. The second is false if the portion does not fit.
void iq_batch_start(iq_batch *batch, iq_batcher *batcher, const iq_spec *spec,
                    const iq_portion *first);
bool iq_batch_add(iq_batch *batch, const iq_portion *portion);
bool iq_batch_is_full(const iq_batch *batch);

// Adds the filler to the count of items.
void iq_batch_round_up(iq_batch *batch);

// ---- batch.c: for whoever runs a batch ----

// Points the run at the batch. The batch is to be closed even if this fails.
iq_status *iq_batch_open(iq_batch *batch, iq_run *run);

// Releases the results that nobody has taken. The model may be gone by then.
void iq_batch_close(iq_batch *batch);

// After this, the portion's inputs are never read again. False, with no effect, while a device is
// reading them. One portion must stay.
bool iq_batch_withdraw(iq_batch *batch, size_t index);

static inline iq_tensor **iq_batch_results(const iq_batch *batch, size_t index) {
  return batch->results + index * batch->output_count;
}

// For a device that does not take batches: joins the inputs in tensors, and splits its outputs.
iq_status *iq_batch_run_joined(iq_executable *executable, iq_run *run);

// ---- batch.c: for a device that takes batches ----

// Between these two, it writes each joined input to its own memory. Both accept null.
void iq_batch_hold(iq_batch *batch);
void iq_batch_let_go(iq_batch *batch);
void iq_batch_gather(const iq_batch *batch, size_t input, void *to);

// Bytes that follow each other in one portion's input and in the joined one.
typedef struct iq_batch_span {
  char *data;
  size_t bytes;
} iq_batch_span;

// In place of gathering: gives the spans that make up a joined input, in order, and their count.
// That is at most IQ_MOST_JOINED, and 0 if the input is padded or its items are interleaved.
size_t iq_batch_spans(const iq_batch *batch, size_t input, iq_batch_span *out_spans);

// Copies each portion's part of an output of the run.
iq_status *iq_batch_split(iq_batch *batch, size_t output, const iq_view *joined);
