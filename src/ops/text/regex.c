// Runs on PCRE2's DFA matcher, which follows all alternatives at once.
#include "ops/text/regex.h"

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/utf8.h"

enum {
  // In ints, of which a state takes six. A step's time grows with the square of the states.
  FIRST_WORKSPACE = 1 << 8,
  MOST_WORKSPACE = 1 << 16,
  STEPS_PER_POLL = 16,
  // PCRE2 tries one start after another, so failing attempts may read the same text again and
  // again. Past this many steps, a search goes over to bisection.
  FREE_STEPS = 1024,
  STEPS_PER_BYTE = 32,
  // The callout of SKIPPING_PREFIX.
  SKIP_CALLOUT = 1,
  // What a callout returns to end a search.
  STOPPED = PCRE2_ERROR_CALLOUT,
  TOO_SLOW = PCRE2_ERROR_MATCHLIMIT,
};

#define PLAIN_PREFIX "(?C)"
// Tries all starts in one pass, but does not tell which of them has matched.
#define SKIPPING_PREFIX "(?:(?s:.)(?C1))*"

struct iq_regex {
  iq_arena arena;
  const char *pattern; // translated
  pcre2_code *plain;
  pcre2_code *skipping; // compiled when first needed
  pcre2_match_data *match;
  pcre2_match_context *context;
  int *workspace;
  size_t workspace_size;
  const iq_stop *stop;

  // Of the search under way.
  size_t steps;
  size_t first_start;
  size_t last_start;
  size_t furthest;
};

static iq_status *library_error(int code) {
  if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED) {
    return iq_out_of_memory();
  }
  if (code == PCRE2_ERROR_DFA_WSSIZE) {
    return iq_error(IQ_UNSUPPORTED, "the pattern has too many alternatives open at once");
  }
  PCRE2_UCHAR message[128] = "";
  pcre2_get_error_message(code, message, sizeof message);
  return iq_error(IQ_INVALID_ARGUMENT, "%s", (const char *)message);
}

// A positive result ends one alternative, and a negative one the search.
static int on_callout(pcre2_callout_block *block, void *data) {
  iq_regex *regex = data;
  if (regex->steps++ % STEPS_PER_POLL == 0 && iq_stop_reason(regex->stop) != IQ_OK) {
    return STOPPED;
  }
  if (block->callout_number == SKIP_CALLOUT) {
    return block->current_position > regex->last_start;
  }
  if (block->current_position > regex->furthest) {
    regex->furthest = block->current_position;
  }
  size_t allowed = FREE_STEPS + STEPS_PER_BYTE * (regex->furthest - regex->first_start);
  return block->start_match > regex->first_start && regex->steps > allowed ? TOO_SLOW : 0;
}

static iq_status *compile(iq_regex *regex, const char *prefix, pcre2_code **out_code) {
  char *whole = iq_arena_format(&regex->arena, "(*LF)%s%s", prefix, regex->pattern);
  IQ_TRY_ALLOCATION(whole);
  uint32_t options = PCRE2_UTF | PCRE2_ALT_CIRCUMFLEX | PCRE2_NO_AUTO_POSSESS;
  int error = 0;
  *out_code =
      pcre2_compile((PCRE2_SPTR)whole, strlen(whole), options, &error, &(PCRE2_SIZE){0}, NULL);
  return *out_code ? NULL : library_error(error);
}

static iq_status *prepare(iq_regex *regex, const char *pattern) {
  regex->match = pcre2_match_data_create(1, NULL);
  regex->context = pcre2_match_context_create(NULL);
  regex->workspace_size = FIRST_WORKSPACE;
  regex->workspace = iq_arena_allocate(&regex->arena, FIRST_WORKSPACE, sizeof(int));
  IQ_TRY_ALLOCATION(regex->match && regex->context && regex->workspace);
  pcre2_set_callout(regex->context, on_callout, regex);
  pcre2_set_match_limit(regex->context, UINT32_MAX);
  IQ_TRY(iq_regex_translate(&regex->arena, pattern, &regex->pattern));
  return compile(regex, PLAIN_PREFIX, &regex->plain);
}

