#include "serve.h"

int main(int count, char **arguments) {
  return iq_helper_serve(count, arguments);
}
