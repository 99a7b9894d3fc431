#include <errno.h>

#include "base/os/console.h"
#include "options.h"

typedef struct command {
  const char *name;
  void (*run)(const options *given);
  unsigned takes;
  const char *operands;
  const char *summary;
  const char *examples;
} command;

static const command commands[] = {
    {"demo", demo_command, 0, "", "classify built-in handwritten digits"},
    {"info", info_command, TAKES_MODEL, "MODEL", "show inputs, outputs, operators and metadata"},
    {"check", check_command,
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_PRECISIONS | TAKES_TIMING,
     "MODEL [INPUT...]", "say whether a model runs, or what is missing",
     "  inferq check model.onnx --shape 1,3,224,224\n"
     "  inferq check model.onnx images/ --precisions\n"},
    {"run", run_command, TAKES_MODEL | TAKES_INPUTS | TAKES_OUTPUT, "MODEL INPUT...",
     "run on files or folders; show or save the outputs",
     "  inferq run model.onnx image.npy\n"
     "  inferq run model.onnx image.npy -o result.npy\n"
     "  inferq run model.onnx images/ -o results                  results/OUTPUT/FILE.npy\n"
     "  inferq run model.onnx ids=ids/ mask=masks/ -o results     pairs files by name\n"},
    {"bench", bench_command,
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_TIMING | TAKES_QUEUE | TAKES_APP_FLAGS,
     "MODEL [INPUT...]", "measure throughput and latency",
     "  inferq bench model.onnx --shape 1,128 --sweep\n"
     "  inferq bench model.onnx --rate 200,400,800 --json\n"
     "  inferq bench -m model.xml -hint latency -t 10\n"},
    {"profile", profile_command, TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_TIMING,
     "MODEL [INPUT...]", "show where the time goes, step by step"},
    {"devices", devices_command, 0, "", "list what can be used, and why the rest cannot"},
};

static void print_overview(FILE *stream) {
  fputs("inferq runs ONNX and OpenVINO IR models.\n\n", stream);
  for (const command *each = commands; each < commands + COUNT_OF(commands); each++) {
    fprintf(stream, "  inferq %s %-*s%s\n", each->name, 26 - (int)strlen(each->name),
            each->operands, each->summary);
  }
  fputs("  inferq COMMAND --help             show a command's options\n"
        "  inferq --version\n\n"
        "The exit status is 0 on success, 1 on failure and 2 for a wrong command line.\n",
        stream);
}

static void print_help(const command *chosen) {
  printf("inferq %s%s%s: %s\n", chosen->name, *chosen->operands ? " " : "", chosen->operands,
         chosen->summary);
  if (chosen->takes & TAKES_MODEL) {
    printf("\nMODEL is an .onnx file, or OpenVINO's .xml with its .bin beside it.\n");
  }
  if (chosen->takes & TAKES_INPUTS) {
    printf("INPUT is NAME=FILE.npy or NAME=FOLDER. A model with one input needs no NAME=.\n");
  }
  if (chosen->takes & TAKES_SHAPES) {
    printf("Inputs that are not given are filled with random values.\n");
  }
  print_options(chosen->takes);
  if (chosen->examples) {
    printf("\nExamples:\n%s", chosen->examples);
  }
}

static const command *find_command(const char *name) {
  const char *closest = NULL;
  size_t distance = SIZE_MAX;
  for (const command *each = commands; each < commands + COUNT_OF(commands); each++) {
    if (strcmp(name, each->name) == 0) {
      return each;
    }
    closest = is_closer(name, each->name, &distance) ? each->name : closest;
  }
  if (name[0] == '-' && !closest) {
    fail(EXIT_USAGE, "a command must come before \"%s\", as in \"inferq bench %s\"", name, name);
  }
  if (iq_path_exists(name)) {
    fail(EXIT_USAGE, "a command must come first, as in \"inferq info %s\"", name);
  }
  if (closest) {
    fail(EXIT_USAGE, "\"%s\" is not a command; the closest is \"%s\"", name, closest);
  }
  fail(EXIT_USAGE, "\"%s\" is not a command", name);
}

static bool asks_for_help(const char *word) {
  return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "-help") == 0;
}

static void dispatch(char **words) {
  if (strcmp(words[0], "help") == 0 || asks_for_help(words[0])) {
    if (words[1] && words[1][0] != '-') {
      print_help(find_command(words[1]));
    } else {
      print_overview(stdout);
    }
    return;
  }
  if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "version") == 0 ||
      strcmp(words[0], "-V") == 0) {
    printf("inferq %s\n", iq_version());
    return;
  }
  const command *chosen = find_command(words[0]);
  current_command = chosen->name;
  for (char **word = words + 1; *word && strcmp(*word, "--") != 0; word++) {
    if (asks_for_help(*word)) {
      print_help(chosen);
      return;
    }
  }
  options given = parse_options(words, chosen->takes);
  chosen->run(&given);
  release_options(&given);
}

int main(int count, char **arguments) {
  if (!iq_console_open(&count, &arguments)) {
    fail(EXIT_FAILURE, "out of memory");
  }
  if (count < 2) {
    print_overview(stderr);
    return EXIT_USAGE;
  }
  dispatch(arguments + 1);
  if (fflush(stdout) != 0 || ferror(stdout)) {
    fail(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
  }
  return EXIT_SUCCESS;
}
