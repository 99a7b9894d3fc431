#pragma once

#include <sys/stat.h>

#include "base/os/clock.h"
#include "base/os/path.h"

static inline iq_file_facts iq_facts_from(const struct stat *found) {
  return (iq_file_facts){S_ISREG(found->st_mode)   ? IQ_REGULAR_FILE
                         : S_ISDIR(found->st_mode) ? IQ_FOLDER
                                                   : IQ_SPECIAL_FILE,
                         found->st_dev, found->st_ino, (uint64_t)found->st_size,
                         (uint64_t)found->st_mtim.tv_sec * IQ_SECOND +
                             (uint64_t)found->st_mtim.tv_nsec};
}
