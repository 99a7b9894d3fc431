// The layout of huggingface_hub's cache. A file is REPOSITORY/snapshots/COMMIT/NAME, which links to
// REPOSITORY/blobs/ETAG. That may in turn link into a store that all repositories share, which is
// blobs/HA/HASH beside them.
#pragma once

#include <stdbool.h>

// Whether `path` leads to a blob of the repository that `folder` is a snapshot of, or that the
// model's path leads into. `folder` has no links in it, and `model_path` may be null.
bool iq_hub_cache_holds(const char *folder, const char *model_path, const char *path);
