// From RE2's syntax to PCRE2's. Only what RE2 knows gets through, so a model cannot reach PCRE2's
// recursion, assertions or verbs.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/utf8.h"
#include "ops/text/regex.h"

#define DIGITS "0123456789"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

// From 10.40 on, a script's bare name also takes the characters that it shares with others.
#define SCRIPT_PREFIX (PCRE2_MINOR >= 40 ? "sc:" : "")

enum {
  // PCRE2 nests 250 groups, and the translation adds a few.
  MOST_DEPTH = 240,
  // RE2's limit.
  MOST_REPEATS = 1000,
  // No byte of a pattern becomes more bytes than this, even in an atom that is written twice.
  GROWTH = 32,
  UNBOUNDED = -1,
};

typedef struct translator {
  const char *next;
  char *end;
  const char *atom; // the translation of what a repetition would repeat, or null
  const char *error;
  int depth;
  bool is_multiline[MOST_DEPTH + 1];
} translator;

static void put_bytes(translator *t, const char *bytes, size_t size) {
  t->end = mempcpy(t->end, bytes, size);
}

static void put(translator *t, const char *text) {
  put_bytes(t, text, strlen(text));
}

static bool take(translator *t, const char *text) {
  bool found = strncmp(t->next, text, strlen(text)) == 0;
  t->next += found ? strlen(text) : 0;
  return found;
}

static bool is_among(char character, const char *set) {
  return character && strchr(set, character);
}

static void require(translator *t, bool condition, const char *error) {
  t->error = condition || t->error ? t->error : error;
}

// Takes up to `most` digits. -1 if there are fewer than `least`.
static long take_number(translator *t, int base, size_t least, size_t most) {
  const char *set = base == 8 ? "01234567" : base == 10 ? DIGITS : DIGITS "abcdefABCDEF";
  char digits[16] = "";
  size_t count = 0;
  while (count < most && is_among(*t->next, set)) {
    digits[count++] = *t->next++;
  }
  return count < least ? -1 : strtol(digits, NULL, base);
}

// ---- Characters and classes ----

static void put_code(translator *t, long code) {
  t->end += snprintf(t->end, GROWTH, "\\x{%lx}", code);
}

static void copy_character(translator *t) {
  size_t length = iq_utf8_length(t->next, strnlen(t->next, 4));
  require(t, length > 0, "it is not UTF-8");
  if (length == 1 && !is_among(*t->next, LETTERS DIGITS)) {
    put(t, "\\");
  }
  put_bytes(t, t->next, length);
  t->next += length;
}

static void translate_character(translator *t) {
  static const char controls[] = "abtnvfr"; // by their codes, from '\a' on
  bool is_escaped = take(t, "\\");
  char first = *t->next;
  if (!is_escaped || (first && (unsigned char)first < 0x80 && !is_among(first, LETTERS DIGITS))) {
    copy_character(t);
    return;
  }
  long code = -1;
  if (is_among(first, controls) && first != 'b') {
    code = '\a' + (strchr(controls, *t->next++) - controls);
  } else if (take(t, "x{")) {
    code = take_number(t, 16, 1, 8);
    code = take(t, "}") ? code : -1;
  } else if (take(t, "x")) {
    code = take_number(t, 16, 2, 2);
  } else {
    // A lone digit would refer to a group.
    code = take_number(t, 8, first == '0' ? 1 : 2, 3);
  }
  require(t, code >= 0, "an escape is not known");
  put_code(t, code);
}

static void translate_property(translator *t) {
  put_bytes(t, t->next, 2);
  t->next += 2;
  bool has_braces = take(t, "{");
  put(t, has_braces && take(t, "^") ? "{^" : "{");
  size_t length = has_braces ? strspn(t->next, LETTERS "_") : is_among(*t->next, LETTERS);
  put(t, length > 2 && strncmp(t->next, "Any}", 4) != 0 ? SCRIPT_PREFIX : "");
  put_bytes(t, t->next, length);
  put(t, "}");
  t->next += length;
  require(t, !has_braces || take(t, "}"), "a Unicode class has no proper name");
}

static bool starts_named_class(const translator *t) {
  return t->next[0] == '\\' && is_among(t->next[1], "dDsSwWpP");
}

// As a part of a class. RE2 does not count the vertical tab as a space.
static void translate_named_class(translator *t) {
  if (is_among(t->next[1], "pP")) {
    translate_property(t);
  } else if (take(t, "\\s")) {
    put(t, "\\t\\n\\f\\r ");
  } else if (take(t, "\\S")) {
    put(t, "\\S\\x0b");
  } else {
    put_bytes(t, t->next, 2);
    t->next += 2;
  }
}

// The length of the likes of [:alpha:], or 0.
static size_t posix_class_length(const char *text) {
  if (strncmp(text, "[:", 2) != 0) {
    return 0;
  }
  size_t length = 2 + strspn(text + 2, LETTERS "^");
  return strncmp(text + length, ":]", 2) == 0 ? length + 2 : 0;
}

static void translate_class(translator *t) {
  put(t, take(t, "^") ? "[^" : "[");
  do {
    size_t length = posix_class_length(t->next);
    if (!*t->next) {
      require(t, false, "a ] is missing");
    } else if (length) {
      put_bytes(t, t->next, length);
      t->next += length;
    } else if (starts_named_class(t)) {
      translate_named_class(t);
    } else {
      translate_character(t);
      if (t->next[0] == '-' && t->next[1] && t->next[1] != ']') {
        put_bytes(t, t->next++, 1);
        translate_character(t);
      }
    }
  } while (!t->error && !take(t, "]"));
  put(t, "]");
}

