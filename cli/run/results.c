// Saves outputs so that none is half written, or replaces an input or another output.
#include <ctype.h>
#include <errno.h>

#include "base/os/process.h"
#include "run.h"

enum {
  // With its suffixes, a file's name stays under the usual limit of 255 bytes.
  LONGEST_STEM = 200
};

// Some file systems do not tell the cases apart.
static bool repeats_a_name(const iq_graph *graph, size_t index) {
  for (size_t i = 0; i < index; i++) {
    if (strcasecmp(output_name(graph, i), output_name(graph, index)) == 0) {
      return true;
    }
  }
  return false;
}

// A name that is not a plain file name is made one, and gets the output's position after an "@",
// which no plain name holds. So a model can neither write elsewhere nor overwrite its own outputs.
static char *make_stem(const char *folder, const iq_graph *graph, size_t index) {
  const char *name = output_name(graph, index);
  char stem[LONGEST_STEM + 1] = "";
  for (size_t i = 0; name[i] && i < LONGEST_STEM; i++) {
    bool is_plain = isalnum((unsigned char)name[i]) || (i > 0 && strchr(".-", name[i]));
    stem[i] = is_plain ? name[i] : '_';
  }
  const char *slash = *iq_path_name(folder) ? "/" : "";
  // A device's name, such as NUL on Windows, would lose the result whatever follows its first dot.
  for (char *dot; !iq_name_is_ordinary(stem, strlen(stem)) && (dot = strchr(stem, '.'));) {
    *dot = '_';
  }
  return name[0] && strcmp(stem, name) == 0 && iq_name_is_ordinary(stem, strlen(stem)) &&
                 !repeats_a_name(graph, index)
             ? format_text("%s%s%s", folder, slash, stem)
             : format_text("%s%s%s@%zu", folder, slash, stem, index);
}

char *result_path(const results *saved, size_t output, const sample *chosen) {
  return chosen->name ? format_text("%s/%s", saved->stems[output], chosen->name)
                      : format_text("%s.npy", saved->stems[output]);
}

static void protect_inputs(const results *saved, size_t output, const samples *all) {
  for (size_t i = 0; i < all->count; i++) {
    char *path = result_path(saved, output, &all->items[i]);
    iq_file_facts facts;
    if (iq_path_facts(path, &facts) && is_read(all, &facts)) {
      fail(EXIT_FAILURE, "%s is an input, and a result would replace it; give -o another path",
           path);
    }
    free(path);
  }
}

// Links could lead two outputs into one folder.
static void make_output_folders(const results *saved) {
  iq_file_facts *facts = allocate(saved->count, sizeof *facts);
  for (size_t i = 0; i < saved->count; i++) {
    make_folders(saved->stems[i]);
    iq_path_facts(saved->stems[i], &facts[i]);
    for (size_t j = 0; j < i; j++) {
      if (iq_is_one_file(&facts[j], &facts[i])) {
        fail(EXIT_FAILURE, "%s and %s are one folder, but each output needs its own",
             saved->stems[j], saved->stems[i]);
      }
    }
  }
  free(facts);
}

// With its last slash, and 0 for a bare name.
static int folder_length(const char *path) {
  return (int)(iq_path_name(path) - path);
}

static results prepare_file(const char *path, int stem_length, const iq_graph *graph,
                            const samples *all) {
  if (iq_graph_output_count(graph) != 1) {
    fail(EXIT_USAGE, "%s can hold one result, but the model has %zu outputs; give -o a folder",
         path, iq_graph_output_count(graph));
  }
  if (all->items->name) {
    fail(EXIT_USAGE, "%s can hold one result, but each input file gives one; give -o a folder",
         path);
  }
  char *folder = format_text("%.*s", folder_length(path), path);
  if (*folder) {
    make_folders(folder);
  }
  free(folder);
  results saved = {allocate(1, sizeof *saved.stems), 1};
  saved.stems[0] = format_text("%.*s", stem_length, path);
  protect_inputs(&saved, 0, all);
  return saved;
}

static results prepare_folder(const char *folder, const iq_graph *graph, const samples *all) {
  size_t count = iq_graph_output_count(graph);
  results saved = {allocate(count, sizeof *saved.stems), count};
  // First, because a path such as new/../inputs leads nowhere until its folders are there.
  make_folders(folder);
  for (size_t i = 0; i < count; i++) {
    saved.stems[i] = make_stem(folder, graph, i);
    protect_inputs(&saved, i, all);
  }
  if (all->items->name) {
    make_output_folders(&saved);
  }
  return saved;
}

results prepare_results(const char *path, const iq_graph *graph, const samples *all) {
  const char *extension = strrchr(path, '.');
  return extension && strcmp(extension, ".npy") == 0 && !is_folder(path)
             ? prepare_file(path, (int)(extension - path), graph, all)
             : prepare_folder(path, graph, all);
}

bool has_results(const results *saved, const sample *chosen) {
  bool has_all = true;
  for (size_t i = 0; has_all && i < saved->count; i++) {
    char *path = result_path(saved, i, chosen);
    has_all = iq_path_exists(path);
    free(path);
  }
  return has_all;
}

// Hidden, and in the folder of the result, so that renaming it moves nothing.
static char *draft_path(const char *path, size_t output) {
  return format_text("%.*s.inferq-%d-%zu.part", folder_length(path), path, iq_process_id(), output);
}

static bool write_draft(const iq_tensor *tensor, const char *draft, const char *path) {
  iq_status *status = iq_tensor_write_npy(tensor, draft);
  if (!status) {
    return true;
  }
  const char *message = iq_status_message(status);
  bool names_draft = strlen(message) > strlen(draft) && message[strlen(draft)] == ':';
  complain("%s: %s", path, message + (names_draft ? strlen(draft) + strlen(": ") : 0));
  iq_status_free(status);
  return false;
}

bool save_results(const results *saved, const sample *chosen, const iq_request *request) {
  char **paths = allocate(2 * saved->count, sizeof *paths);
  char **drafts = paths + saved->count;
  bool is_whole = true;
  for (size_t i = 0; i < saved->count; i++) {
    paths[i] = result_path(saved, i, chosen);
    drafts[i] = draft_path(paths[i], i);
    is_whole = is_whole && write_draft(iq_request_output(request, i), drafts[i], paths[i]);
  }
  for (size_t i = 0; i < saved->count; i++) {
    if (is_whole && !iq_path_rename(drafts[i], paths[i])) {
      complain("%s: cannot write the file: %s", paths[i], strerror(errno));
      is_whole = false;
    }
    if (!is_whole) {
      iq_path_remove(drafts[i]);
    }
  }
  free_texts(paths, 2 * saved->count);
  return is_whole;
}
