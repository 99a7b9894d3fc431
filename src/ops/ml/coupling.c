// The probabilities of classes from those of their pairs, by the second method of Wu, Lin and Weng
// (2004), with the stopping rule of LIBSVM. Models that it has trained expect that very iteration.
#include <math.h>

#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  MOST_SWEEPS = 100,
  MOST_CLASSES = 1 << 16,
};

static const double least_probability = 1e-7;
static const double total_tolerance = 0.005;

// Minimizes p'Qp over the vectors p that sum to 1.
typedef struct problem {
  int64_t classes;
  double *q;
  double *p;
  double *qp;
} problem;

static int64_t count_classes(const iq_call *call) {
  return iq_attribute_int(call->attributes, "classes", 0);
}

static iq_status *coupling_shapes(const iq_call *call) {
  int64_t classes = count_classes(call);
  if (classes < 2 || classes > MOST_CLASSES) {
    return iq_error(IQ_UNSUPPORTED, "there must be from 2 to %d classes", MOST_CLASSES);
  }
  IQ_TRY(iq_require_shape(call, 0, "the input",
                          (iq_shape){2, {IQ_UNKNOWN, classes * (classes - 1) / 2}}));
  call->outputs[0]->shape = (iq_shape){2, {call->inputs[0]->shape.dims[0], classes}};
  return NULL;
}

static size_t coupling_scratch(const iq_call *call) {
  return (size_t)(count_classes(call) * (count_classes(call) + 2)) * sizeof(double);
}

// From element `pair` on, `wins` has the chance of each pair's lower class.
static void pose(const problem *s, const iq_view *wins, int64_t pair) {
  int64_t n = s->classes;
  for (int64_t i = 0; i < n; i++) {
    s->p[i] = 1 / (double)n;
    s->q[i * n + i] = 0;
  }
  for (int64_t i = 0; i < n; i++) {
    for (int64_t j = i + 1; j < n; j++) {
      double win = iq_view_float(wins, pair++);
      win = isnan(win) ? win : fmin(fmax(win, least_probability), 1 - least_probability);
      s->q[i * n + i] += (1 - win) * (1 - win);
      s->q[j * n + j] += win * win;
      s->q[i * n + j] = s->q[j * n + i] = -win * (1 - win);
    }
  }
}

// One step along each coordinate. False, with nothing changed, if p is already close enough.
static bool sweep(const problem *s) {
  int64_t n = s->classes;
  double objective = 0;
  for (int64_t i = 0; i < n; i++) {
    s->qp[i] = 0;
    for (int64_t j = 0; j < n; j++) {
      s->qp[i] += s->q[i * n + j] * s->p[j];
    }
    objective += s->p[i] * s->qp[i];
  }
  bool is_far = false;
  for (int64_t i = 0; i < n; i++) {
    is_far |= fabs(s->qp[i] - objective) >= total_tolerance / (double)n;
  }
  for (int64_t i = 0; is_far && i < n; i++) {
    const double *row = s->q + i * n;
    double step = (objective - s->qp[i]) / row[i];
    double shrink = 1 / (1 + step);
    objective = (objective + step * (step * row[i] + 2 * s->qp[i])) * shrink * shrink;
    s->p[i] += step;
    for (int64_t j = 0; j < n; j++) {
      s->qp[j] = (s->qp[j] + step * row[j]) * shrink;
      s->p[j] *= shrink;
    }
  }
  return is_far;
}

static iq_status *evaluate_coupling(const iq_call *call) {
  const iq_view *wins = call->inputs[0];
  const iq_view *output = call->outputs[0];
  int64_t n = count_classes(call);
  double *scratch = call->scratch;
  problem s = {n, scratch, scratch + n * n, scratch + n * n + n};
  for (int64_t row = 0, turn = 0; row < wins->shape.dims[0]; row++) {
    pose(&s, wins, row * wins->shape.dims[1]);
    for (int sweeps = 0, goes_on = true; goes_on && sweeps < MOST_SWEEPS; sweeps++) {
      IQ_TRY(iq_call_poll(call, n > IQ_CHUNK ? 0 : turn++));
      goes_on = sweep(&s);
    }
    iq_convert(IQ_F64, s.p, output->type, iq_view_at(output, row * n), n);
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.PairwiseCoupling", 1, 1, .types = iq_all_floats, .shapes = coupling_shapes,
     .evaluate = evaluate_coupling, .scratch_bytes = coupling_scratch},
};

const iq_op_family iq_coupling_ops = IQ_OP_FAMILY(ops);
