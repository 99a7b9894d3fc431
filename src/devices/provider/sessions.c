#include "devices/provider/sessions.h"

#include <errno.h>

#include "base/os/path.h"
#include "base/os/thread.h"
#include "base/sizes.h"
#include "devices/provider/kinds.h"
#include "parallel/pool.h"

static iq_status *create(const iq_sessions *sessions, const iq_source *source,
                         iq_ort_session **out_session) {
  const iq_library *library = sessions->library;
  if (source->bytes) {
    return IQ_ORT_CALL(library, CreateSessionFromArray, library->environment, source->bytes,
                       source->size, sessions->options, out_session);
  }
  iq_native_char path[IQ_PATH_BYTES];
  if (!iq_path_to_native(source->path, path)) {
    return iq_error(IQ_NOT_FOUND, "cannot open the file: %s", strerror(errno));
  }
  return IQ_ORT_CALL(library, CreateSession, library->environment, path, sessions->options,
                     out_session);
}

iq_status *iq_sessions_open(const iq_library *library, const iq_setup *setup,
                            iq_sessions *sessions) {
  const iq_spec *spec = setup->spec;
  int automatic = iq_provider_kind_of(spec).overlaps_runs ? 1 : spec->lanes;
  *sessions =
      (iq_sessions){library, .source = {{IQ_NO_HANDLE}, {IQ_NO_HANDLE}},
                    .most = (int)iq_min(spec->sessions ? spec->sessions : automatic, spec->lanes)};
  IQ_TRY(iq_provider_make_options(library, setup, &sessions->options));
  IQ_TRY(create(sessions, setup->source, &sessions->items[0]));
  sessions->count = sessions->wanted = 1;
  return sessions->most > 1 ? iq_source_keep(setup->source, &sessions->source) : NULL;
}

// Null if that fails, as when the device's memory is full.
static iq_ort_session *create_another(const iq_sessions *sessions) {
  iq_ort_session *session = NULL;
  iq_reopened_source reopened;
  iq_status *status = iq_kept_source_reopen(&sessions->source, &reopened);
  iq_status_free(status ? status : create(sessions, &reopened.source, &session));
  iq_reopened_source_close(&reopened);
  return session;
}

// After a failure, the lanes share the sessions that there are.
static void *build(void *argument) {
  iq_sessions *sessions = argument;
  iq_mutex_lock(&sessions->lock);
  while (sessions->count < sessions->wanted && !sessions->is_closing) {
    iq_mutex_unlock(&sessions->lock);
    iq_ort_session *session = create_another(sessions);
    iq_mutex_lock(&sessions->lock);
    if (session) {
      sessions->items[sessions->count++] = session;
    } else {
      sessions->most = sessions->wanted = sessions->count;
    }
  }
  sessions->is_building = false;
  bool is_awaited = sessions->is_closing;
  iq_mutex_unlock(&sessions->lock);
  if (is_awaited) {
    iq_event_set(&sessions->built);
  }
  return NULL;
}

iq_ort_session *iq_sessions_for_lane(iq_sessions *sessions, int lane) {
  iq_mutex_lock(&sessions->lock);
  sessions->wanted = (int)iq_max(sessions->wanted, iq_min(lane + 1, sessions->most));
  if (sessions->count < sessions->wanted && !sessions->is_building) {
    sessions->is_building = iq_thread_start("inferq-session", build, sessions);
  }
  iq_ort_session *session = sessions->items[lane % sessions->count];
  iq_mutex_unlock(&sessions->lock);
  return session;
}

void iq_sessions_close(iq_sessions *sessions) {
  if (!sessions->library) {
    return;
  }
  iq_mutex_lock(&sessions->lock);
  sessions->is_closing = true;
  bool is_building = sessions->is_building;
  iq_mutex_unlock(&sessions->lock);
  if (is_building) {
    iq_event_wait(&sessions->built, 0);
  }
  for (int i = 0; i < sessions->count; i++) {
    sessions->library->api->ReleaseSession(sessions->items[i]);
  }
  sessions->library->api->ReleaseSessionOptions(sessions->options);
  iq_kept_source_close(&sessions->source);
}