iq_status *iq_regex_create(const char *pattern, const iq_stop *stop, iq_regex **out_regex) {
  iq_regex *regex = calloc(1, sizeof *regex);
  IQ_TRY_ALLOCATION(regex);
  regex->stop = stop;
  iq_status *status = prepare(regex, pattern);
  if (status) {
    iq_regex_free(regex);
    return iq_status_annotate(status, "the pattern \"%.200s\"", pattern);
  }
  *out_regex = regex;
  return NULL;
}

void iq_regex_free(iq_regex *regex) {
  if (regex) {
    pcre2_code_free(regex->plain);
    pcre2_code_free(regex->skipping);
    pcre2_match_data_free(regex->match);
    pcre2_match_context_free(regex->context);
    iq_arena_free(&regex->arena);
    free(regex);
  }
}

// Returns what PCRE2 does, which is negative unless there is a match.
static int search(iq_regex *regex, const pcre2_code *code, iq_text text, size_t start,
                  uint32_t options) {
  for (;;) {
    regex->steps = 0;
    regex->first_start = regex->furthest = start;
    int result =
        pcre2_dfa_match(code, (PCRE2_SPTR)text.data, text.size, start, options | PCRE2_NO_UTF_CHECK,
                        regex->match, regex->context, regex->workspace, regex->workspace_size);
    if (result != PCRE2_ERROR_DFA_WSSIZE || regex->workspace_size == MOST_WORKSPACE) {
      return result;
    }
    int *larger = iq_arena_allocate(&regex->arena, 4 * regex->workspace_size, sizeof(int));
    if (!larger) {
      return PCRE2_ERROR_NOMEMORY;
    }
    regex->workspace = larger;
    regex->workspace_size *= 4;
  }
}

// Whether any match starts from `first` to `last`.
static int probe(iq_regex *regex, iq_text text, size_t first, size_t last) {
  regex->last_start = last;
  return search(regex, regex->skipping, text, first, PCRE2_ANCHORED | PCRE2_DFA_SHORTEST);
}

static int bisect(iq_regex *regex, iq_text text, size_t start) {
  int result = probe(regex, text, start, text.size);
  if (result < 0) {
    return result;
  }
  size_t low = start;
  size_t high = pcre2_get_ovector_pointer(regex->match)[1];
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    result = probe(regex, text, start, middle);
    if (result >= 0) {
      high = middle;
    } else if (result == PCRE2_ERROR_NOMATCH) {
      low = middle + 1;
    } else {
      return result;
    }
  }
  return search(regex, regex->plain, text, low, PCRE2_ANCHORED);
}

static iq_status *read_result(iq_regex *regex, int result, iq_text text, iq_text *out_match) {
  const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(regex->match);
  *out_match = result < 0 ? (iq_text){0} : (iq_text){text.data + ends[0], ends[1] - ends[0]};
  if (result == STOPPED) {
    return iq_stop_error(iq_stop_reason(regex->stop));
  }
  return result >= 0 || result == PCRE2_ERROR_NOMATCH ? NULL : library_error(result);
}

iq_status *iq_regex_find(iq_regex *regex, iq_text text, size_t start, iq_text *out_match) {
  int result = search(regex, regex->plain, text, start, 0);
  if (result == TOO_SLOW) {
    IQ_TRY(regex->skipping ? NULL : compile(regex, SKIPPING_PREFIX, &regex->skipping));
    result = bisect(regex, text, start);
  }
  return read_result(regex, result, text, out_match);
}

iq_status *iq_regex_matches_whole(iq_regex *regex, iq_text text, bool *out_matches) {
  iq_text match = {0};
  if (iq_utf8_count(text.data, text.size) >= 0) {
    IQ_TRY(read_result(regex, search(regex, regex->plain, text, 0, PCRE2_ANCHORED), text, &match));
  }
  *out_matches = match.data && match.size == text.size;
  return NULL;
}
