// The Graph type, and the conversions between its Python values and the engine's.
#pragma once

#include "core.h"

extern PyTypeObject core_graph_type;

// A Graph that holds a copy.
PyObject *core_graph_copy(const iq_graph *graph);

// The graph inside an object of core_graph_type.
const iq_graph *core_graph_of(PyObject *object);

// Lists of the tuples that _core.pyi describes.
PyObject *core_describe_ports(const iq_graph *graph, bool outputs);
PyObject *core_describe_nodes(const iq_graph *graph);

// A converter for "O&", from None or a sequence of sizes to an iq_partial_shape.
int core_parse_shape(PyObject *object, void *out_shape);

// Memory that lives as long as the list `scratch`.
void *core_scratch_allocate(PyObject *scratch, size_t count, size_t size);

// Sets the operation's attributes from a dict. They live as long as `scratch`.
bool core_parse_attributes(PyObject *dict, PyObject *scratch, iq_operation *operation);
