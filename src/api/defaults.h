#pragma once

#include "formats/read.h"

// Lets jobs feed the default inputs that the model's reading has listed. Takes over the reading's
// stamps, and leaves them empty.
iq_status *iq_model_allow_defaults(iq_model *model, const iq_reading *reading,
                                   const iq_model_options *options);
