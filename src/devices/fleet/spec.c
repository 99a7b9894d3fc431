#include "devices/fleet/spec.h"

#include <ctype.h>
#include <stdlib.h>

#include "devices/device.h"

static const char provider_prefix[] = "ort:";
static const char blanks[] = " \t";

enum {
  // Far past any run that a program waits for, and past most compiling that a first run does.
  DEFAULT_STALL_SECONDS = 300,
  LONGEST_STALL_SECONDS = 1000000,
};

// Before anything else, a backslash is itself, as in a path on Windows.
static bool is_escape(const char *text) {
  return text[0] == '\\' && text[1] &&
         (strchr("\\,()=+", text[1]) || isspace((unsigned char)text[1]));
}

// Takes the text up to one of `ends`, without the blanks around it. A backslash makes the next
// character plain. Null if memory is short.
static char *take_word(const char **rest, const char *ends, iq_arena *arena) {
  const char *start = *rest + strspn(*rest, blanks);
  const char *end = start;
  while (*end && !strchr(ends, *end)) {
    end += 1 + is_escape(end);
  }
  *rest = end;
  char *word = iq_arena_text(arena, start, (size_t)(end - start));
  size_t length = 0;
  size_t kept = 0;
  for (const char *from = start; word && from < end; from++) {
    bool is_escaped = is_escape(from);
    from += is_escaped;
    word[length++] = *from;
    kept = is_escaped || !strchr(blanks, *from) ? length : kept;
  }
  if (word) {
    word[kept] = '\0';
  }
  return word;
}

static iq_status *read_count(iq_setting setting, int least, int most, int *out_count) {
  char *end;
  long count = strtol(setting.value, &end, 10);
  if (*end || end == setting.value || count < least || count > most) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s takes a whole number from %d to %d, not \"%s\"",
                    setting.key, least, most, setting.value);
  }
  *out_count = (int)count;
  return NULL;
}

static iq_status *read_fallback(const char *value, iq_fallback *out_fallback) {
  static const char *const names[] = {"auto", "needed", "never"};
  for (iq_fallback each = IQ_FALLBACK_AUTO; each <= IQ_FALLBACK_NEVER; each++) {
    if (strcmp(value, names[each]) == 0) {
      *out_fallback = each;
      return NULL;
    }
  }
  return iq_error(IQ_INVALID_ARGUMENT, "fallback takes auto, needed or never, not \"%s\"", value);
}

static iq_spec *last_provider(iq_spec *spec) {
  while (spec->next) {
    spec = spec->next;
  }
  return spec;
}

static iq_status *add_provider_setting(iq_spec *spec, iq_setting setting, iq_arena *arena) {
  for (size_t i = 0; i < spec->setting_count; i++) {
    if (strcmp(spec->settings[i].key, setting.key) == 0) {
      spec->settings[i] = setting;
      return NULL;
    }
  }
  spec->settings = iq_arena_grow(arena, spec->settings, spec->setting_count, sizeof setting);
  IQ_TRY_ALLOCATION(spec->settings);
  spec->settings[spec->setting_count++] = setting;
  return NULL;
}

// The last value of a key counts.
static iq_status *apply(iq_spec *spec, iq_setting setting, iq_arena *arena) {
  int number = 0;
  if (strcmp(setting.key, "lanes") == 0) {
    return read_count(setting, 1, IQ_MOST_LANES, &spec->lanes);
  }
  if (strcmp(setting.key, "batch") == 0) {
    return read_count(setting, 1, IQ_MOST_JOINED, &spec->batch);
  }
  if (strcmp(setting.key, "isolate") == 0) {
    IQ_TRY(read_count(setting, 0, 1, &number));
    spec->isolates = number;
    return NULL;
  }
  if (strcmp(setting.key, "stall_ms") == 0) {
    IQ_TRY(read_count(setting, 1, LONGEST_STALL_SECONDS * 1000, &number));
    spec->stall_seconds = number * 1e-3;
    return NULL;
  }
  if (spec->is_cuda && strcmp(setting.key, "device_id") == 0) {
    return read_count(setting, 0, INT16_MAX, &spec->device_id);
  }
  if (spec->is_cuda && strcmp(setting.key, "fallback") == 0) {
    return read_fallback(setting.value, &spec->fallback);
  }
  if ((spec->is_cuda || spec->provider) && strcmp(setting.key, "library") == 0) {
    spec->library = setting.value;
    return NULL;
  }
  if (!spec->provider) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "there is no setting \"%s\"; it takes %sbatch, isolate, lanes and stall_ms",
                    setting.key, spec->is_cuda ? "device_id, fallback, library, " : "");
  }
  if (strcmp(setting.key, "sessions") == 0) {
    return read_count(setting, 1, IQ_MOST_LANES, &spec->sessions);
  }
  return add_provider_setting(last_provider(spec), setting, arena);
}

