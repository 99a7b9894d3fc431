// Pairs the inputs' files by name.
#include "run.h"

static void remember(samples *all, const iq_file_facts *facts) {
  all->identities = grow(all->identities, all->identity_count, sizeof *all->identities);
  all->identities[all->identity_count++] = (file_identity){facts->device, facts->number};
}

static void remember_path(samples *all, const char *path) {
  iq_file_facts facts;
  if (iq_path_facts(path, &facts)) {
    remember(all, &facts);
  }
}

static int compare_identities(const void *left, const void *right) {
  const file_identity *a = left;
  const file_identity *b = right;
  return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                : (a->inode > b->inode) - (a->inode < b->inode);
}

bool is_read(const samples *all, const iq_file_facts *facts) {
  file_identity key = {facts->device, facts->number};
  return all->identity_count &&
         bsearch(&key, all->identities, all->identity_count, sizeof key, compare_identities);
}

// Takes over the path. A file that is missing is reported in its turn.
static void add_file(samples *all, char *path, size_t input, bool is_listed) {
  input_file file = {path, iq_path_name(path), input};
  iq_file_facts facts;
  if (iq_path_facts(path, &facts)) {
    remember(all, &facts);
    file.bytes = facts.size;
    file.is_special = is_listed && facts.kind != IQ_REGULAR_FILE;
  }
  all->files = grow(all->files, all->file_count, sizeof file);
  all->files[all->file_count++] = file;
}

static void add_folder(samples *all, const char *folder, size_t input) {
  listing files = list_folder(folder);
  for (size_t i = 0; i < files.count; i++) {
    add_file(all, files.paths[i], input, true);
  }
  all->ignored += files.others;
  free(files.paths);
}

static int compare_files(const void *left, const void *right) {
  const input_file *a = left;
  const input_file *b = right;
  int order = strverscmp(a->name, b->name);
  return order ? order : (a->input > b->input) - (a->input < b->input);
}

static void group_by_name(samples *all) {
  if (all->file_count == 0) {
    all->items = allocate(1, sizeof *all->items);
    all->count = 1;
    return;
  }
  qsort(all->files, all->file_count, sizeof *all->files, compare_files);
  for (const input_file *file = all->files; file < all->files + all->file_count; file++) {
    if (file == all->files || strcmp(file[-1].name, file->name) != 0) {
      all->items = grow(all->items, all->count, sizeof *all->items);
      all->items[all->count++] = (sample){file->name, file};
    } else if (file[-1].input == file->input) {
      fail(EXIT_FAILURE, "%s and %s have the same name, so their results would too; run them apart",
           file[-1].path, file->path);
    }
    all->items[all->count - 1].file_count++;
  }
}

// How many paths each input is given. The caller frees it.
static size_t *count_paths(const options *given, const iq_graph *graph) {
  size_t *counts = allocate(iq_graph_input_count(graph), sizeof *counts);
  for (size_t i = 0; i < given->inputs.count; i++) {
    counts[find_input(given, graph, given->inputs.items[i].name)]++;
  }
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    if (counts[i] == 0) {
      fail(EXIT_USAGE, "input \"%s\" needs a file or a folder, as in %s=FILE.npy",
           input_name(graph, i), input_name(graph, i));
    }
  }
  return counts;
}

samples find_samples(const options *given, const iq_graph *graph) {
  samples all = {allocate(iq_graph_input_count(graph), sizeof *all.shared)};
  size_t *counts = count_paths(given, graph);
  remember_path(&all, given->model_path);
  for (size_t i = 0; i < given->inputs.count; i++) {
    const char *path = given->inputs.items[i].path;
    size_t input = find_input(given, graph, given->inputs.items[i].name);
    if (is_folder(path)) {
      add_folder(&all, path, input);
    } else if (counts[input] > 1) {
      add_file(&all, format_text("%s", path), input, false);
    } else {
      all.shared[input] = require_input(path, iq_graph_input(graph, input));
      remember_path(&all, path);
    }
  }
  free(counts);
  if (all.identity_count) {
    qsort(all.identities, all.identity_count, sizeof *all.identities, compare_identities);
  }
  group_by_name(&all);
  return all;
}

void release_samples(samples *all, size_t input_count) {
  release_tensors(all->shared, input_count);
  for (size_t i = 0; i < all->file_count; i++) {
    free(all->files[i].path);
  }
  free(all->items);
  free(all->files);
  free(all->identities);
}

static bool read_file(const input_file *file, const iq_graph *graph, iq_tensor **out_tensor) {
  if (file->is_special) {
    complain("%s: this is not a regular file", file->path);
    return false;
  }
  *out_tensor = read_input(file->path, iq_graph_input(graph, file->input));
  return *out_tensor != NULL;
}

bool read_sample(const samples *all, const sample *chosen, const iq_graph *graph,
                 iq_tensor **tensors) {
  size_t used = 0;
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    if (all->shared[i]) {
      tensors[i] = iq_tensor_retain(all->shared[i]);
    } else if (used == chosen->file_count || chosen->files[used].input != i) {
      complain("%s: input \"%s\" has no file of that name", chosen->files->path,
               input_name(graph, i));
      return false;
    } else if (!read_file(&chosen->files[used++], graph, &tensors[i])) {
      return false;
    }
  }
  return true;
}
