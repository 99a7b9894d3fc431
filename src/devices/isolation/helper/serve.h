#pragma once

#include "inferq.h"

// The whole program. Only a wheel's private library holds and exports it.
IQ_API int iq_helper_serve(int count, char **arguments);
