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

void iq_run_queue_add(iq_run_queue *run_queue, iq_request *request) {
  struct iq_level *level = &run_queue->levels[request->level];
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
  run_queue->count++;
}

void iq_run_queue_put_back(iq_run_queue *run_queue, iq_request *request) {
  iq_run_queue_add(run_queue, request);
  iq_request_list *list = &backlog_of(request)->requests;
  if (list->count > 1) {
    list->last = request->previous;
    list->last->next = NULL;
    request->previous = NULL;
    request->next = list->first;
    list->first->previous = request;
    list->first = request;
  }
}

iq_request *iq_run_queue_remove(iq_run_queue *run_queue, iq_request *request) {
  iq_backlog *backlog = backlog_of(request);
  iq_request_list_remove(&backlog->requests, request);
  if (backlog->requests.count == 0) {
    *link_to(&run_queue->levels[request->level], backlog) = backlog->next;
  }
  request->is_waiting = false;
  run_queue->count--;
  return request;
}

static iq_backlog *choose(iq_run_queue *run_queue) {
  for (struct iq_level *level = run_queue->levels; level < run_queue->levels + IQ_PRIORITY_COUNT;
       level++) {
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

size_t iq_run_queue_take(iq_run_queue *run_queue, size_t limit, iq_request **out_requests) {
  iq_backlog *backlog = choose(run_queue);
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
    out_requests[count++] = iq_run_queue_remove(run_queue, request);
  }
  return count;
}

void iq_run_queue_settle(iq_run_queue *run_queue, const iq_request *request) {
  if (request->charged) {
    struct iq_level *level = &run_queue->levels[request->level];
    iq_backlog *backlog = backlog_of(request);
    backlog->pending -= request->charged;
    backlog->service += request->cost;
    backlog->estimate = request->dropped ? backlog->estimate : request->cost;
    level->furthest = iq_max(level->furthest, backlog->service);
  }
}

void iq_run_queue_forgive(iq_run_queue *run_queue) {
  for (struct iq_level *level = run_queue->levels; level < run_queue->levels + IQ_PRIORITY_COUNT;
       level++) {
    level->clock = level->furthest;
  }
}

iq_request *iq_run_queue_next(const iq_run_queue *run_queue, const iq_request *request) {
  if (request && request->next) {
    return request->next;
  }
  const iq_backlog *backlog = request ? backlog_of(request)->next : NULL;
  for (int level = request ? request->level + 1 : 0; !backlog && level < IQ_PRIORITY_COUNT;) {
    backlog = run_queue->levels[level++].first;
  }
  return backlog ? backlog->requests.first : NULL;
}
