// What the parts of `inferq run` share.
#pragma once

#include "workload.h"

// ---- samples.c: the files that the command line names ----

typedef struct input_file {
  char *path;
  const char *name; // the path's last part
  size_t input;
  size_t bytes;
  bool is_special; // a pipe or a device in a folder, which could keep a reader waiting for ever
} input_file;

typedef struct file_identity {
  uint64_t device;
  uint64_t inode;
} file_identity;

// The files of one name, which make one request. They are in the order of their inputs.
typedef struct sample {
  const char *name; // null if every input has just one file
  const input_file *files;
  size_t file_count;
} sample;

typedef struct samples {
  iq_tensor **shared; // for each input that has one file for all samples; null for the others
  sample *items;
  size_t count;
  input_file *files;
  size_t file_count;
  size_t ignored;            // entries of the folders that are not .npy files
  file_identity *identities; // of all that is read, sorted
  size_t identity_count;
} samples;

samples find_samples(const options *given, const iq_graph *graph);
void release_samples(samples *all, size_t input_count);

// Whether the run reads this file, by any path.
bool is_read(const samples *all, const iq_file_facts *facts);

// Fills `tensors`, which starts null and which the caller releases either way. Reports what is
// wrong with the sample and returns false.
bool read_sample(const samples *all, const sample *chosen, const iq_graph *graph,
                 iq_tensor **tensors);

// ---- results.c: where the outputs go ----

typedef struct results {
  char **stems; // DIR/OUTPUT for each output, or a single result's path without its .npy
  size_t count;
} results;

// Makes the folders, and checks that no result would replace an input. The caller frees the stems.
results prepare_results(const char *path, const iq_graph *graph, const samples *all);
char *result_path(const results *saved, size_t output, const sample *chosen); // the caller frees it
bool has_results(const results *saved, const sample *chosen);

// Each file appears whole, and only once all are written. Otherwise this reports why and returns
// false.
bool save_results(const results *saved, const sample *chosen, const iq_request *request);
