#include "base/os/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/os/linux/affinity.h"
#include "base/os/linux/cgroup.h"
#include "base/sizes.h"

typedef struct controller {
  const char *name;
  int64_t (*folder_limit)(const char *folder, bool unified); // INT64_MAX for none
} controller;

static bool list_has(const char *list, const char *name) {
  while (*list) {
    size_t length = strcspn(list, ",\n");
    if (length == strlen(name) && strncmp(list, name, length) == 0) {
      return true;
    }
    list += length + (list[length] != '\0');
  }
  return false;
}

// The file's number at `position`, or 0 if it has none there, as with "max".
static int64_t read_number(const char *folder, const char *name, int position) {
  char text[PATH_MAX];
  int length = snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = length < PATH_MAX ? fopen(text, "re") : NULL;
  if (!file) {
    return 0;
  }
  char *cursor = fgets(text, sizeof text, file);
  fclose(file);
  int64_t number = 0;
  for (int i = 0; cursor && i <= position; i++) {
    number = strtoll(cursor, &cursor, 10);
  }
  return number;
}

static int64_t folder_cpu_limit(const char *folder, bool unified) {
  int64_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
  int64_t period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

static int64_t folder_memory_limit(const char *folder, bool unified) {
  int64_t bytes = read_number(folder, unified ? "memory.max" : "memory.limit_in_bytes", 0);
  return bytes > 0 ? bytes : INT64_MAX;
}

// `group` is the process's path in the hierarchy, whose folder `root` is mounted at `mount_point`.
static int64_t hierarchy_limit(controller of, const char *group, const char *root,
                               const char *mount_point, bool unified) {
  size_t skipped = strcmp(root, "/") == 0 ? 0 : strlen(root);
  bool inside = strncmp(group, root, skipped) == 0 && (!group[skipped] || group[skipped] == '/');
  char folder[PATH_MAX];
  if (!inside || snprintf(folder, PATH_MAX, "%s%s", mount_point, group + skipped) >= PATH_MAX) {
    return INT64_MAX;
  }
  int64_t limit = of.folder_limit(folder, unified);
  for (char *slash; (slash = strrchr(folder + strlen(mount_point), '/'));) {
    *slash = '\0';
    limit = iq_min(limit, of.folder_limit(folder, unified));
  }
  return limit;
}

// mountinfo writes spaces and backslashes as a backslash and three octal digits.
static char *unescape(char *text) {
  char *to = text;
  for (const char *from = text; *from; to++) {
    if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
      *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
      from += 4;
    } else {
      *to = *from++;
    }
  }
  *to = '\0';
  return text;
}

static char *field_after(char **cursor, int skipped) {
  for (int i = 0; i < skipped; i++) {
    strsep(cursor, " ");
  }
  return strsep(cursor, " ");
}

// A line is "id parent device root mount-point options... - type source options".
static int64_t group_limit(controller of, const char *group, bool unified,
                           const char *mountinfo_path) {
  int64_t limit = INT64_MAX;
  FILE *file = fopen(mountinfo_path, "re");
  if (!file) {
    return limit;
  }
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
    char *tail = strstr(line, unified ? " - cgroup2 " : " - cgroup ");
    const char *options = field_after(&tail, 4);
    char *cursor = line;
    char *root = field_after(&cursor, 3);
    char *mount_point = field_after(&cursor, 0);
    if (options && mount_point && (unified || list_has(options, of.name))) {
      limit =
          iq_min(limit, hierarchy_limit(of, group, unescape(root), unescape(mount_point), unified));
    }
  }
  free(line);
  fclose(file);
  return limit;
}

// A line is "id:controllers:path", with no controllers in version 2.
static int64_t cgroup_limit(controller of, const char *cgroup_path, const char *mountinfo_path) {
  int64_t limit = INT64_MAX;
  FILE *file = fopen(cgroup_path, "re");
  if (!file) {
    return limit;
  }
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
    char *cursor = line;
    strsep(&cursor, ":");
    const char *controllers = strsep(&cursor, ":");
    const char *group = strsep(&cursor, "\n");
    if (group && (!*controllers || list_has(controllers, of.name))) {
      limit = iq_min(limit, group_limit(of, group, !*controllers, mountinfo_path));
    }
  }
  free(line);
  fclose(file);
  return limit;
}

int64_t iq_cgroup_cpu_limit(const char *cgroup_path, const char *mountinfo_path) {
  return cgroup_limit((controller){"cpu", folder_cpu_limit}, cgroup_path, mountinfo_path);
}

int64_t iq_cgroup_memory_limit(const char *cgroup_path, const char *mountinfo_path) {
  return cgroup_limit((controller){"memory", folder_memory_limit}, cgroup_path, mountinfo_path);
}

int iq_machine_cpus(void) {
  iq_cpu_mask mask;
  int allowed = iq_process_affinity(&mask) ? CPU_COUNT_S(sizeof mask, mask.sets) : 1;
  return (int)iq_min(allowed, iq_cgroup_cpu_limit("/proc/self/cgroup", "/proc/self/mountinfo"));
}

int64_t iq_machine_memory(void) {
  int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return iq_min(physical > 0 ? physical : INT64_MAX,
                iq_cgroup_memory_limit("/proc/self/cgroup", "/proc/self/mountinfo"));
}

#ifdef __aarch64__
bool iq_machine_has_dot_products(void) {
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif
