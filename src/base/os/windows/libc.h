// The functions of glibc that the project uses and Windows' C library lacks.
#pragma once

#include <stdio.h>
#include <string.h>

#define flockfile _lock_file
#define funlockfile _unlock_file

void *reallocarray(void *items, size_t count, size_t size);
char *stpcpy(char *destination, const char *text);
char *strsep(char **rest, const char *separators);
void *memmem(const void *bytes, size_t size, const void *sought, size_t sought_size);
int strverscmp(const char *a, const char *b);
void qsort_r(void *items, size_t count, size_t size,
             int (*compare)(const void *, const void *, void *), void *context);
