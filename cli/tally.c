#include "cli.h"

void tally_add(tally *totals, const char *name, double amount) {
  size_t index = 0;
  while (index < totals->count && strcmp(totals->rows[index].name, name) != 0) {
    index++;
  }
  if (index == totals->count) {
    totals->rows = grow(totals->rows, totals->count++, sizeof *totals->rows);
    totals->rows[index] = (tally_row){name};
  }
  totals->rows[index].count++;
  totals->rows[index].amount += amount;
}

static int compare_rows(const void *left, const void *right) {
  const tally_row *a = left;
  const tally_row *b = right;
  return a->amount == b->amount ? strcmp(a->name, b->name) : a->amount < b->amount ? 1 : -1;
}

void tally_sort(tally *totals) {
  if (totals->count > 0) {
    qsort(totals->rows, totals->count, sizeof *totals->rows, compare_rows);
  }
}
