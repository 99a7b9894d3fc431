#include "options.h"

static void print_port_line(const char *role, const iq_port *port) {
  printf("%-12s", role);
  print_port(port);
  printf("\n");
}

static void print_operators(const iq_graph *graph) {
  tally operators = {0};
  for (const iq_node *node = NULL; (node = iq_graph_next_node(graph, node));) {
    tally_add(&operators, iq_node_get_operation(node).op, 1);
  }
  tally_sort(&operators);
  for (size_t i = 0; i < operators.count; i++) {
    printf("%-12s%s x %zu\n", i ? "" : "operators", operators.rows[i].name,
           operators.rows[i].count);
  }
  free(operators.rows);
}

void info_command(const options *given) {
  iq_graph *graph = NULL;
  check(iq_graph_read(&(iq_source){given->model_path}, &graph));
  printf("%-12s", "name");
  print_text(stdout, iq_graph_name(graph));
  printf("\n");
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    print_port_line(i ? "" : "inputs", iq_graph_input(graph, i));
  }
  for (size_t i = 0; i < iq_graph_output_count(graph); i++) {
    print_port_line(i ? "" : "outputs", iq_graph_output(graph, i));
  }
  print_operators(graph);
  const char *key;
  const char *value;
  for (size_t i = 0; iq_graph_metadata(graph, i, &key, &value); i++) {
    printf("%-12s", i ? "" : "metadata");
    print_text(stdout, key);
    printf(" = ");
    print_text(stdout, value);
    printf("\n");
  }
  iq_graph_release(graph);
}
