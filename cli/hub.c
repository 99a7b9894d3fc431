// The command has no network client, so for an address on the Hugging Face hub it says what to run.
#include "cli.h"

static bool skip(char **text, const char *prefix) {
  bool has_prefix = strncmp(*text, prefix, strlen(prefix)) == 0;
  *text += has_prefix ? strlen(prefix) : 0;
  return has_prefix;
}

// Ends `text` at the slash after so many parts, and returns what follows, or null.
static char *split(char *text, int parts) {
  char *slash = strchr(text, '/');
  for (; slash && parts > 1; parts--) {
    slash = strchr(slash + 1, '/');
  }
  if (slash) {
    *slash = '\0';
  }
  return slash ? slash + 1 : NULL;
}

void refuse_hub_address(const char *path) {
  static const char scheme[] = "hf://";
  if (strncmp(path, scheme, strlen(scheme)) != 0) {
    return;
  }
  char *repository = format_text("%s", path + strlen(scheme));
  const char *kind = skip(&repository, "datasets/") ? " --repo-type dataset"
                     : skip(&repository, "spaces/") ? " --repo-type space"
                                                    : "";
  skip(&repository, *kind ? "" : "models/");
  // A revision such as refs/pr/7 has two more slashes.
  char *file = split(repository, strstr(repository, "@refs/") ? 4 : 2);
  if (!file || !*file) {
    fail(EXIT_FAILURE, "%s: an address names a file, as in hf://owner/repository/model.onnx", path);
  }
  char *revision = repository;
  strsep(&revision, "@");
  // The pattern also takes an IR's .bin, and external data under its usual names.
  char *extension = strrchr(file, '.');
  bool is_ir = extension && strcasecmp(extension, ".xml") == 0;
  int stem_length = (int)(is_ir ? (size_t)(extension + 1 - file) : strlen(file));
  fail(EXIT_FAILURE,
       "%s: the command reads only local files; after \"pip install huggingface_hub\", run \"hf "
       "download %s%s%s%s --include '%.*s*' --local-dir model\", and give it model/%s",
       path, repository, kind, revision ? " --revision " : "", revision ? revision : "",
       stem_length, file, file);
}
