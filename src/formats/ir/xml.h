// An XML document as a tree of elements. Text is dropped, but for a Result layer's sizes.
#pragma once

#include "base/file.h"
#include "base/memory/arena.h"

typedef struct iq_xml {
  const char *tag;
  const char **attributes; // names and values in turn, then null
  struct iq_xml *parent;
  struct iq_xml *first_child;
  struct iq_xml *next_sibling;
  const char *text; // of such a <dim>; null for other elements, and if it is too long
} iq_xml;

#define IQ_FOR_EACH_CHILD(child, element, tag)                                                     \
  for (const iq_xml *(child) = iq_xml_child((element), (tag)); (child);                            \
       (child) = iq_xml_seek((child)->next_sibling, (tag)))

// The tree lives in the arena, and its strings are UTF-8.
iq_status *iq_xml_parse(iq_arena *arena, iq_bytes bytes, const iq_xml **out_root);

// These take a null element as one that is empty. What is absent is null.
const char *iq_xml_attribute(const iq_xml *element, const char *name);
const iq_xml *iq_xml_child(const iq_xml *element, const char *tag);
size_t iq_xml_count(const iq_xml *element, const char *tag);

// The element itself or its first later sibling that has the tag.
const iq_xml *iq_xml_seek(const iq_xml *element, const char *tag);

// The next element in the file's order, or null after the last one inside `root`.
const iq_xml *iq_xml_following(const iq_xml *element, const iq_xml *root);
