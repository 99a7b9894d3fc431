#include "runtime/schedule/run_queue.h"

#include "runtime/schedule/request.h"

void iq_request_list_append(iq_request_list *list, iq_request *request) {
  request->previous = list->last;
  request->next = NULL;
  *(list->last ? &list->last->next : &list->first) = request;
  list->last = request;
  list->count++;
}

iq_request *iq_request_list_remove(iq_request_list *list, iq_request *request) {
  *(request->previous ? &request->previous->next : &list->first) = request->next;
  *(request->next ? &request->next->previous : &list->last) = request->previous;
  list->count--;
  return request;
}

static iq_backlog *backlog_of(const iq_request *request) {
  return &request->model->accounts->backlogs[request->level];
}

// The link that points to `target`, which may be null for the end of the list.
static iq_backlog **link_to(struct iq_level *level, const iq_backlog *target) {
  iq_backlog **link = &level->first;
  while (*link && *link != target) {
    link = &(*link)->next;
  }
  return link;
}

void iq_line_add(iq_line *line, iq_request *request) {
  struct iq_level *level = &line->levels[request->level];
  iq_backlog *backlog = backlog_of(request);
  if (backlog->generation != request->generation) {
    *backlog = (iq_backlog){.generation = request->generation};
  }
  if (backlog->requests.count == 0) {
    // A model saves up nothing while it is idle.
    backlog->service = iq_max(backlog->service, level->clock);
    backlog->next = NULL;
    *link_to(level, NULL) = backlog;
  }
  iq_request_list_append(&backlog->requests, request);
  request->is_waiting = true;
  line->count++;
}

iq_request *iq_line_remove(iq_line *line, iq_request *request) {
  iq_backlog *backlog = backlog_of(request);
  iq_request_list_remove(&backlog->requests, request);
  if (backlog->requests.count == 0) {
    *link_to(&line->levels[request->level], backlog) = backlog->next;
  }
  request->is_waiting = false;
  line->count--;
  return request;
}

static iq_backlog *choose(iq_line *line) {
  for (struct iq_level *level = line->levels; level < line->levels + IQ_PRIORITY_COUNT; level++) {
    iq_backlog *chosen = level->first;
    for (iq_backlog *other = chosen; other; other = other->next) {
      chosen = other->service + other->pending < chosen->service + chosen->pending ? other : chosen;
    }
    if (chosen) {
      level->clock = iq_max(level->clock, chosen->service);
      return chosen;
    }
  }
  return NULL;
}

size_t iq_line_take(iq_line *line, size_t limit, iq_request **out_requests) {
  iq_backlog *backlog = choose(line);
  size_t count = 0;
  while (backlog && backlog->requests.first) {
    iq_request *request = backlog->requests.first;
    limit = request->lockstep_limit < limit ? request->lockstep_limit : limit;
    if (count > 0 && (count >= limit || request->variant != out_requests[0]->variant)) {
      break;
    }
    // Never nothing, so that models without a history take turns too.
    request->charged = backlog->estimate + 1;
    backlog->pending += request->charged;
    out_requests[count++] = iq_line_remove(line, request);
  }
  return count;
}

void iq_line_settle(iq_line *line, const iq_request *request) {
  if (request->charged) {
    struct iq_level *level = &line->levels[request->level];
    iq_backlog *backlog = backlog_of(request);
    backlog->pending -= request->charged;
    backlog->service += request->cost;
    backlog->estimate = request->dropped ? backlog->estimate : request->cost;
    level->furthest = iq_max(level->furthest, backlog->service);
  }
}

void iq_line_forgive(iq_line *line) {
  for (struct iq_level *level = line->levels; level < line->levels + IQ_PRIORITY_COUNT; level++) {
    level->clock = level->furthest;
  }
}

iq_request *iq_line_next(const iq_line *line, const iq_request *request) {
  if (request && request->next) {
    return request->next;
  }
  const iq_backlog *backlog = request ? backlog_of(request)->next : NULL;
  for (int level = request ? request->level + 1 : 0; !backlog && level < IQ_PRIORITY_COUNT;) {
    backlog = line->levels[level++].first;
  }
  return backlog ? backlog->requests.first : NULL;
}
