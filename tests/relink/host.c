// Loads the module at the given path as Python loads an extension, and prints what it describes.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
  void *module = count == 2 ? dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  const char *(*describe)(void) = module ? dlsym(module, "describe_library") : NULL;
  if (!describe) {
    fprintf(stderr, "%s\n", count == 2 ? dlerror() : "usage: host MODULE");
    return 1;
  }
  puts(describe());
  return 0;
}
