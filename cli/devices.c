#include "options.h"

void devices_command(const options *given) {
  (void)given;
  const char *name;
  for (size_t i = 0; (name = iq_device_name(i)); i++) {
    iq_status *status = iq_device_check(name);
    const char *reason = iq_status_message(status);
    size_t length = strcspn(name, "(");
    reason += strncmp(reason, name, length) == 0 && reason[length] == ':' ? length + 2 : 0;
    printf("%-32s%s", name, status ? "no: " : "yes");
    print_text(stdout, reason);
    printf("\n");
    fflush(stdout);
    iq_status_free(status);
  }
}
