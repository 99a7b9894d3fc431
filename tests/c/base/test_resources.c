// The pool's size and the memory limit, from cgroup files that the tests write.
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/linux/cgroup.h"
#include "base/resources.h"
#include "support/support.h"

static char folder[PATH_MAX];

static int enter_folder(void **state) {
  (void)state;
  snprintf(folder, sizeof folder, "%s/inferq-XXXXXX", P_tmpdir);
  return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  (void)kind;
  (void)place;
  return remove(path);
}

static int remove_folder(void **state) {
  (void)state;
  return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *path, const char *text) {
  char parent[PATH_MAX];
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
    mkdir(parent, 0700);
  }
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static int64_t limit(void) {
  return iq_cgroup_cpu_limit("cgroup", "mountinfo");
}

TEST(version_2_takes_the_tightest_ancestor) {
  write_file("cgroup", "0::/pod/app\n");
  write_file("mountinfo", "30 25 0:26 / my\\040fs rw shared:4 - cgroup2 cgroup2 rw\n");
  write_file("my fs/pod/app/cpu.max", "max 100000\n");
  assert_int_equal(limit(), INT64_MAX);
  write_file("my fs/pod/cpu.max", "250000 100000\n");
  assert_int_equal(limit(), 3);
  write_file("my fs/pod/app/cpu.max", "10000 100000\n");
  assert_int_equal(limit(), 1);
}

TEST(memory_limits_are_read_from_both_versions_and_the_environment) {
  write_file("cgroup", "0::/pod/app\n");
  write_file("mountinfo", "30 25 0:26 / fs rw - cgroup2 cgroup2 rw\n"
                          "31 25 0:27 / old rw - cgroup cgroup rw,memory\n");
  write_file("fs/pod/app/memory.max", "max\n");
  assert_int_equal(iq_cgroup_memory_limit("cgroup", "mountinfo"), INT64_MAX);
  write_file("fs/pod/memory.max", "8589934592\n");
  assert_int_equal(iq_cgroup_memory_limit("cgroup", "mountinfo"), INT64_C(8) << 30);
  write_file("cgroup", "4:memory:/job\n");
  write_file("old/job/memory.limit_in_bytes", "1048576\n");
  assert_int_equal(iq_cgroup_memory_limit("cgroup", "mountinfo"), 1 << 20);

  unsetenv("INFERQ_MEMORY_LIMIT");
  int64_t usual = iq_memory_allowance();
  const struct {
    const char *text;
    int64_t bytes;
  } settings[] = {{"5000", 5000}, {"2K", 2048},   {"3G", INT64_C(3) << 30}, {"", usual},
                  {"-1", usual},  {"2MB", usual}, {"1.5G", usual}};
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
    setenv("INFERQ_MEMORY_LIMIT", settings[i].text, 1);
    assert_int_equal(iq_memory_allowance(), settings[i].bytes);
  }
}

TEST(version_1_finds_the_cpu_controller_below_its_mounted_root) {
  write_file("cgroup", "5:cpuset:/box/1\n4:cpu,cpuacct:/box/1\n");
  write_file("mountinfo", "1 0 0:1 /box/1 set rw - cgroup cgroup rw,cpuset\n"
                          "2 0 0:2 /box/1 cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                          "3 0 0:2 /box/2 set rw - cgroup cgroup rw,cpu,cpuacct\n");
  write_file("set/cpu.cfs_quota_us", "100000\n");
  write_file("set/cpu.cfs_period_us", "100000\n");
  write_file("cpu/cpu.cfs_quota_us", "-1\n");
  write_file("cpu/cpu.cfs_period_us", "50000\n");
  assert_int_equal(limit(), INT64_MAX);
  write_file("cpu/cpu.cfs_quota_us", "200000\n");
  assert_int_equal(limit(), 4);
}

TEST(missing_and_damaged_files_set_no_limit) {
  assert_int_equal(limit(), INT64_MAX);
  write_file("cgroup", "nonsense\n0::/\n");
  assert_int_equal(limit(), INT64_MAX);
  write_file("mountinfo", "\n - cgroup2 \n1 0 0:1 / fs rw - cgroup2 none rw\n");
  write_file("fs/cpu.max", "100000 0\n");
  assert_int_equal(limit(), INT64_MAX);
}

TEST(the_environment_overrides_with_a_positive_number) {
  unsetenv("INFERQ_THREADS");
  int detected = iq_cpu_count();
  assert_in_range(detected, 1, sysconf(_SC_NPROCESSORS_CONF));
  setenv("INFERQ_THREADS", "37", 1);
  assert_int_equal(iq_cpu_count(), 37);
  setenv("INFERQ_THREADS", "37 cores", 1);
  assert_int_equal(iq_cpu_count(), detected);
  setenv("INFERQ_THREADS", "0", 1);
  assert_int_equal(iq_cpu_count(), detected);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, enter_folder, remove_folder)

int main(void) {
  const struct CMUnitTest tests[] = {
      CASE(version_2_takes_the_tightest_ancestor),
      CASE(version_1_finds_the_cpu_controller_below_its_mounted_root),
      CASE(memory_limits_are_read_from_both_versions_and_the_environment),
      CASE(missing_and_damaged_files_set_no_limit),
      CASE(the_environment_overrides_with_a_positive_number),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
