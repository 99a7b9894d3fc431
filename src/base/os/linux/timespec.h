#pragma once

#include <time.h>

#include "base/os/clock.h"

#define IQ_TIMESPEC(time) (&(struct timespec){(time) / IQ_SECOND, (time) % IQ_SECOND})