// ---- Groups and repetitions ----

static void open_group(translator *t, bool is_multiline) {
  require(t, t->depth < MOST_DEPTH, "its groups are nested too deeply");
  t->depth += !t->error;
  t->is_multiline[t->depth] = is_multiline;
  put(t, ":");
}

// After a "(". It may also only set flags for the rest of the enclosing group.
static void translate_group(translator *t) {
  bool is_multiline = t->is_multiline[t->depth];
  put(t, "(?");
  if (take(t, "?P<") || take(t, "?<")) {
    t->next += strspn(t->next, LETTERS DIGITS "_");
    require(t, take(t, ">"), "a group has no proper name, or looks behind");
  } else if (take(t, "?")) {
    for (bool sets = true; is_among(*t->next, "imsU-"); put_bytes(t, t->next++, 1)) {
      sets = sets && *t->next != '-';
      is_multiline = *t->next == 'm' ? sets : is_multiline;
    }
    if (take(t, ")")) {
      t->is_multiline[t->depth] = is_multiline;
      put(t, ")");
      return;
    }
    require(t, take(t, ":"), "a kind of group is not known");
  }
  open_group(t, is_multiline);
}

// Braces that do not hold counts are plain characters.
static bool take_counts(translator *t, long *least, long *most) {
  if (is_among(*t->next, "*+?")) {
    *least = *t->next == '+';
    *most = *t->next++ == '?' ? 1 : UNBOUNDED;
    return true;
  }
  const char *start = t->next;
  *least = take(t, "{") ? take_number(t, 10, 1, 9) : -1;
  *most = *least >= 0 && take(t, ",") ? take_number(t, 10, 1, 9) : *least;
  bool found = *least >= 0 && take(t, "}");
  t->next = found ? t->next : start;
  return found;
}

static void translate_repetition(translator *t, long least, long most) {
  // The longest match is the same if a repetition is lazy.
  take(t, "?");
  require(t, t->atom, "there is nothing to repeat");
  require(t, least <= MOST_REPEATS && most <= MOST_REPEATS, "a count is above 1000");
  if (t->error) {
    return;
  }
  size_t size = (size_t)(t->end - t->atom);
  if (most != UNBOUNDED) {
    t->end += snprintf(t->end, GROWTH, "{%ld,%ld}", least, most);
  } else if (least == 0 || is_among(*t->atom, "()")) {
    t->end += snprintf(t->end, GROWTH, "{%ld,}", least);
  } else {
    // For x+ the matcher keeps a state for every count that it has reached, and for xx* only one.
    t->end += snprintf(t->end, GROWTH, "{%ld}", least);
    put_bytes(t, t->atom, size);
    put(t, "*");
  }
  put(t, "(?C)");
  t->atom = NULL;
}

// In a group, because RE2 lets it be repeated.
static bool translate_assertion(translator *t) {
  const char *assertion = take(t, "^")     ? "(?:^)"
                          : take(t, "$")   ? t->is_multiline[t->depth] ? "(?:$)" : "(?:\\z)"
                          : take(t, "\\A") ? "(?:\\A)"
                          : take(t, "\\z") ? "(?:\\z)"
                          : take(t, "\\b") ? "(?:\\b)"
                          : take(t, "\\B") ? "(?:\\B)"
                                           : NULL;
  put(t, assertion ? assertion : "");
  return assertion;
}

static void translate_atom(translator *t) {
  t->atom = t->end;
  if (take(t, ")")) {
    require(t, t->depth > 0, "a ( is missing");
    t->depth -= t->depth > 0;
    put(t, ")");
  } else if (take(t, "[")) {
    translate_class(t);
  } else if (take(t, ".")) {
    put(t, ".");
  } else if (starts_named_class(t)) {
    put(t, "[");
    translate_named_class(t);
    put(t, "]");
  } else if (!translate_assertion(t)) {
    translate_character(t);
  }
}

static void translate_item(translator *t) {
  long least = 0;
  long most = 0;
  if (take_counts(t, &least, &most)) {
    translate_repetition(t, least, most);
  } else if (take(t, "\\Q")) {
    while (*t->next && !t->error && !take(t, "\\E")) {
      t->atom = t->end;
      copy_character(t);
    }
  } else if (take(t, "(")) {
    translate_group(t);
    t->atom = NULL;
  } else if (take(t, "|")) {
    put(t, "|");
    t->atom = NULL;
  } else {
    translate_atom(t);
  }
}

iq_status *iq_regex_translate(iq_arena *arena, const char *pattern, const char **out_pattern) {
  translator t = {pattern, iq_arena_allocate(arena, strlen(pattern) + 2, GROWTH)};
  *out_pattern = t.end;
  IQ_TRY_ALLOCATION(t.end);
  put(&t, "(?:");
  while (*t.next && !t.error) {
    translate_item(&t);
  }
  require(&t, t.depth == 0, "a ) is missing");
  put(&t, ")");
  return t.error ? iq_error(IQ_INVALID_ARGUMENT, "%s", t.error) : NULL;
}
