// Reads which libraries an ELF file needs, without loading it.
#include "base/os/library.h"

#include <elf.h>
#include <string.h>

typedef struct span {
  const uint8_t *data;
  size_t size;
} span;

// Copies item `index` of the array at `offset`, if the file holds it.
static bool read_item(span file, uint64_t offset, size_t index, void *out_item, size_t size) {
  if (offset > file.size || index >= (file.size - offset) / size) {
    return false;
  }
  memcpy(out_item, file.data + offset + index * size, size);
  return true;
}

// For PT_LOAD, the segment must hold `address`.
static bool find_segment(span file, uint32_t type, uint64_t address, Elf64_Phdr *out_segment) {
  Elf64_Ehdr header;
  if (!read_item(file, 0, 0, &header, sizeof header) ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return false;
  }
  for (size_t i = 0;
       i < header.e_phnum && read_item(file, header.e_phoff, i, out_segment, sizeof *out_segment);
       i++) {
    if (out_segment->p_type == type &&
        (type != PT_LOAD || address - out_segment->p_vaddr < out_segment->p_filesz)) {
      return true;
    }
  }
  return false;
}

// Goes on from entry `*index` of the dynamic segment, to past the next one that has the tag.
static bool next_entry(span file, const Elf64_Phdr *dynamic, int64_t tag, size_t *index,
                       uint64_t *out_value) {
  Elf64_Dyn entry;
  while (read_item(file, dynamic->p_offset, (*index)++, &entry, sizeof entry) &&
         entry.d_tag != DT_NULL) {
    if (entry.d_tag == tag) {
      *out_value = entry.d_un.d_val;
      return true;
    }
  }
  return false;
}

const char *iq_dynamic_needed(const void *bytes, size_t size, const char *prefix) {
  const span file = {bytes, size};
  Elf64_Phdr dynamic;
  Elf64_Phdr loaded;
  uint64_t strings = 0;
  if (!find_segment(file, PT_DYNAMIC, 0, &dynamic) ||
      !next_entry(file, &dynamic, DT_STRTAB, &(size_t){0}, &strings) ||
      !find_segment(file, PT_LOAD, strings, &loaded)) {
    return NULL;
  }
  uint64_t name = 0;
  for (size_t index = 0; next_entry(file, &dynamic, DT_NEEDED, &index, &name);) {
    uint64_t offset = loaded.p_offset + (strings - loaded.p_vaddr) + name;
    if (offset < file.size && memchr(file.data + offset, '\0', file.size - offset) &&
        strncmp((const char *)file.data + offset, prefix, strlen(prefix)) == 0) {
      return (const char *)file.data + offset;
    }
  }
  return NULL;
}
