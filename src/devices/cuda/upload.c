// Brings a run's inputs to the GPU. The small ones wait in the lane's pinned memory for the
// launches. The large ones go at once: from where they are if a submission has put them in the
// model's staging memory, and otherwise through the lane's.
#include "devices/batching/batch.h"
#include "devices/cuda/lane.h"
#include "devices/cuda/steps.h"

enum {
  PIECE_BYTES = 1 << 20, // which goes up while the next is copied
};

// One large input on its way. The bytes between the two offsets are still in the lane's memory.
typedef struct sender {
  iq_gpu_lane *lane;
  size_t sent;
  size_t end;
} sender;

static iq_status *flush(sender *to) {
  const iq_gpu_buffer *buffers = to->lane->buffers;
  size_t start = to->sent;
  to->sent = to->end;
  return start < to->end
             ? iq_gpu_lane_transfer(to->lane, buffers[IQ_GPU_ON_DEVICE].data + start,
                                    buffers[IQ_GPU_PINNED].data + start, to->end - start)
             : NULL;
}

static iq_status *send_span(sender *to, iq_batch_span span) {
  iq_gpu_lane *lane = to->lane;
  if (span.bytes >= IQ_GPU_LARGE_INPUT_BYTES &&
      iq_gpu_staging_hold(lane->staging, span.data, &lane->holds)) {
    IQ_TRY(flush(to));
    char *place = lane->buffers[IQ_GPU_ON_DEVICE].data + to->end;
    to->sent = to->end += span.bytes;
    return iq_gpu_lane_transfer(lane, place, span.data, span.bytes);
  }
  for (size_t done = 0, count; done < span.bytes; done += count) {
    count = (size_t)iq_min((int64_t)(span.bytes - done), PIECE_BYTES);
    memcpy(lane->buffers[IQ_GPU_PINNED].data + to->end, span.data + done, count);
    to->end += count;
    IQ_TRY(to->end - to->sent >= PIECE_BYTES ? flush(to) : NULL);
  }
  return NULL;
}

static void copy_to_lane(const iq_gpu_lane *lane, const iq_run *run, size_t input, size_t offset) {
  char *place = lane->buffers[IQ_GPU_PINNED].data + offset;
  if (run->batch) {
    iq_batch_gather(run->batch, input, place);
  } else {
    memcpy(place, run->inputs[input].data, iq_view_bytes(&run->inputs[input]));
  }
}

static iq_status *send_large(iq_gpu_lane *lane, const iq_run *run, size_t input, size_t offset) {
  sender to = {lane, offset, offset};
  iq_batch_span spans[IQ_MOST_JOINED];
  spans[0] = (iq_batch_span){run->inputs[input].data, iq_view_bytes(&run->inputs[input])};
  size_t count = run->batch ? iq_batch_spans(run->batch, input, spans) : 1;
  if (count == 0) {
    copy_to_lane(lane, run, input, offset);
    to.end += iq_view_bytes(&run->inputs[input]);
  }
  for (size_t i = 0; i < count; i++) {
    IQ_TRY(send_span(&to, spans[i]));
  }
  return flush(&to);
}

iq_status *iq_gpu_lane_upload(iq_gpu_lane *lane, const iq_gpu_shapes *shapes, const iq_run *run) {
  for (const iq_gpu_known *known = iq_gpu_binding_of(shapes->binding)->newest_known; known;
       known = known->older) {
    memcpy(lane->buffers[IQ_GPU_PINNED].data + known->offset, known->data, known->bytes);
  }
  iq_status *status = NULL;
  iq_batch_hold(run->batch);
  for (size_t i = 0; !status && i < shapes->binding->program->graph->input_count; i++) {
    size_t offset = shapes->binding->bases[IQ_BASE_PORTS + i];
    if (iq_view_bytes(&run->inputs[i]) >= IQ_GPU_LARGE_INPUT_BYTES) {
      status = send_large(lane, run, i, offset);
    } else {
      copy_to_lane(lane, run, i, offset);
    }
  }
  iq_batch_let_go(run->batch);
  return status;
}
