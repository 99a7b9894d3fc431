// The order in which waiting requests start: by priority, then the model that has had the least of
// the workers' time, then the oldest. The scheduler's lock is held for all of these functions.
#pragma once

#include "base/sizes.h"
#include "inferq.h"

enum {
  IQ_PRIORITY_COUNT = IQ_PRIORITY_HIGH - IQ_PRIORITY_LOW + 1
};

typedef struct iq_request_list {
  iq_request *first;
  iq_request *last;
  size_t count;
} iq_request_list;

void iq_request_list_append(iq_request_list *list, iq_request *request);
iq_request *iq_request_list_remove(iq_request_list *list, iq_request *request);

// One model's waiting requests of one priority. A zeroed backlog is empty.
typedef struct iq_backlog {
  _Alignas(IQ_ALIGNMENT) iq_request_list requests;
  struct iq_backlog *next; // of its priority, while it has requests
  int64_t service;         // the workers' time that it has had, on its priority's clock
  int64_t pending;         // the estimates of its running requests
  int64_t estimate;        // what its last request took
  unsigned generation;     // of the process that the requests belong to
} iq_backlog;

// A zeroed run queue is empty.
typedef struct iq_run_queue {
  size_t count;
  struct iq_level {
    iq_backlog *first;
    int64_t clock;    // the service of the backlog that was chosen last
    int64_t furthest; // the most that any has had
  } levels[IQ_PRIORITY_COUNT];
} iq_run_queue;

void iq_run_queue_add(iq_run_queue *run_queue, iq_request *request);
iq_request *iq_run_queue_remove(iq_run_queue *run_queue, iq_request *request);

// Adds a request that was taken out, ahead of its model's others.
void iq_run_queue_put_back(iq_run_queue *run_queue, iq_request *request);

// Removes up to `limit` requests that are to run together, and charges their model an estimate.
size_t iq_run_queue_take(iq_run_queue *run_queue, size_t limit, iq_request **out_requests);

// Replaces the estimate with the time that the request took.
void iq_run_queue_settle(iq_run_queue *run_queue, const iq_request *request);

// For when no request is unfinished: what a model had in the past no longer counts against it.
void iq_run_queue_forgive(iq_run_queue *run_queue);

// Visits every waiting request. Null gives the first, and follows the last.
iq_request *iq_run_queue_next(const iq_run_queue *run_queue, const iq_request *request);
