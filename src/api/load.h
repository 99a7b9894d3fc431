#pragma once

#include "formats/read.h"

// As iq_model_load, with `label` in place of the path in the model's errors. It may be null. The
// model takes no default inputs but those that the reading feeds.
iq_status *iq_model_load_as(const iq_reading *reading, const char *label,
                            const iq_model_options *options, iq_model **out_model);

// Lets jobs feed the default inputs that the model's reading has listed. Takes over the reading's
// stamps, and leaves them empty.
iq_status *iq_model_allow_defaults(iq_model *model, const iq_reading *reading,
                                   const iq_model_options *options);