// From the opening parenthesis to past the closing one.
static iq_status *read_settings(const char **rest, iq_spec *spec, iq_arena *arena) {
  do {
    ++*rest;
    iq_setting setting = {take_word(rest, "=,)", arena)};
    bool has_value = **rest == '=';
    *rest += has_value;
    setting.value = take_word(rest, ",)", arena);
    IQ_TRY_ALLOCATION(setting.key && setting.value);
    if (!has_value || !*setting.key || !**rest) {
      return iq_error(IQ_INVALID_ARGUMENT, "write its settings as in %s(lanes=4,isolate=1)",
                      spec->name);
    }
    IQ_TRY(apply(spec, setting, arena));
  } while (**rest == ',');
  ++*rest;
  return NULL;
}

// One name and its settings. `device` is `spec` itself, or the first provider of its list.
static iq_status *read_spec(const char **rest, iq_spec *device, iq_spec *spec, iq_arena *arena) {
  const char *start = *rest + strspn(*rest, blanks);
  const char *name = take_word(rest, "(,+", arena);
  IQ_TRY_ALLOCATION(name);
  size_t prefix = strlen(provider_prefix);
  bool is_provider = strncmp(name, provider_prefix, prefix) == 0 && name[prefix];
  bool is_cuda = strcmp(name, "cuda") == 0;
  if (!is_provider && !is_cuda && !iq_device_named(name)) {
    return iq_error(
        IQ_INVALID_ARGUMENT,
        "there is no device \"%s\"; use \"cpu\", \"cuda\", or a provider such as \"ort:openvino\"",
        name);
  }
  *spec = (iq_spec){name,
                    name,
                    is_provider ? name + prefix : NULL,
                    is_cuda,
                    .isolates = is_provider,
                    .stall_seconds = DEFAULT_STALL_SECONDS};
  if (**rest == '(') {
    IQ_TRY(iq_status_annotate(read_settings(rest, device, arena), "%s", name));
    spec->text = iq_arena_text(arena, start, (size_t)(*rest - start));
    *rest += strspn(*rest, blanks);
  }
  return spec->text ? NULL : iq_out_of_memory();
}

static iq_status *read_device(const char **rest, iq_spec *device, iq_arena *arena) {
  IQ_TRY(read_spec(rest, device, device, arena));
  for (iq_spec *last = device; **rest == '+'; last = last->next) {
    ++*rest;
    if (last->provider && strcmp(last->provider, "cpu") == 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "ort:cpu takes all that is left, so it must come last");
    }
    last->next = iq_arena_allocate(arena, 1, sizeof *last);
    IQ_TRY_ALLOCATION(last->next);
    IQ_TRY(read_spec(rest, device, last->next, arena));
    if (!last->provider || !last->next->provider) {
      return iq_error(IQ_INVALID_ARGUMENT, "\"+\" joins only providers, as in "
                                           "ort:tensorrt+ort:cuda; part devices with a comma");
    }
    device->name = iq_arena_format(arena, "%s+%s", device->name, last->next->name);
    device->text = iq_arena_format(arena, "%s+%s", device->text, last->next->text);
    IQ_TRY_ALLOCATION(device->name && device->text);
  }
  return NULL;
}

iq_status *iq_specs_parse(const char *text, iq_arena *arena, iq_spec *out_specs,
                          size_t *out_count) {
  for (*out_count = 0; *out_count < IQ_MOST_MEMBERS; text++) {
    IQ_TRY(read_device(&text, &out_specs[(*out_count)++], arena));
    if (*text != ',') {
      return *text ? iq_error(IQ_INVALID_ARGUMENT, "a comma is missing before \"%s\"", text) : NULL;
    }
  }
  return iq_error(IQ_INVALID_ARGUMENT, "a model can be on at most %d devices", IQ_MOST_MEMBERS);
}

const char *iq_spec_setting(const iq_spec *spec, const char *key) {
  for (size_t i = 0; i < spec->setting_count; i++) {
    if (strcmp(spec->settings[i].key, key) == 0) {
      return spec->settings[i].value;
    }
  }
  return NULL;
}

const char *iq_spec_without_isolation(const iq_spec *spec, iq_arena *arena) {
  const iq_spec *last = last_provider((iq_spec *)spec);
  bool has_settings = last->text != last->name;
  size_t length = strlen(spec->text) - has_settings;
  // Requests arrive there joined, so it needs a proof of its own only to widen the model.
  return iq_arena_format(arena, "%.*s%cisolate=0,lanes=%d,batch=%d)", (int)length, spec->text,
                         has_settings ? ',' : '(', spec->lanes, spec->is_widened ? spec->batch : 1);
}
