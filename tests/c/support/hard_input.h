#pragma once

#include "trial.h"

// An input with many equal elements, some of any size, and the odd ones of its type.
// Its first axis may be dynamic.
iq_value *hard_input(trial *test, iq_type type, iq_shape shape);
