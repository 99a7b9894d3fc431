#include "hard_input.h"

#include <float.h>
#include <math.h>

#include "base/sizes.h"

iq_value *hard_input(trial *test, iq_type type, iq_shape shape) {
  static const double reals[] = {0,    -0.0,  1,     -1,   0.5,  2.5,     INFINITY, -INFINITY,
                                 NAN,  1e-40, 3e9,   -3e9, 1e19, FLT_MAX, 0x1p31,   -0x1p31,
                                 -710, 710,   65520, 3e-8, 255,  1e-310};
  static const int64_t wholes[] = {0, 1, -1, 7, 8, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
  iq_value *input = trial_input(test, type, shape, 1);
  const iq_view *view = &test->inputs[test->builder.graph->input_count - 1]->view;
  int rarity = (int)trial_pick(test, 5, 300, 100000);
  for (int64_t i = 0; type != IQ_BOOL && i < iq_view_count(view); i++) {
    if (trial_chance(test, rarity) && iq_type_is_float(type)) {
      iq_store_float(type, view->data, i, reals[trial_between(test, 0, IQ_COUNT_OF(reals) - 1)]);
    } else if (trial_chance(test, rarity)) {
      iq_store_integer(type, view->data, i,
                       wholes[trial_between(test, 0, IQ_COUNT_OF(wholes) - 1)]);
    } else if (trial_chance(test, 3)) {
      iq_store_integer(type, view->data, i, trial_between(test, -9, 9));
    } else if (iq_type_is_float(type)) {
      int power = (int)trial_between(test, -2, 5);
      iq_store_float(type, view->data, i, ldexp(iq_view_float(view, i), power));
    }
  }
  return input;
}
