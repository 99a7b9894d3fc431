#include "passes/independence/extent.h"

#include <string.h>

static bool is_followed(int64_t factor) {
  return factor <= IQ_FOLLOWED(0) && factor > IQ_FOLLOWED(IQ_MOST_FOLLOWED);
}

bool iq_extent_equal(const iq_extent *a, const iq_extent *b) {
  return a->count == b->count &&
         memcmp(a->factors, b->factors, (size_t)a->count * sizeof *a->factors) == 0;
}

bool iq_extent_is(const iq_extent *extent, int64_t size) {
  return size == 1 ? extent->count == 0 : extent->count == 1 && extent->factors[0] == size;
}

bool iq_extent_has(const iq_extent *extent, int64_t factor) {
  bool has = false;
  for (int i = 0; i < extent->count; i++) {
    has = has || extent->factors[i] == factor;
  }
  return has;
}

bool iq_extent_is_followed(const iq_extent *extent) {
  bool has = false;
  for (int i = 0; i < extent->count; i++) {
    has = has || is_followed(extent->factors[i]);
  }
  return has;
}

static bool append(int64_t *factors, int *count, int room, int64_t factor) {
  if (factor <= 0 && !iq_is_symbol(factor)) {
    return false;
  }
  if (factor > 0 && *count > 0 && factors[*count - 1] > 0) {
    return !__builtin_mul_overflow(factors[*count - 1], factor, &factors[*count - 1]);
  }
  if (factor != 1 && *count < room) {
    factors[(*count)++] = factor;
    return true;
  }
  return factor == 1;
}

bool iq_extent_multiply(iq_extent *outer, const iq_extent *inner) {
  bool fits = outer->count != 1 || outer->factors[0] > 0 || iq_is_symbol(outer->factors[0]);
  outer->capped = outer->count == 0 ? inner->capped : inner->count == 0 ? outer->capped : 0;
  for (int i = 0; fits && i < inner->count; i++) {
    fits = append(outer->factors, &outer->count, IQ_MOST_FACTORS, inner->factors[i]);
  }
  return fits;
}

// The factors of a whole tensor that have not been dealt yet.
typedef struct deck {
  int64_t factors[IQ_MAX_RANK * IQ_MOST_FACTORS];
  int first;
  int end;
} deck;

// Takes from what is `owed` all that it has in common with the factor, and returns that or 1.
static int64_t settle(iq_extent *owed, int64_t factor) {
  int64_t taken = 1;
  for (int i = 0; i < owed->count; i++) {
    int64_t *part = &owed->factors[i];
    if (factor < 0 && *part == factor) {
      *part = 1;
      return factor;
    }
    if (factor > 0 && *part > 0 && (*part % (factor / taken) == 0 || factor / taken % *part == 0)) {
      const int64_t common = *part < factor / taken ? *part : factor / taken;
      *part /= common;
      taken *= common;
    }
  }
  return taken;
}

static bool is_settled(const iq_extent *owed) {
  bool settled = true;
  for (int i = 0; i < owed->count; i++) {
    settled = settled && owed->factors[i] == 1;
  }
  return settled;
}

// Takes factors whose product is `owed` from one end. Nothing changes if there are none such.
static bool deal(deck *cards, bool from_back, iq_extent owed, iq_extent *out_size) {
  deck rest = *cards;
  iq_extent size = {0};
  const int64_t capped = owed.capped;
  while (!is_settled(&owed)) {
    if (rest.first == rest.end) {
      return false;
    }
    int64_t *factor = &rest.factors[from_back ? rest.end - 1 : rest.first];
    const iq_extent taken = iq_extent_of(settle(&owed, *factor));
    iq_extent outer = from_back ? taken : size;
    if (taken.count == 0 || !iq_extent_multiply(&outer, from_back ? &size : &taken)) {
      return false;
    }
    size = outer;
    *factor /= taken.factors[0];
    rest.first += *factor == 1 && !from_back;
    rest.end -= *factor == 1 && from_back;
  }
  *cards = rest;
  *out_size = size;
  out_size->capped = capped;
  return true;
}

bool iq_extent_reshape(const iq_extent *input, int input_rank, const iq_extent *wanted, int rank,
                       iq_extent *result) {
  deck cards = {{0}};
  for (const iq_extent *size = input; size < input + input_rank; size++) {
    for (int i = 0; i < size->count; i++) {
      if (!append(cards.factors, &cards.end, IQ_MAX_RANK * IQ_MOST_FACTORS, size->factors[i])) {
        return false;
      }
    }
  }
  int first = 0;
  int end = rank;
  while (first < end && deal(&cards, false, wanted[first], &result[first])) {
    first++;
  }
  while (first < end && deal(&cards, true, wanted[end - 1], &result[end - 1])) {
    end--;
  }
  iq_extent rest = {0};
  bool fits = true;
  bool is_left_over = false;
  for (int i = cards.first; i < cards.end; i++) {
    fits = fits && append(rest.factors, &rest.count, IQ_MOST_FACTORS, cards.factors[i]);
    is_left_over = is_left_over || is_followed(cards.factors[i]);
  }
  if (fits && end == first + 1 && iq_extent_is(&wanted[first], -1)) {
    result[first] = rest;
    return true;
  }
  for (int axis = first; axis < end; axis++) {
    is_left_over = is_left_over || iq_extent_is_followed(&wanted[axis]);
  }
  return !is_left_over;
}
